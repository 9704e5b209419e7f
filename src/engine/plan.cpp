#include "engine/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace kiln {
namespace {

void refuse_dynamic(const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    const bool dynamic =
        std::ranges::any_of(node.outputs, [&](ValueId value) { return !is_static(graph.shape(value)); });
    if (dynamic || node.is<op::If, op::Loop>()) {
      throw Error(
          fmt::format("{}: {} on the values of an input, which is not supported\n  hint: cut the graph with "
                      "--outputs before this node",
                      describe(node.origin), dynamic ? "its result's shape depends" : "control flow depends"));
    }
  }
}

}  // namespace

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

Plan compile_plan(Backend& backend, const Graph& specialised, const CompileOptions& options) {
  refuse_dynamic(specialised);
  Plan plan{outline_plan(specialised, options.precision, backend.device()), options.precision,
            backend.compile(specialised, options)};
  static_cast<PlanInfo&>(plan.summary) = plan.program->info();
  plan.summary.tuned = options.mode == CompileOptions::Mode::kTuned;
  return plan;
}

}  // namespace kiln
