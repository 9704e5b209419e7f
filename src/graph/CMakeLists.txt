kiln_library(graph DEPS support)
