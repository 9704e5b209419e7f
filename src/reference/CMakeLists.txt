kiln_library(reference DEPS graph)
