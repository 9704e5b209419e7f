kiln_library(rewrite DEPS graph reference)
