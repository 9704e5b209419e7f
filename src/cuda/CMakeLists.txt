kiln_library(cuda DEPS plan reference support PRIVATE_DEPS nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_include_directories(kiln_cuda SYSTEM PUBLIC ${KILN_CUDA_INCLUDE_DIR})

file(GLOB kernel_headers CONFIGURE_DEPENDS kernels/*.cuh)
kiln_embed(cuda kiln::cuda::kernel_headers ${kernel_headers} ../graph/scalar.h)
