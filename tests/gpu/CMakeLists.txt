kiln_test(gpu DEPS cuda engine)
target_sources(kiln_gpu_tests PRIVATE ../engine/fixtures.cpp ../engine/segment_models.cpp)
add_dependencies(kiln_gpu_tests kiln-nvrtc)
