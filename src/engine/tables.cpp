#include "engine/tables.h"

#include "graph/infer.h"

namespace kiln {

std::unique_ptr<format::TypeT> encode(const TensorType& type) {
  auto table = std::make_unique<format::TypeT>();
  table->dtype = static_cast<std::uint8_t>(type.dtype);
  table->shape = type.shape;
  return table;
}

std::unique_ptr<format::PortT> encode(const PortInfo& port) {
  auto table = std::make_unique<format::PortT>();
  table->name = port.name;
  table->type = encode(port.type);
  table->dimension_names = port.dimension_names;
  return table;
}

TensorType decode(const format::TypeT& type, const SectionFile& file) {
  TensorType decoded{decode_enum(type.dtype, DType::kFloat64, file), type.shape};
  try {
    check_type(decoded);
  } catch (const Error& error) {
    file.damaged(error.what());
  }
  return decoded;
}

PortInfo decode(const format::PortT& port, const SectionFile& file) {
  if (!port.dimension_names.empty() && port.dimension_names.size() != port.type->shape.size()) {
    file.damaged("a port's dimension names do not match its rank");
  }
  return {port.name, decode(*port.type, file), port.dimension_names};
}

}  // namespace kiln
