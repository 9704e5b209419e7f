# Built by tools/fuzz.py, with Clang and its sanitizers. Other builds only compile it, when asked to.
add_executable(kiln_fuzz_import EXCLUDE_FROM_ALL import.cpp)
target_link_libraries(kiln_fuzz_import PRIVATE kiln_import)
target_link_options(kiln_fuzz_import PRIVATE -fsanitize=fuzzer)
