# Built by ./dev fuzz, with Clang and its sanitizers. Other builds only configure it, for clang-tidy.
find_package(Protobuf CONFIG REQUIRED)

# The whole of kiln_engine would bring in both back ends, which take minutes to instrument.
set(engine ${PROJECT_SOURCE_DIR}/src/engine)
add_library(kiln_fuzz_engine OBJECT EXCLUDE_FROM_ALL ${engine}/sections.cpp ${engine}/stored_graph.cpp
                                                     ${engine}/tables.cpp)
set_target_properties(kiln_fuzz_engine PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(kiln_fuzz_engine PUBLIC kiln_graph flatbuffers::flatbuffers)
add_dependencies(kiln_fuzz_engine kiln_engine_format_schema)

add_executable(kiln_fuzz EXCLUDE_FROM_ALL targets.cpp mutate_json.cpp mutate_protobuf.cpp)
target_link_libraries(kiln_fuzz PRIVATE kiln_fuzz_engine kiln_import kiln_rewrite protobuf::libprotobuf absl::crc32c
                                        nlohmann_json::nlohmann_json)
target_link_options(kiln_fuzz PRIVATE -fsanitize=fuzzer)
