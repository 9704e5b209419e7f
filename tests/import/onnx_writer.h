// Writes small ONNX models.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "graph/elements.h"
#include "import/onnx/onnx.pb.h"

namespace kiln::test {

using Names = std::vector<std::string>;
using OnnxAttribute = std::pair<std::string, std::variant<int, double, std::string, ::onnx::GraphProto>>;

// `graph` is a GraphProto or a FunctionProto.
::onnx::NodeProto& add_node(auto& graph, const std::string& type, const Names& inputs, const Names& outputs,
                            const std::vector<OnnxAttribute>& attributes = {}) {
  ::onnx::NodeProto& node = *graph.add_node();
  node.set_op_type(type);
  for (const std::string& name : inputs) node.add_input(name);
  for (const std::string& name : outputs) node.add_output(name);
  for (const auto& [name, value] : attributes) {
    ::onnx::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    constexpr ::onnx::AttributeProto::AttributeType kTypes[] = {
        ::onnx::AttributeProto::INT, ::onnx::AttributeProto::FLOAT, ::onnx::AttributeProto::STRING,
        ::onnx::AttributeProto::GRAPH};
    attribute.set_type(kTypes[value.index()]);
    if (const auto* number = std::get_if<int>(&value)) attribute.set_i(*number);
    if (const auto* number = std::get_if<double>(&value)) attribute.set_f(static_cast<float>(*number));
    if (const auto* text = std::get_if<std::string>(&value)) attribute.set_s(*text);
    if (const auto* body = std::get_if<::onnx::GraphProto>(&value)) *attribute.mutable_g() = *body;
  }
  return node;
}

// A free size is called "batch".
inline void add_input(::onnx::GraphProto& graph, const std::string& name, const Shape& shape,
                      int type = ::onnx::TensorProto::FLOAT) {
  ::onnx::ValueInfoProto& input = *graph.add_input();
  input.set_name(name);
  auto& tensor = *input.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(type);
  auto& sizes = *tensor.mutable_shape();
  for (const std::int64_t size : shape) {
    size == kUnknown ? sizes.add_dim()->set_dim_param("batch") : sizes.add_dim()->set_dim_value(size);
  }
}

inline void add_outputs(::onnx::GraphProto& graph, const Names& names) {
  for (const std::string& name : names) graph.add_output()->set_name(name);
}

inline ::onnx::ModelProto model_of(const ::onnx::GraphProto& graph, int opset = 18) {
  ::onnx::ModelProto model;
  model.set_ir_version(9);
  model.add_opset_import()->set_version(opset);
  *model.mutable_graph() = graph;
  return model;
}

}  // namespace kiln::test
