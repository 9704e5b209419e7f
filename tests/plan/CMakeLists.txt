kiln_test(plan DEPS plan)
