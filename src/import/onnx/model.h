// An ONNX file as plain structures, so that only the reader depends on protobuf.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "import/common/translate.h"

namespace kiln::onnx {

// A stored tensor. One that Kiln cannot hold matters only if it is used.
struct Weight {
  Tensor tensor;
  std::string refusal;

  const Tensor& get() const;  // Throws the refusal, if there is one.
};

struct GraphDef;

// In a function's body: the value of one of the call's attributes.
struct AttributeReference {
  std::string name;
};

using Attribute = std::variant<std::monostate, std::int64_t, double, std::string, Ints, std::vector<double>,
                               std::vector<std::string>, Weight, std::shared_ptr<const GraphDef>, AttributeReference>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct NodeDef {
  std::string type;
  std::string domain;  // "" is ONNX's own.
  std::string overload;
  int opset = 0;  // Of ONNX's own domain.
  int input_count = 0;
  Attributes attributes;
};

struct GraphDef {
  // A node's inputs there are its own, then the names that its subgraphs take from outside themselves.
  SourceGraph source;
  std::vector<NodeDef> nodes;  // One for each of source.nodes.
  std::unordered_map<std::string, Weight> initializers;
  std::vector<std::string> captures;  // The names that it takes from the graphs around it.
};

struct FunctionDef {
  GraphDef body;
  Attributes defaults;
};

struct Model {
  GraphDef graph;
  std::map<std::string, FunctionDef> functions;  // By function_key.
  int opset = 0;
};

std::string function_key(const std::string& domain, const std::string& name, const std::string& overload);
DType dtype_from(std::int64_t code);  // Of TensorProto.DataType. Throws Error for those that Kiln does not have.

Model read_model(const std::string& path);
Tensor read_tensor(const std::string& path);  // A TensorProto on its own, as in ONNX's test data.

}  // namespace kiln::onnx
