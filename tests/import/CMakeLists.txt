find_package(Protobuf CONFIG REQUIRED)
find_package(HDF5 MODULE REQUIRED COMPONENTS C)

kiln_test(import DEPS import engine support protobuf::libprotobuf hdf5::hdf5 nlohmann_json::nlohmann_json ${KILN_LIBZIP})
add_dependencies(kiln_import_tests kiln_import_onnx_schema)
