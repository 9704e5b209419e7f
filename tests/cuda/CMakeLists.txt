kiln_test(cuda DEPS cuda)
add_dependencies(kiln_cuda_tests kiln-nvrtc)
