kiln_library(plan DEPS graph)
