kiln_library(support DEPS Threads::Threads PRIVATE_DEPS ${KILN_XXHASH})
