kiln_test(rewrite DEPS rewrite)
