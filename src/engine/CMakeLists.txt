kiln_library(engine DEPS rewrite plan cpu cuda)
