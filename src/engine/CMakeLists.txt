kiln_library(engine DEPS reference rewrite plan cpu cuda)
kiln_flatbuffers(engine format.fbs)
