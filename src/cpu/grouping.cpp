#include "cpu/grouping.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "reference/formula.h"

namespace kiln::cpu {
namespace {

// Each node of a cluster takes a block of the first-level cache.
constexpr std::size_t kMaxGroupSize = 16;

constexpr std::array kActivations = {Fn::kRelu,  Fn::kSigmoid,   Fn::kTanh, Fn::kMish,
                                     Fn::kSwish, Fn::kHardSwish, Fn::kGelu, Fn::kGeluTanh};
constexpr std::array kCommutative = {Fn::kAdd, Fn::kMul, Fn::kMin, Fn::kMax};

std::optional<PostOp> as_post_op(const Graph& graph, const Node& node, ValueId x) {
  const auto* elementwise = node.as<op::Elementwise>();
  if (!elementwise || graph.type(node.output()) != graph.type(x)) return std::nullopt;
  const Fn fn = elementwise->fn;
  if (std::ranges::count(kActivations, fn) != 0) return PostOp{fn};
  const bool first = node.inputs[0] == x;
  const bool ordered = fn == Fn::kSub || fn == Fn::kDiv || fn == Fn::kLeakyRelu;
  if (std::ranges::count(kCommutative, fn) == 0 && !(ordered && first)) return std::nullopt;

  const ValueId other = node.inputs[first ? 1 : 0];
  const Shape& shape = graph.shape(other);
  const std::int64_t count = element_count(shape);
  if (const Tensor* constant = graph.constant(other); constant && count == 1) {
    const float scalar = constant->elements<float>().front();
    if (!std::isnormal(scalar) && (scalar != 0 || fn == Fn::kDiv)) return std::nullopt;
    return PostOp{fn, PostOp::Operand::kScalar, scalar};
  }
  if (fn == Fn::kLeakyRelu) return std::nullopt;
  if (count == element_count(graph.shape(x))) return PostOp{fn, PostOp::Operand::kPerElement, 0, other};
  if (count == graph.shape(x).back() && (count == 1 || shape.back() == count)) {
    return PostOp{fn, PostOp::Operand::kPerChannel, 0, other};
  }
  return std::nullopt;
}

class Grouper {
 public:
  explicit Grouper(const Graph& graph)
      : graph_(graph),
        readers_(graph.readers()),
        is_output_(graph.value_count()),
        last_of_(graph.node_count(), kNone),
        groups_(graph.node_count()) {
    for (const Port& port : graph.outputs()) is_output_[port.value] = true;
  }

  // Backwards, so that a sum goes to the later of two convolutions, and a node meets its readers' clusters.
  std::vector<Group> run() {
    for (NodeId id = graph_.node_count(); id-- > 0;) {
      const Node& node = graph_.node(id);
      if (node.is<op::Conv, op::ConvTranspose>() && graph_.type(node.output()).dtype == DType::kFloat32) chain(id);
    }
    for (NodeId id = graph_.node_count(); id-- > 0;) {
      const Node& node = graph_.node(id);
      if (last_of_[id] != kNone || node.is<op::Input, op::Constant, op::Reshape>()) continue;
      last_of_[id] = cluster_for(node).value_or(id);
      std::vector<const Node*>& nodes = groups_[last_of_[id]].nodes;
      nodes.insert(nodes.begin(), &node);
    }
    std::erase_if(groups_, [](const Group& group) { return group.nodes.empty(); });
    return std::move(groups_);
  }

 private:
  static constexpr NodeId kNone = -1;

  void chain(NodeId convolution) {
    std::vector<NodeId> ids = {convolution};
    Group group{{&graph_.node(convolution)}};
    while (ids.size() < kMaxGroupSize) {
      const ValueId x = group.results().front();
      if (is_output_[x] || readers_[x].size() != 1 || last_of_[readers_[x][0]] != kNone) break;
      const Node& reader = graph_.node(readers_[x][0]);
      const std::optional<PostOp> post_op = as_post_op(graph_, reader, x);
      if (!post_op) break;
      ids.push_back(readers_[x][0]);
      group.nodes.push_back(&reader);
      group.post_ops.push_back(*post_op);
    }
    for (const NodeId id : ids) last_of_[id] = ids.back();
    groups_[ids.back()] = std::move(group);
  }

  // The cluster that holds all of a pointwise node's readers, unless it would compute the node many times over.
  std::optional<NodeId> cluster_for(const Node& node) const {
    const ValueId value = node.output();
    if (!reference::is_pointwise(node.op) || is_output_[value] || readers_[value].empty()) return std::nullopt;
    const NodeId last = last_of_[readers_[value][0]];
    if (last == kNone || !std::ranges::all_of(readers_[value], [&](NodeId id) { return last_of_[id] == last; })) {
      return std::nullopt;
    }
    const Group& group = groups_[last];
    const bool fits = reference::is_pointwise(group.head().op) && group.nodes.size() < kMaxGroupSize &&
                      element_count(graph_.shape(group.results().front())) == element_count(graph_.shape(value));
    return fits ? std::optional(last) : std::nullopt;
  }

  const Graph& graph_;
  std::vector<std::vector<NodeId>> readers_;
  std::vector<bool> is_output_;
  std::vector<NodeId> last_of_;  // For each node, the last node of its group.
  std::vector<Group> groups_;    // By their last nodes.
};

}  // namespace

std::vector<Group> group_nodes(const Graph& graph) { return Grouper(graph).run(); }

}  // namespace kiln::cpu
