add_test(NAME cli COMMAND Python::Interpreter -m unittest discover --start-directory ${CMAKE_CURRENT_SOURCE_DIR})
set_property(TEST cli PROPERTY ENVIRONMENT KILN=$<TARGET_FILE:kiln> KILN_STUBS=${PROJECT_BINARY_DIR}/stubs
                                           KILN_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache)
