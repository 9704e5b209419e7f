add_executable(kiln-nvrtc main.cpp)
target_link_libraries(kiln-nvrtc PRIVATE kiln_cuda)
