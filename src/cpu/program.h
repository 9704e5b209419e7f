// Gives a list of steps their memory, and runs them.
#pragma once

#include <memory>

#include "cpu/weights.h"
#include "plan/backend.h"

namespace kiln::cpu {

std::shared_ptr<const Program> make_program(const Graph& graph, const CompileOptions& options, WeightCache& weights,
                                            int threads);

}  // namespace kiln::cpu
