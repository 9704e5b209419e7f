# Running an engine needs none of these, so no other library links them.
find_package(Protobuf CONFIG REQUIRED)
find_package(HDF5 MODULE REQUIRED COMPONENTS C)
find_library(KILN_LIBZIP zip REQUIRED)

kiln_library(import DEPS graph reference rewrite
             PRIVATE_DEPS protobuf::libprotobuf hdf5::hdf5 ${KILN_LIBZIP} nlohmann_json::nlohmann_json)
