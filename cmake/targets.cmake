# The helpers that each folder's CMakeLists.txt calls. A folder `graph` is the target `kiln_graph`, and wherever these
# helpers take a target, the folder's name will do.

set(KILN_GENERATED_DIR ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${KILN_GENERATED_DIR})

# Every generated header, so that clang-tidy can run before anything is compiled.
add_custom_target(kiln_generated)

function(_kiln_resolve result)
  set(targets)
  foreach(name IN LISTS ARGN)
    if(IS_DIRECTORY ${PROJECT_SOURCE_DIR}/src/${name} OR name STREQUAL "test_support")
      set(name kiln_${name})
    endif()
    list(APPEND targets ${name})
  endforeach()
  set(${result} ${targets} PARENT_SCOPE)
endfunction()

function(_kiln_folder_sources result)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  if(NOT sources)
    set(sources ${KILN_GENERATED_DIR}/empty.cpp)
    file(CONFIGURE OUTPUT ${sources} CONTENT "")
  endif()
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# kiln_library(<name> [DEPS <target>...] [PRIVATE_DEPS <target>...])
# The static library kiln_<name>, from every .cpp file under the current folder.
function(kiln_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "DEPS;PRIVATE_DEPS")
  _kiln_folder_sources(sources)
  _kiln_resolve(public ${arg_DEPS})
  _kiln_resolve(private ${arg_PRIVATE_DEPS})
  add_library(kiln_${name} STATIC ${sources})
  target_include_directories(kiln_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(kiln_${name} SYSTEM PUBLIC ${KILN_GENERATED_DIR})
  target_compile_features(kiln_${name} PUBLIC cxx_std_20)
  target_link_libraries(kiln_${name} PUBLIC fmt::fmt ${public} PRIVATE ${private})
endfunction()

# kiln_test(<name> [DEPS <target>...])
# The GoogleTest program kiln_<name>_tests, from every .cpp file under the current folder. It runs in the repository's
# root, with KILN_ONNX_DIR naming the onnx package and KILN_CACHE_DIR a folder of the build tree.
function(kiln_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "DEPS")
  _kiln_folder_sources(sources)
  _kiln_resolve(deps ${arg_DEPS})
  add_executable(kiln_${name}_tests ${sources})
  target_link_libraries(kiln_${name}_tests PRIVATE kiln_test_support ${deps} GTest::gtest_main)
  add_test(NAME ${name} COMMAND kiln_${name}_tests --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_property(TEST ${name} PROPERTY ENVIRONMENT KILN_ONNX_DIR=${KILN_ONNX_DIR}
                                                 KILN_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache)
endfunction()

# kiln_flatbuffers(<target> <schema.fbs> [<flatc option>...])
# src/engine/format.fbs becomes the header "engine/format_generated.h", with scoped enums and the object API.
function(kiln_flatbuffers target schema)
  _kiln_resolve(target ${target})
  cmake_path(ABSOLUTE_PATH schema)
  cmake_path(GET schema STEM stem)
  cmake_path(GET schema PARENT_PATH folder)
  cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR}/src)
  set(header ${KILN_GENERATED_DIR}/${folder}/${stem}_generated.h)
  add_custom_command(
    OUTPUT ${header}
    COMMAND flatbuffers::flatc --cpp --cpp-std c++17 --scoped-enums --gen-object-api ${ARGN}
            --cpp-include support/flatbuffer_vectors.h -o ${KILN_GENERATED_DIR}/${folder} ${schema}
    DEPENDS ${schema}
    VERBATIM)
  add_custom_target(${target}_${stem}_schema DEPENDS ${header})
  add_dependencies(${target} ${target}_${stem}_schema)
  add_dependencies(kiln_generated ${target}_${stem}_schema)
  target_link_libraries(${target} PUBLIC flatbuffers::flatbuffers)
endfunction()

# kiln_embed(<target> <function> <file>...)
# Defines `std::span<const kiln::EmbeddedFile> <function>()`; see support/embedded.h. <function> may be qualified:
# kiln::cuda::kernel_headers. Each file is named by its path under src/, as an #include spells it.
function(kiln_embed target function)
  _kiln_resolve(target ${target})
  set(files)
  foreach(file IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH file NORMALIZE)
    list(APPEND files ${file})
  endforeach()
  string(MAKE_C_IDENTIFIER ${function} stem)
  set(source ${KILN_GENERATED_DIR}/${stem}.cpp)
  set(script ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
  add_custom_command(
    OUTPUT ${source}
    COMMAND ${CMAKE_COMMAND} -DFUNCTION=${function} -DBASE=${PROJECT_SOURCE_DIR}/src "-DFILES=${files}"
            -DOUTPUT=${source} -P ${script}
    DEPENDS ${files} ${script}
    VERBATIM)
  target_sources(${target} PRIVATE ${source})
endfunction()
