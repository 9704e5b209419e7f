// The ways of running a step. Each kernel family offers its own; see kernels/ for how they work.
#pragma once

#include <cstdint>
#include <vector>

#include "cuda/generate/context.h"

namespace kiln::cuda {

// Tactics refer to the context, the plan and the step, which must outlive them.
struct Task {
  const KernelContext& context;
  const StepPlan& plan;
  const Step& step;
};

inline constexpr std::string_view kLoopFamily = "loop";
inline constexpr std::string_view kChainFamily = "chain";

// All of them, cheapest first. A single step always has one; a merged step may have none.
std::vector<Tactic> tactics_for(const Task& task);

std::vector<Tactic> loop_tactics(const Task& task);
std::vector<Tactic> selection_tactics(const Task& task);
std::vector<Tactic> gemm_tactics(const Task& task);
std::vector<Tactic> chain_tactics(const Task& task);

// The plainest loop, for a single step that is no selection. It computes at most about `max_terms` terms, by leaving
// out evenly spread items.
Kernel last_resort(const Task& task, std::int64_t max_terms);

// Whether the step's convolution can share a GEMM with its siblings.
bool can_join_siblings(const Task& task);

}  // namespace kiln::cuda
