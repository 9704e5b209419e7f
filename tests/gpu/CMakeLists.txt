kiln_test(gpu DEPS cuda engine)
