cmake_minimum_required(VERSION 3.28)
project(kiln LANGUAGES C CXX)

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

foreach(folder IN ITEMS support graph reference rewrite plan cpu cuda nvrtc_worker engine import cli)
  add_subdirectory(src/${folder})
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(fuzz)
  add_subdirectory(examples/cpp)
endif()
