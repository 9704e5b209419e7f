// Turns a static graph into a list of kernels.
#pragma once

#include <vector>

#include "cpu/kernel.h"
#include "plan/backend.h"

namespace kiln::cpu {

struct Step {
  Kernel kernel;
  std::vector<ValueId> results;
  StepInfo info;
};

// The same graph, with its float16 convolutions, products and pools computed in float32, between casts.
Graph widened(const Graph& graph);

std::vector<Step> choose_steps(const Context& context);

// The value whose memory `value` shares: itself, unless it is reshaped from another.
ValueId storage_of(const Graph& graph, ValueId value);

}  // namespace kiln::cpu
