kiln_test(graph DEPS graph)
