kiln_library(cuda DEPS plan reference rewrite PRIVATE_DEPS ${CMAKE_DL_LIBS})
target_include_directories(kiln_cuda SYSTEM PRIVATE ${KILN_CUDA_INCLUDE_DIR})
