# Third-party libraries, all from environment.yml. The importers find their own in src/import.

find_package(CLI11 CONFIG REQUIRED)
find_package(dnnl CONFIG REQUIRED)
find_package(flatbuffers CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(GTest CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)

find_library(KILN_XXHASH xxhash REQUIRED)

# The driver and NVRTC are loaded with dlopen: they give headers and a run path, and are never linked.
find_path(KILN_CUDA_INCLUDE_DIR cuda.h PATH_SUFFIXES ../targets/x86_64-linux/include NO_CMAKE_SYSTEM_PATH REQUIRED)
find_library(KILN_NVRTC nvrtc NO_CMAKE_SYSTEM_PATH REQUIRED)
cmake_path(GET KILN_NVRTC PARENT_PATH CMAKE_BUILD_RPATH)

# The onnx Python package holds onnx.proto and, under backend/test/data, ONNX's conformance tests.
find_package(Python REQUIRED COMPONENTS Interpreter)
set(KILN_ONNX_DIR ${Python_SITELIB}/onnx)
