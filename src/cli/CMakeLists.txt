file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(kiln ${sources})
target_link_libraries(kiln PRIVATE kiln_engine kiln_import CLI11::CLI11 nlohmann_json::nlohmann_json)
add_dependencies(kiln kiln-nvrtc)
