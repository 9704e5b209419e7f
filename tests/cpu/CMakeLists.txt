kiln_test(cpu DEPS cpu hwy::hwy)
