# Running an engine needs none of these, so no other library links them.
find_package(Protobuf CONFIG REQUIRED)
find_package(HDF5 MODULE REQUIRED COMPONENTS C HL)
find_library(KILN_LIBZIP zip REQUIRED)

kiln_library(import DEPS graph reference support
             PRIVATE_DEPS protobuf::libprotobuf absl::crc32c hdf5::hdf5 hdf5::hdf5_hl ${KILN_LIBZIP}
                          nlohmann_json::nlohmann_json)

# kiln_import_schema(<folder> <schema.proto> [lite])
# onnx.proto in the folder onnx becomes the header "import/onnx/onnx.pb.h". With `lite`, it has no text format.
function(kiln_import_schema folder schema)
  cmake_path(ABSOLUTE_PATH schema)
  cmake_path(GET schema STEM stem)
  cmake_path(GET schema PARENT_PATH schema_folder)
  set(out ${KILN_GENERATED_DIR}/import/${folder})
  file(MAKE_DIRECTORY ${out})
  add_custom_command(
    OUTPUT ${out}/${stem}.pb.h ${out}/${stem}.pb.cc
    COMMAND protobuf::protoc --proto_path=${schema_folder} --cpp_out=${ARGN}:${out} ${schema}
    DEPENDS ${schema}
    VERBATIM)
  add_custom_target(kiln_import_${stem}_schema DEPENDS ${out}/${stem}.pb.h)
  add_dependencies(kiln_import kiln_import_${stem}_schema)
  add_dependencies(kiln_generated kiln_import_${stem}_schema)
  target_sources(kiln_import PRIVATE ${out}/${stem}.pb.cc)
  set_source_files_properties(${out}/${stem}.pb.cc PROPERTIES COMPILE_OPTIONS "-w;-O1")
endfunction()

kiln_flatbuffers(import tflite/schema.fbs)
kiln_import_schema(onnx ${KILN_ONNX_DIR}/onnx.proto lite)
kiln_import_schema(tensorflow tensorflow/tensorflow_schema.proto)
