// The one place where a graph and its input shapes become something that runs.
#pragma once

#include <memory>

#include "engine/shapes.h"
#include "plan/backend.h"

namespace kiln {

struct Plan {
  PlanSummary summary;
  Precision precision{};
  std::shared_ptr<const Program> program;
};

// What can be told of a plan before it is compiled: its ports, and the least that its weights take.
PlanSummary outline_plan(const Graph& specialised, Precision precision, const DeviceInfo& device);
Plan compile_plan(const std::shared_ptr<Backend>& backend, const Graph& specialised, const CompileOptions& options);

}  // namespace kiln
