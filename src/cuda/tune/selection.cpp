#include "cuda/tune/selection.h"

#include <numeric>

#include "support/parallel.h"

namespace kiln::cuda {

void Selection::add(const Tactic& tactic) {
  kernels.push_back(tactic.generate());
  tactics.push_back(tactic.name());
}

StepPlan base_plan(const KernelContext& context, const Graph& graph) {
  StepPlan plan =
      make_plan(graph, [&](const Node& node) { return context.arithmetic(graph, node) == Arithmetic::kFloat16; });
  std::vector<Merge> siblings =
      offer_siblings(plan, [&](const Step& step) { return can_join_siblings({context, plan, step}); });
  std::erase_if(siblings, [&](const Merge& merge) { return gemm_tactics({context, plan, merge.step}).empty(); });
  apply_merges(plan, siblings);
  return plan;
}

std::vector<std::size_t> merge_best_chains(StepPlan& plan, const std::vector<Merge>& chains,
                                           const std::vector<double>& gains) {
  std::vector<std::size_t> source(plan.steps.size());
  std::iota(source.begin(), source.end(), 0);
  std::vector<Merge> chosen;
  for (const std::size_t index : best_disjoint_chains(chains, gains)) {
    source[chains[index].members.front()] = plan.steps.size() + index;
    chosen.push_back(chains[index]);
  }
  std::vector<std::size_t> result;
  for (const int origin : apply_merges(plan, chosen)) result.push_back(source[origin]);
  return result;
}

Selection select(const KernelContext& context, const Graph& graph, const TacticChooser& choose,
                 const ChainRater& gain) {
  const StepPlan base = base_plan(context, graph);
  const std::vector<Merge> chains = gain ? offer_chains(base, kMaxChainLength) : std::vector<Merge>{};
  std::vector<std::vector<Tactic>> offers(base.steps.size() + chains.size());
  parallel_for(offers.size(), chains.empty() ? 1 : 0, [&](std::size_t i) {
    offers[i] =
        tactics_for({context, base, i < base.steps.size() ? base.steps[i] : chains[i - base.steps.size()].step});
  });
  std::vector<Tactic> picks;
  picks.reserve(offers.size());
  for (std::size_t i = 0; i < base.steps.size(); ++i) picks.push_back(choose(offers[i]));
  std::vector<double> gains;
  for (const Merge& chain : chains) {
    const std::vector<Tactic>& tactics = offers[picks.size()];
    picks.push_back(tactics.empty() ? Tactic{} : choose(tactics));
    std::vector<const Tactic*> members;
    members.reserve(chain.members.size());
    for (const int member : chain.members) members.push_back(&picks[member]);
    gains.push_back(tactics.empty() ? -1 : gain(picks.back(), members));
  }
  Selection selection{.plan = base};
  for (const std::size_t index : merge_best_chains(selection.plan, chains, gains)) selection.add(picks[index]);
  return selection;
}

Selection select_by_cost(const KernelContext& context, const Graph& graph) {
  const auto cheapest = [](const std::vector<Tactic>& tactics) -> const Tactic& { return tactics.front(); };
  return select(context, graph, cheapest, [](const Tactic& chain, const std::vector<const Tactic*>& members) {
    double gain = -chain.cost;
    for (const Tactic* member : members) gain += member->cost;
    return gain;
  });
}

}  // namespace kiln::cuda
