#include "import/onnx/model.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "graph/infer.h"
#include "import/common/limits.h"
#include "import/common/model_file.h"
#include "import/common/problems.h"
#include "import/common/protobuf.h"
#include "import/onnx/onnx.pb.h"
#include "support/files.h"

namespace kiln::onnx {
namespace {

namespace pb = ::onnx;

void check_size(const TensorType& type, std::uint64_t stored, std::uint64_t bytes_each) {
  const auto count = static_cast<std::uint64_t>(element_count(type.shape));
  if (stored % bytes_each != 0 || stored / bytes_each != count) {
    throw Error(fmt::format("a stored tensor's data does not fit its type, {}", to_string(type)));
  }
}

Tensor from_numbers(const TensorType& type, const auto& numbers) {
  check_size(type, numbers.size(), 1);
  Tensor tensor(type);
  // float16 is stored as its bits.
  dispatch(type.dtype == DType::kFloat16 ? DType::kUInt16 : type.dtype, [&]<class T>(std::type_identity<T>) {
    std::ranges::transform(numbers, static_cast<T*>(tensor.data()), [](auto number) { return static_cast<T>(number); });
  });
  return tensor;
}

// Takes the bytes over, so that weights are not copied again.
Tensor from_raw_data(const TensorType& type, pb::TensorProto& proto) {
  const std::shared_ptr<std::string> bytes(proto.release_raw_data());
  check_size(type, bytes->size(), size_of(type.dtype));
  return {type, bytes->data(), bytes};
}

std::uint64_t byte_count(const std::string& text) {
  require(!text.empty() && text.size() < 20 && text.find_first_not_of("0123456789") == std::string::npos,
          "an offset or length of external data is not a number");
  return std::stoull(text);
}

Tensor from_external_data(const TensorType& type, const pb::TensorProto& proto, const std::string& folder) {
  std::map<std::string, std::string> keys;
  for (const auto& entry : proto.external_data()) keys[entry.key()] = entry.value();
  const InputFile file(confined_path(folder, keys["location"]));
  const std::uint64_t offset = keys.contains("offset") ? byte_count(keys["offset"]) : 0;
  if (keys.contains("length")) check_size(type, byte_count(keys["length"]), size_of(type.dtype));
  const std::uint64_t room = file.size() - std::min(offset, file.size());
  require(static_cast<std::uint64_t>(element_count(type.shape)) <= room / size_of(type.dtype),
          "the file of weights " + quote(keys["location"]) + " is truncated");
  Tensor tensor(type);
  file.read(offset, tensor.bytes());
  return tensor;
}

TensorType stored_type(DType dtype, const auto& dims) {
  TensorType type{dtype, {dims.begin(), dims.end()}};
  require(is_static(type.shape), "a stored tensor has a negative size");
  check_type(type);
  return type;
}

Tensor load(pb::TensorProto& proto, const std::string& folder) {
  const TensorType type = stored_type(dtype_from(proto.data_type()), proto.dims());
  const bool external = proto.data_location() == pb::TensorProto::EXTERNAL;
  if (external || proto.has_raw_data()) {
    const TensorType stored{type.dtype == DType::kBool ? DType::kUInt8 : type.dtype, type.shape};
    return converted(external ? from_external_data(stored, proto, folder) : from_raw_data(stored, proto), type.dtype);
  }
  switch (type.dtype) {
    case DType::kFloat32:
      return from_numbers(type, proto.float_data());
    case DType::kFloat64:
      return from_numbers(type, proto.double_data());
    case DType::kInt64:
      return from_numbers(type, proto.int64_data());
    case DType::kUInt32:
    case DType::kUInt64:
      return from_numbers(type, proto.uint64_data());
    default:
      return from_numbers(type, proto.int32_data());
  }
}

Tensor load(pb::SparseTensorProto& proto, const std::string& folder) {
  const Tensor values = load(*proto.mutable_values(), folder);
  const Ints indices = to_ints(load(*proto.mutable_indices(), folder));
  const TensorType type = stored_type(values.dtype(), proto.dims());
  require(element_count(type.shape) <= kMaxFoldedElements, "a sparse tensor is too large to be made dense");
  const Ints strides = std::ssize(indices) == values.size() ? Ints{1} : dense_strides(type.shape);
  require(indices.size() == values.size() * strides.size(), "a sparse tensor has the wrong number of indices");
  Tensor dense = filled(type, 0);
  const std::size_t width = size_of(type.dtype);
  for (std::int64_t i = 0; i < values.size(); ++i) {
    std::uint64_t at = 0;
    for (std::size_t k = 0; k < strides.size(); ++k) {
      at += static_cast<std::uint64_t>(indices[i * strides.size() + k]) * strides[k];
    }
    require(at < static_cast<std::uint64_t>(dense.size()), "a sparse tensor's index is out of range");
    std::memcpy(&dense.bytes()[at * width], &values.bytes()[i * width], width);
  }
  return dense;
}

SourceInput read_port(const pb::ValueInfoProto& proto) {
  SourceInput port{.name = proto.name()};
  if (!proto.type().has_tensor_type()) {
    port.refusal = "is not a tensor";
    return port;
  }
  const auto& tensor = proto.type().tensor_type();
  try {
    port.dtype = dtype_from(tensor.elem_type());
  } catch (const Error& error) {
    port.refusal = fmt::format("cannot be fed: {}", error.what());
  }
  if (!tensor.has_shape()) return port;
  port.shape.emplace();
  for (const auto& dim : tensor.shape().dim()) {
    port.shape->push_back(dim.has_dim_value() && dim.dim_value() >= 0 ? dim.dim_value() : kUnknown);
    port.dimension_names.push_back(dim.dim_param());
  }
  return port;
}

std::string plain_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

int own_opset(const auto& imports, int otherwise) {
  for (const auto& entry : imports) {
    if (plain_domain(entry.domain()).empty())
      return static_cast<int>(std::clamp<std::int64_t>(entry.version(), 0, 9999));
  }
  return otherwise;
}

std::shared_ptr<const GraphDef> with_captures(GraphDef graph) {
  std::set<std::string> names(graph.source.outputs.begin(), graph.source.outputs.end());
  for (const SourceNode& node : graph.source.nodes) names.insert(node.inputs.begin(), node.inputs.end());
  for (const SourceNode& node : graph.source.nodes) {
    for (const std::string& name : node.outputs) names.erase(name);
  }
  for (const SourceInput& input : graph.source.inputs) names.erase(input.name);
  for (const std::string& name : names) {
    if (!name.empty() && !graph.initializers.contains(name)) graph.captures.push_back(name);
  }
  return std::make_shared<const GraphDef>(std::move(graph));
}

// Recursion follows the nesting of subgraphs, which protobuf's parser has bounded.
struct Reader {
  std::string folder;
  int opset = 0;
  std::int64_t& densified;  // The elements of the model's sparse tensors so far.

  Weight weight(auto& proto) const {
    if constexpr (requires { proto.indices(); }) {
      densified += element_count(stored_type(DType::kBool, proto.dims()).shape);
      require(densified <= kMaxFoldedTotal, "its sparse tensors are too large to be made dense; store them dense");
    }
    try {
      return {.tensor = load(proto, folder)};
    } catch (const Unsupported& error) {
      return {.refusal = error.what()};
    }
  }

  Attribute attribute(pb::AttributeProto& proto) const {
    using Proto = pb::AttributeProto;
    if (!proto.ref_attr_name().empty()) return AttributeReference{proto.ref_attr_name()};
    switch (proto.type()) {
      case Proto::INT:
        return proto.i();
      case Proto::FLOAT:
        return double{proto.f()};
      case Proto::STRING:
        return proto.s();
      case Proto::INTS:
        return Ints(proto.ints().begin(), proto.ints().end());
      case Proto::FLOATS:
        return std::vector<double>(proto.floats().begin(), proto.floats().end());
      case Proto::STRINGS:
        return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
      case Proto::TENSOR:
        return weight(*proto.mutable_t());
      case Proto::SPARSE_TENSOR:
        return weight(*proto.mutable_sparse_tensor());
      case Proto::GRAPH:
        return with_captures(graph(*proto.mutable_g()));
      default:
        return {};
    }
  }

  void add_node(GraphDef& into, pb::NodeProto& proto) const {
    NodeDef node{proto.op_type(), plain_domain(proto.domain()), proto.overload(), opset, proto.input_size()};
    SourceNode wiring{.inputs = {proto.input().begin(), proto.input().end()},
                      .outputs = {proto.output().begin(), proto.output().end()}};
    wiring.origin.name = proto.name().empty() && proto.output_size() > 0 ? proto.output(0) : proto.name();
    wiring.origin.kind =
        node.type + (node.domain.empty() ? fmt::format(", opset {}", opset) : ", domain " + node.domain);
    for (pb::AttributeProto& entry : *proto.mutable_attribute()) {
      const Attribute& value = node.attributes[entry.name()] = attribute(entry);
      if (const auto* body = std::get_if<std::shared_ptr<const GraphDef>>(&value)) {
        wiring.inputs.insert(wiring.inputs.end(), (*body)->captures.begin(), (*body)->captures.end());
      }
    }
    into.nodes.push_back(std::move(node));
    into.source.nodes.push_back(std::move(wiring));
  }

  GraphDef graph(pb::GraphProto& proto) const {
    GraphDef result;
    for (auto& tensor : *proto.mutable_initializer()) result.initializers[tensor.name()] = weight(tensor);
    for (auto& tensor : *proto.mutable_sparse_initializer())
      result.initializers[tensor.values().name()] = weight(tensor);
    for (const auto& input : proto.input()) {
      // Older exporters list every weight as an input too.
      auto& list = result.initializers.contains(input.name()) ? result.source.annotations : result.source.inputs;
      list.push_back(read_port(input));
    }
    for (const auto& output : proto.output()) result.source.outputs.push_back(output.name());
    for (const auto& output : proto.output()) result.source.annotations.push_back(read_port(output));
    for (const auto& value : proto.value_info()) result.source.annotations.push_back(read_port(value));
    for (pb::NodeProto& node : *proto.mutable_node()) add_node(result, node);
    return result;
  }

  FunctionDef function(pb::FunctionProto& proto) const {
    FunctionDef result;
    for (const std::string& name : proto.input()) result.body.source.inputs.push_back({.name = name});
    result.body.source.outputs.assign(proto.output().begin(), proto.output().end());
    for (pb::NodeProto& node : *proto.mutable_node()) add_node(result.body, node);
    for (pb::AttributeProto& entry : *proto.mutable_attribute_proto()) result.defaults[entry.name()] = attribute(entry);
    return result;
  }
};

}  // namespace

const Tensor& Weight::get() const {
  require(refusal.empty(), refusal);
  return tensor;
}

std::string function_key(const std::string& domain, const std::string& name, const std::string& overload) {
  return domain + '\n' + name + '\n' + overload;
}

DType dtype_from(std::int64_t code) {
  using Proto = pb::TensorProto;
  switch (code) {
    case Proto::BOOL:
      return DType::kBool;
    case Proto::INT8:
      return DType::kInt8;
    case Proto::INT16:
      return DType::kInt16;
    case Proto::INT32:
      return DType::kInt32;
    case Proto::INT64:
      return DType::kInt64;
    case Proto::UINT8:
      return DType::kUInt8;
    case Proto::UINT16:
      return DType::kUInt16;
    case Proto::UINT32:
      return DType::kUInt32;
    case Proto::UINT64:
      return DType::kUInt64;
    case Proto::FLOAT16:
      return DType::kFloat16;
    case Proto::FLOAT:
      return DType::kFloat32;
    case Proto::DOUBLE:
      return DType::kFloat64;
    default:
      break;
  }
  const bool listed = code >= 0 && code <= Proto::DataType_MAX;
  const std::string name = listed ? Proto::DataType_Name(static_cast<Proto::DataType>(code)) : std::to_string(code);
  throw Unsupported("the element type " + name + " is not supported",
                    "bool, integers of 8 to 64 bits, float16, float32, float64");
}

Model read_model(const std::string& path) {
  pb::ModelProto proto;
  require(parse_file(path, proto), "this ONNX file is truncated or damaged; copy or export it again");
  require(proto.has_graph() && proto.opset_import_size() > 0,
          "this ONNX file has no graph or no opset, so it is truncated or damaged; copy or export it again");
  Model model{.opset = own_opset(proto.opset_import(), 0)};
  std::int64_t densified = 0;
  model.graph = Reader{folder_of(path), model.opset, densified}.graph(*proto.mutable_graph());
  for (pb::FunctionProto& function : *proto.mutable_functions()) {
    const Reader reader{folder_of(path), own_opset(function.opset_import(), model.opset), densified};
    const std::string key = function_key(plain_domain(function.domain()), function.name(), function.overload());
    model.functions[key] = reader.function(function);
  }
  return model;
}

Tensor read_tensor(const std::string& path) {
  pb::TensorProto proto;
  require(parse_file(path, proto), "this is not an ONNX tensor");
  return load(proto, folder_of(path));
}

}  // namespace kiln::onnx
