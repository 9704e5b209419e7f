kiln_test(reference)
