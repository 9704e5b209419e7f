#include "plan/fusion.h"
#include "plan/plan.h"

namespace kiln {
namespace {

double count(const Graph& graph, ValueId value) { return static_cast<double>(element_count(graph.shape(value))); }

double flops_of(const Graph& graph, const Node& node) {
  if (node.is<op::MatMul>()) return 2 * count(graph, node.output()) * graph.shape(node.inputs[0]).back();
  if (!is_convolution(node)) return 0;
  // Every weight meets every pixel of the output, or of the input if the convolution is transposed.
  const ValueId image = node.is<op::Conv>() ? node.output() : node.inputs[0];
  const double channels = std::max<double>(graph.shape(image).back(), 1);
  return 2 * count(graph, node.inputs[1]) * count(graph, image) / channels;
}

}  // namespace

StepInfo describe(const StepPlan& plan, const Step& step) {
  const Graph& graph = *plan.graph;
  const Stage& first = step.stages.front();
  const Write& last = step.writes.back();
  StepInfo info{.name = (first.main ? graph.node(*first.main) : graph.producer(first.results[0])).origin.name,
                .output = {plan.stored_type(last.view), graph.shape(last.value)}};
  const auto bytes = [&](ValueId value, DType dtype) { return count(graph, value) * size_of(dtype); };
  for (const Stage& stage : step.stages) {
    if (&stage != &first) info.operations += step.form == Step::Form::kChain ? " > " : " | ";
    if (stage.nodes.empty()) info.operations += "copy";
    for (const NodeId id : stage.nodes) {
      const Node& node = graph.node(id);
      if (id != stage.nodes.front()) info.operations += '+';
      info.operations += name_of(node.op);
      info.flops += flops_of(graph, node);
      if (is_convolution(node) && graph.constant(node.inputs[1]) != nullptr) {
        const auto& image = plan.views[node.inputs[0]];
        info.bytes += bytes(node.inputs[1], image ? plan.stored_type(*image) : graph.type(node.inputs[1]).dtype);
      }
    }
  }
  for (const ValueId read : step.reads) info.bytes += bytes(read, plan.stored_type(plan.view(read)));
  for (const Write& write : step.writes) info.bytes += bytes(write.value, plan.stored_type(write.view));
  return info;
}

}  // namespace kiln
