kiln_test(engine DEPS engine)
