// Choosing how a graph runs: which steps to merge, and a tactic for each.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cuda/generate/tactics.h"
#include "plan/merge.h"
#include "plan/schedule.h"

namespace kiln::cuda {

struct Selection {
  StepPlan plan;
  std::vector<Kernel> kernels;  // By step.
  std::vector<std::string> tactics;
  Concurrency concurrency = Concurrency::kInSequence;

  void add(const Tactic& tactic);
};

inline constexpr std::size_t kMaxChainLength = 4;

// With siblings merged, since that always pays.
StepPlan base_plan(const KernelContext& context, const Graph& graph);

// `choose` picks one of a step's tactics, which come cheapest first. `gain` rates a chain, given its tactics and its
// members'; without it, there are none.
using TacticChooser = std::function<const Tactic&(const std::vector<Tactic>&)>;
using ChainRater = std::function<double(const Tactic& chain, const std::vector<const Tactic*>& members)>;
Selection select(const KernelContext& context, const Graph& graph, const TacticChooser& choose,
                 const ChainRater& gain = {});

Selection select_by_cost(const KernelContext& context, const Graph& graph);

// Rewrites `plan` with the chains that gain the most. Returns, for each of its new steps, an index into the old steps
// followed by `chains`.
std::vector<std::size_t> merge_best_chains(StepPlan& plan, const std::vector<Merge>& chains,
                                           const std::vector<double>& gains);

}  // namespace kiln::cuda
