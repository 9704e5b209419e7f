#include "cpu/steps.h"

#include <algorithm>
#include <array>

#include "graph/builder.h"

namespace kiln::cpu {
namespace {

// The first that takes a group runs it.
constexpr std::array kTactics = {winograd_kernel, onednn_kernel, vector_kernel, reference_kernel};

double flops_of(const Graph& graph, const Node& node) {
  const auto count = [&](ValueId value) { return static_cast<double>(element_count(graph.shape(value))); };
  if (node.is<op::MatMul>()) return 2 * count(node.output()) * static_cast<double>(graph.shape(node.inputs[0]).back());
  if (!node.is<op::Conv, op::ConvTranspose>()) return 0;
  const ValueId image = node.is<op::Conv>() ? node.output() : node.inputs[0];
  return 2 * count(image) / std::max(1.0, static_cast<double>(graph.shape(image).back())) * count(node.inputs[1]);
}

StepInfo describe_step(const Graph& graph, const Group& group, const Kernel& kernel) {
  StepInfo info{.name = group.head().origin.name,
                .tactic = kernel.tactic,
                .device = "cpu",
                .output = graph.type(group.results().front()),
                .flops = flops_of(graph, group.head())};
  for (const Node* node : group.nodes)
    info.operations.append(node == &group.head() ? "" : "+").append(name_of(node->op));
  std::size_t bytes = kernel.weights ? kernel.weights->source.type().byte_size() : 0;
  for (const auto* values : {&kernel.operands, &group.results()}) {
    for (const ValueId value : *values) bytes += graph.type(value).byte_size();
  }
  info.bytes = static_cast<double>(bytes);
  return info;
}

std::optional<Kernel> best_kernel(const Group& group, const Context& context) {
  for (const Tactic tactic : kTactics) {
    if (std::optional<Kernel> kernel = tactic(group, context)) return kernel;
  }
  return std::nullopt;
}

}  // namespace

Graph widened(const Graph& graph) {
  Graph result;
  std::vector<Value> values(graph.value_count());
  for (const Port& port : graph.inputs()) values[port.value] = input(result, port.name, graph.type(port.value));
  for (const Node& node : graph.nodes()) {
    if (node.is<op::Input>()) continue;
    result.set_origin(node.origin);
    const bool widen = node.is<op::Conv, op::ConvTranspose, op::MatMul, op::Pool>() &&
                       graph.type(node.output()).dtype == DType::kFloat16;
    std::vector<ValueId> operands(node.inputs.size());
    std::ranges::transform(node.inputs, operands.begin(), [&](ValueId value) {
      return widen ? apply(op::Cast{DType::kFloat32}, {values[value]}).id : values[value].id;
    });
    const Node& added = result.add(node.op, operands);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const Value value = {&result, added.outputs[i]};
      values[node.outputs[i]] = widen ? cast(value, DType::kFloat16) : value;
    }
  }
  for (const Port& port : graph.outputs()) output(port.name, values[port.value]);
  return result;
}

ValueId storage_of(const Graph& graph, ValueId value) {
  while (graph.producer(value).is<op::Reshape>()) value = graph.producer(value).inputs[0];
  return value;
}

// Backwards, because a kernel that packs its weights leaves the node that made them unread.
std::vector<Step> choose_steps(const Context& context) {
  const Graph& graph = context.graph;
  std::vector<bool> needed(graph.value_count());
  for (const Port& port : graph.outputs()) needed[storage_of(graph, port.value)] = true;

  std::vector<Step> steps;
  std::vector<Group> groups = group_nodes(graph);
  while (!groups.empty()) {
    const Group group = std::move(groups.back());
    groups.pop_back();
    if (std::ranges::none_of(group.results(), [&](ValueId value) { return needed[value]; })) continue;
    if (std::optional<Kernel> kernel = best_kernel(group, context)) {
      for (const ValueId value : kernel->operands) needed[storage_of(graph, value)] = true;
      steps.push_back({*kernel, group.results(), describe_step(graph, group, *kernel)});
    } else {
      ensure(group.nodes.size() > 1, "no tactic takes this node");
      groups.push_back({{group.nodes.front()}});
      groups.push_back({{group.nodes.begin() + 1, group.nodes.end()}});
    }
  }
  std::ranges::reverse(steps);
  return steps;
}

}  // namespace kiln::cpu
