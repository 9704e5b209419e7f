#include "rewrite/fold.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>

#include "graph/copier.h"
#include "graph/partial_ints.h"
#include "reference/evaluate.h"
#include "support/parallel.h"

namespace kiln::rewrite {
namespace {

constexpr std::int64_t kSmallElements = 8192;
constexpr std::int64_t kMaxGeneratedBytes = std::int64_t{4} << 20;  // A result may be this large,
constexpr std::int64_t kMaxGrowth = 8;                              // or this many times its operands' size.
constexpr std::int64_t kMaxSearchedElements = 1 << 18;
constexpr double kMaxSteps = 1 << 28;
constexpr int kMaxRounds = 16;

std::int64_t bytes_of(const Graph& graph, const std::vector<ValueId>& values) {
  constexpr std::size_t kPastAnyLimit = std::size_t{1} << 48;
  std::size_t total = 0;
  for (const ValueId value : values) {
    if (is_static(graph.shape(value))) total = std::min(total + graph.type(value).byte_size(), kPastAnyLimit);
  }
  return static_cast<std::int64_t>(total);
}

// For the primitives whose work outgrows their tensors.
double steps_of(const Graph& graph, const Node& node) {
  const auto count = [&](ValueId value) { return static_cast<double>(element_count(graph.shape(value))); };
  const double results = count(node.output());
  if (node.is<op::MatMul>()) return results * graph.shape(node.inputs[0]).back();
  if (node.is<op::Conv, op::ConvTranspose>()) {
    return std::max(results, count(node.inputs[0])) * dense_strides(graph.shape(node.inputs[1])).front();
  }
  if (const auto* pool = node.as<op::Pool>()) return results * element_count(pool->window.size);
  if (node.is<op::NonMaxSuppression>()) return results * graph.shape(node.inputs[1]).back();
  return 0;
}

bool spend(Budget& budget, const Graph& graph, const Node& node) {
  const std::int64_t bytes = node.is<op::Reshape>() ? 0 : bytes_of(graph, node.outputs);
  if (bytes > budget.folded_bytes) return false;
  budget.folded_bytes -= bytes;
  return true;
}

std::vector<Tensor> compute(const Node& node, const std::vector<Tensor>& operands) {
  try {
    return evaluate(node.op, operands);
  } catch (const Error& error) {
    throw Error(describe(node.origin) + ": " + error.what());
  }
}

std::optional<Tensor> inferred_value(const Graph& graph, ValueId value) {
  const TensorType& type = graph.type(value);
  if (element_count(type.shape) == 0) return Tensor(type);
  const std::optional<Ints> ints = all_known(graph.partial_ints(value));
  if (!ints) return std::nullopt;
  return converted(tensor_of(*ints), type.dtype).reshaped(type.shape);
}

// The nodes to fold, in groups that share only constants and so can be computed side by side.
std::vector<std::vector<NodeId>> independent_groups(const Graph& graph, const std::vector<bool>& folded) {
  std::vector<NodeId> leader(graph.node_count());
  std::iota(leader.begin(), leader.end(), 0);
  const auto find = [&](NodeId id) {
    while (leader[id] != id) id = leader[id] = leader[leader[id]];
    return id;
  };
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (!folded[id]) continue;
    for (const ValueId input : graph.node(id).inputs) {
      if (folded[graph.producer_id(input)]) leader[find(graph.producer_id(input))] = find(id);
    }
  }
  std::map<NodeId, std::vector<NodeId>> members;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (folded[id]) members[find(id)].push_back(id);
  }
  std::vector<std::vector<NodeId>> groups;
  groups.reserve(members.size());
  for (auto& [id, group] : members) groups.push_back(std::move(group));
  // The largest go first, while there is memory to spare for their intermediates.
  std::ranges::stable_sort(groups, std::greater{},
                           [&](const auto& group) { return bytes_of(graph, graph.node(group.back()).outputs); });
  return groups;
}

// The results of the folded nodes, each dropped once the last of its readers is folded too.
std::vector<std::optional<Tensor>> compute_all(const Graph& graph, const std::vector<bool>& folded) {
  std::vector<int> readers(graph.value_count());
  for (const Port& port : graph.outputs()) ++readers[port.value];
  for (const Node& node : graph.nodes()) {
    for (const ValueId input : node.inputs) ++readers[input];
  }
  std::vector<std::optional<Tensor>> tensors(graph.value_count());
  const auto groups = independent_groups(graph, folded);
  parallel_for(groups.size(), 0, [&](std::size_t group) {
    for (const NodeId id : groups[group]) {
      const Node& node = graph.node(id);
      std::vector<Tensor> operands;
      for (const ValueId input : node.inputs) {
        const Tensor* constant = graph.constant(input);
        operands.push_back(constant ? *constant : *tensors[input]);
        if (!constant && --readers[input] == 0) tensors[input].reset();
      }
      const std::vector<Tensor> results = compute(node, operands);
      for (std::size_t i = 0; i < results.size(); ++i) tensors[node.outputs[i]] = results[i];
    }
  });
  return tensors;
}

std::optional<Graph> fold_once(const Graph& graph, Budget& budget) {
  std::vector<bool> folded(graph.node_count());
  const auto is_ready = [&](ValueId value) { return folded[graph.producer_id(value)] || graph.constant(value); };
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.node(id);
    folded[id] = !node.inputs.empty() && std::ranges::all_of(node.inputs, is_ready) && is_foldable(graph, node) &&
                 spend(budget, graph, node);
  }
  if (std::ranges::count(folded, true) == 0) return std::nullopt;

  const std::vector<std::optional<Tensor>> tensors = compute_all(graph, folded);
  Copier copier(graph);
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.node(id);
    if (!folded[id]) copier.copy(node);
    for (const ValueId value : node.outputs) {
      if (!tensors[value]) continue;
      copier.work_on(node);
      copier.bind(value, constant(copier.target(), *tensors[value]));
    }
  }
  return copier.finish();
}

}  // namespace

bool is_foldable(const Graph& graph, const Node& node) {
  if (node.is<op::Input, op::If, op::Loop>()) return false;
  if (node.is<op::Constant>()) return true;
  const auto has_static_shape = [&](ValueId value) { return is_static(graph.shape(value)); };
  if (!std::ranges::all_of(node.inputs, has_static_shape)) return false;
  if (node.is<op::NonZero>()) return element_count(graph.shape(node.inputs[0])) <= kMaxSearchedElements;
  if (!has_static_shape(node.output())) return false;
  const std::int64_t limit = std::max(kMaxGeneratedBytes, kMaxGrowth * bytes_of(graph, node.inputs));
  return bytes_of(graph, node.outputs) <= limit && steps_of(graph, node) <= kMaxSteps;
}

std::vector<bool> fixed_values(const Graph& graph) {
  std::vector<bool> fixed(graph.value_count());
  for (const Node& node : graph.nodes()) {
    if (!std::ranges::all_of(node.inputs, [&](ValueId input) { return fixed[input]; })) continue;
    for (const ValueId output : node.outputs) fixed[output] = is_foldable(graph, node);
  }
  return fixed;
}

std::optional<std::vector<Tensor>> fold_small(const Graph& graph, const Node& node, Budget& budget) {
  if (node.inputs.empty()) return std::nullopt;
  std::vector<Tensor> tensors;
  for (const ValueId output : node.outputs) {
    if (std::optional<Tensor> tensor = inferred_value(graph, output)) tensors.push_back(*std::move(tensor));
  }
  if (tensors.size() == node.outputs.size()) return tensors;

  if (!std::ranges::all_of(node.inputs, [&](ValueId input) { return graph.constant(input); })) return std::nullopt;
  if (!is_foldable(graph, node)) return std::nullopt;
  if (node.is<op::Reshape>()) return {{graph.constant(node.inputs[0])->reshaped(graph.shape(node.output()))}};
  if (element_count(graph.shape(node.output())) > kSmallElements || !spend(budget, graph, node)) return std::nullopt;
  tensors.clear();
  for (const ValueId input : node.inputs) tensors.push_back(*graph.constant(input));
  return compute(node, tensors);
}

std::optional<Graph> fold_weights(const Graph& graph, Budget& budget) {
  // A folded constant can let a rule fire, which can write another expression of constants.
  std::optional<Graph> result;
  for (int round = 0; round < kMaxRounds; ++round) {
    std::optional<Graph> folded = fold_once(result ? *result : graph, budget);
    if (!folded) break;
    result = apply_rules(*folded, budget);
    if (!result) result = std::move(folded);
  }
  return result;
}

}  // namespace kiln::rewrite
