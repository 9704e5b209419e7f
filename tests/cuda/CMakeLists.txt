kiln_test(cuda DEPS cuda)
