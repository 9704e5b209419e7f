# Included as "tests/support/<name>.h".
kiln_library(test_support DEPS graph reference rewrite GTest::gtest GTest::gmock)
target_include_directories(kiln_test_support PUBLIC ${PROJECT_SOURCE_DIR})
