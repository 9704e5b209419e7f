// Decides which nodes run together as one step.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace kiln::cpu {

// One function of a float32 convolution's result, applied before that leaves the registers: x = fn(x, operand).
struct PostOp {
  enum class Operand : std::uint8_t { kNone, kScalar, kPerChannel, kPerElement };
  Fn fn{};
  Operand operand = Operand::kNone;
  float scalar = 0;
  ValueId value = 0;

  bool reads_tensor() const { return operand >= Operand::kPerChannel; }
};

// A convolution and its post-ops, a cluster of pointwise nodes, or any other node alone.
struct Group {
  std::vector<const Node*> nodes;  // In the graph's order. Only the last one's results are stored.
  std::vector<PostOp> post_ops;    // One for each node after a convolution.

  const Node& head() const { return *nodes.front(); }
  const std::vector<ValueId>& results() const { return nodes.back()->outputs; }
};

// In an order in which they can run. Inputs, constants and reshapes need no step, and are in no group.
std::vector<Group> group_nodes(const Graph& graph);

}  // namespace kiln::cpu
