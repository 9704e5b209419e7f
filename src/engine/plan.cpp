#include "engine/plan.h"

#include <map>

#include "engine/segments.h"

namespace kiln {

std::size_t PlanSummary::io_bytes() const {
  std::size_t bytes = 0;
  for (const auto* types : {&inputs, &outputs}) {
    for (const TensorType& type : *types) bytes += is_static(type.shape) ? type.byte_size() : 0;
  }
  return bytes;
}

PlanSummary outline_plan(const Graph& specialised, Precision precision, const DeviceInfo& device) {
  PlanSummary outline;
  for (const Port& port : specialised.inputs()) outline.inputs.push_back(specialised.type(port.value));
  for (const Port& port : specialised.outputs()) outline.outputs.push_back(specialised.type(port.value));
  std::map<const void*, std::size_t> filters;
  for (const Node& node : specialised.nodes()) {
    const Tensor* filter = node.is<op::Conv, op::ConvTranspose>() ? specialised.constant(node.inputs[1]) : nullptr;
    if (filter == nullptr) continue;
    const bool halved = precision == Precision::kFp16 && !device.uses_host_memory;
    filters[filter->data()] = halved ? filter->size() * sizeof(Half) : filter->bytes().size();
  }
  for (const auto& [address, bytes] : filters) outline.weight_bytes += bytes;
  return outline;
}

Plan compile_plan(const std::shared_ptr<Backend>& backend, const Graph& specialised, const CompileOptions& options) {
  const auto compile = [&](const Graph& graph) { return backend->compile(graph, options); };
  Plan plan{outline_plan(specialised, options.precision, backend->device()), options.precision,
            segments::is_static_graph(specialised)
                ? compile(specialised)
                : std::make_shared<segments::SegmentedProgram>(backend, specialised, options.precision, compile)};
  static_cast<PlanInfo&>(plan.summary) = plan.program->info();
  plan.summary.tuned = options.mode == CompileOptions::Mode::kTuned;
  return plan;
}

}  // namespace kiln
