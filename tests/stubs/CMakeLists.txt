# Stand-ins for NVIDIA's libraries, which tests/cli puts on the library path. Each is stubs/<folder>/<file>.
function(kiln_stub folder file)
  add_library(kiln_stub_${folder} MODULE ${ARGN})
  target_include_directories(kiln_stub_${folder} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(kiln_stub_${folder} SYSTEM PRIVATE ${KILN_CUDA_INCLUDE_DIR})
  set_target_properties(kiln_stub_${folder} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${file}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stubs/${folder})
endfunction()

kiln_stub(driver libcuda.so.1 driver.cpp driver_defaults.cpp)
kiln_stub(driver_12_0 libcuda.so.1 driver.cpp driver_defaults.cpp)
target_link_options(kiln_stub_driver_12_0 PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/driver_12_0.map)
kiln_stub(nvrtc libnvrtc.so.12 nvrtc.cpp)
