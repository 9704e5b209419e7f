add_executable(kiln_example example.cpp)
target_link_libraries(kiln_example PRIVATE kiln_engine kiln_import)

set(unet ${PROJECT_SOURCE_DIR}/examples/unet)
add_test(NAME example COMMAND kiln_example ${unet}/unet.h5 ${unet}/image.npy)
# Keras finds 441; FP16 may move a pixel at an edge.
set_property(TEST example PROPERTY PASS_REGULAR_EXPRESSION "44[0-9] of 4096")
