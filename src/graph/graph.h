// The IR: an append-only list of nodes, in an order in which they can run.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "graph/primitives.h"
#include "kiln/options.h"

namespace kiln {

using NodeId = std::int32_t;
using ValueId = std::int32_t;

// The layer or operator of the user's model that a node came from.
struct Origin {
  std::string name;
  std::string kind;  // "Conv2D", "Resize, opset 13"
};

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Origin origin;
  std::optional<Precision> precision;  // Overrides the engine's.

  ValueId output() const { return outputs.front(); }
  template <class Primitive>
  const Primitive* as() const {
    return std::get_if<Primitive>(&op);
  }
  template <class... Primitives>
  bool is() const {
    return (std::holds_alternative<Primitives>(op) || ...);
  }
  bool is(Fn fn) const { return is<op::Elementwise>() && as<op::Elementwise>()->fn == fn; }
};

// A named input or output.
struct Port {
  std::string name;
  ValueId value = 0;
  std::vector<std::string> dimension_names;  // Empty, or one per axis with "" for none.
};

// What is known of each element of a small integer or bool tensor, such as a shape with a free batch size.
using PartialInts = std::vector<std::optional<std::int64_t>>;

// Every value's element type and rank are known; its dimensions may not be. Adding a node checks its operands and
// infers its results, and throws Error, naming the origin, if they do not fit. References to nodes and types stay valid
// as the graph grows.
class Graph {
 public:
  ValueId add_input(std::string name, TensorType type, std::vector<std::string> dimension_names = {});
  void add_output(std::string name, ValueId value);
  const Node& add(Op op, std::vector<ValueId> inputs);

  // Nodes added from now on carry these.
  void set_origin(Origin origin, std::optional<Precision> precision = {});
  const Origin& origin() const { return origin_; }
  std::optional<Precision> precision() const { return precision_; }

  const std::deque<Node>& nodes() const { return nodes_; }
  const Node& node(NodeId id) const { return nodes_[id]; }
  NodeId node_count() const { return static_cast<NodeId>(nodes_.size()); }
  ValueId value_count() const { return static_cast<ValueId>(values_.size()); }
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }

  const TensorType& type(ValueId value) const { return values_[value].type; }
  const Shape& shape(ValueId value) const { return type(value).shape; }
  NodeId producer_id(ValueId value) const { return values_[value].producer; }
  const Node& producer(ValueId value) const { return nodes_[producer_id(value)]; }
  const Tensor* constant(ValueId value) const;  // Null unless an op::Constant makes it.
  const std::optional<PartialInts>& partial_ints(ValueId value) const { return values_[value].ints; }

  // For each value, the nodes that read it, once per operand. Being an output is not listed.
  std::vector<std::vector<NodeId>> readers() const;

 private:
  struct ValueInfo {
    TensorType type;
    NodeId producer = 0;
    std::optional<PartialInts> ints;
  };

  ValueId append(Op op, std::vector<ValueId> inputs, std::vector<ValueInfo> results);

  std::deque<Node> nodes_;
  std::deque<ValueInfo> values_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  Origin origin_;
  std::optional<Precision> precision_;
};

std::string describe(const Origin& origin);  // node "neck/up2" (Resize, opset 13)
std::string to_string(const Graph& graph);   // A line per node.
void verify(const Graph& graph);             // Throws InternalError if the graph is malformed.

}  // namespace kiln
