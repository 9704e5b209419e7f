#include "plan/merge.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "plan/schedule.h"

namespace kiln {
namespace {

const Node* main_of(const StepPlan& plan, const Step& step) {
  const auto& main = step.stages.front().main;
  return step.form == Step::Form::kSingle && main ? &plan.graph->node(*main) : nullptr;
}

Merge join(const StepPlan& plan, const std::vector<int>& members, Step::Form form) {
  Merge merge{.members = members, .step = {.form = form}};
  for (const int member : members) {
    const Step& step = plan.steps[member];
    merge.step.stages.push_back(step.stages.front());
    merge.step.writes.push_back(step.writes.front());
  }
  merge.step.reads = reads_of(*plan.graph, merge.step.stages);
  return merge;
}

// Whether the step reads `value` as its main node's image, and in no other way.
bool continues_from(const StepPlan& plan, const Step& step, ValueId value, const std::vector<NodeId>& readers) {
  const Node* main = main_of(plan, step);
  if (main == nullptr || !main->is<op::Conv, op::Pool>() || main->inputs[0] != value) return false;
  const Stage& stage = step.stages.front();
  return std::ranges::none_of(
      readers, [&](NodeId reader) { return reader != *stage.main && std::ranges::binary_search(stage.nodes, reader); });
}

}  // namespace

std::vector<Merge> offer_siblings(const StepPlan& plan, const StepPredicate& eligible) {
  std::map<std::vector<Ints>, std::vector<int>> families;
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    const Step& step = plan.steps[index];
    const Node* main = main_of(plan, step);
    const auto* conv = main == nullptr ? nullptr : main->as<op::Conv>();
    // A residual might not be ready when the first sibling runs.
    if (conv == nullptr || conv->groups != 1 || step.reads != std::vector{main->inputs[0]} || !eligible(step)) continue;
    const Window& w = conv->window;
    families[{{main->inputs[0]}, w.size, w.strides, w.dilations, w.before, w.after}].push_back(index);
  }
  constexpr std::size_t kMaxSiblings = 4;  // Each adds a copy of its epilogue for every column of a tile.
  std::vector<Merge> merges;
  for (auto& [key, members] : families) {
    members.resize(std::min(members.size(), kMaxSiblings));
    if (members.size() > 1) merges.push_back(join(plan, members, Step::Form::kSiblings));
  }
  return merges;
}

std::vector<Merge> offer_chains(const StepPlan& plan, std::size_t max_length) {
  const int count = static_cast<int>(plan.steps.size());
  const std::vector<std::vector<NodeId>> readers = plan.graph->readers();
  const std::vector<std::vector<int>> waits = data_dependencies(plan);
  std::vector<std::vector<int>> waiters(count);
  for (int index = 0; index < count; ++index) {
    for (const int earlier : waits[index]) waiters[earlier].push_back(index);
  }
  const auto result_of = [&](int index) { return plan.steps[index].writes.front().value; };

  std::vector<Merge> merges;
  for (int first = 0; first < count; ++first) {
    const Node* main = main_of(plan, plan.steps[first]);
    if (main == nullptr || !main->is<op::Conv, op::ConvTranspose, op::Pool>()) continue;
    for (std::vector<int> members{first}; members.size() < max_length;) {
      const int last = members.back();
      const ValueId link = result_of(last);
      const auto next = std::ranges::find_if(
          waiters[last], [&](int waiter) { return continues_from(plan, plan.steps[waiter], link, readers[link]); });
      if (next == waiters[last].end()) break;
      // Whatever else it reads must be ready when the chain starts.
      const bool is_ready = std::ranges::all_of(waits[*next], [&](int wait) { return wait < first || wait == last; }) &&
                            std::ranges::all_of(plan.steps[*next].reads, [&](ValueId read) {
                              return read == link || plan.view(read).buffer != plan.view(link).buffer;
                            });
      if (!is_ready) break;
      members.push_back(*next);

      Merge merge = join(plan, members, Step::Form::kChain);
      // A link that only the chain reads need not reach memory.
      std::erase_if(merge.step.writes, [&](const Write& write) {
        return write.value != result_of(*next) && readers[write.value].size() == 1 &&
               plan.buffers[write.view.buffer].kind == Buffer::Kind::kArena;
      });
      merges.push_back(std::move(merge));
    }
  }
  return merges;
}

// A step has one predecessor and one successor in all the chains that hold it, so the chains are intervals on disjoint
// paths, and the best choice from a step onward follows from the best choices after it.
std::vector<std::size_t> best_disjoint_chains(const std::vector<Merge>& chains, const std::vector<double>& gains) {
  std::map<int, int> successor;
  std::map<int, std::vector<std::size_t>, std::greater<>> starting_at;
  for (std::size_t i = 0; i < chains.size(); ++i) {
    const std::vector<int>& members = chains[i].members;
    for (std::size_t j = 0; j + 1 < members.size(); ++j) {
      successor[members[j]] = members[j + 1];
      starting_at[members[j]];
    }
    starting_at[members.front()].push_back(i);
  }
  struct Choice {
    double gain = 0;
    std::optional<std::size_t> chain;
  };
  std::map<int, Choice> best;
  const auto gain_after = [&](int step) { return successor.contains(step) ? best[successor[step]].gain : 0.0; };
  for (const auto& [step, options] : starting_at) {
    Choice choice{.gain = gain_after(step)};
    for (const std::size_t i : options) {
      const double gain = gains[i] + gain_after(chains[i].members.back());
      if (gain > choice.gain) choice = {gain, i};
    }
    best[step] = choice;
  }
  std::vector<std::size_t> chosen;
  for (const auto& [step, choice] : best) {
    if (!choice.chain) continue;
    chosen.push_back(*choice.chain);
    for (const int member : chains[*choice.chain].members) {
      if (member != step && best.contains(member)) best[member].chain.reset();
    }
  }
  return chosen;
}

std::vector<int> apply_merges(StepPlan& plan, const std::vector<Merge>& merges) {
  std::vector<int> origins(plan.steps.size());
  std::iota(origins.begin(), origins.end(), 0);
  std::vector<bool> absorbed(plan.steps.size());
  for (const Merge& merge : merges) {
    for (const int member : merge.members) absorbed[member] = member != merge.members.front();
    plan.steps[merge.members.front()] = merge.step;
  }
  std::erase_if(origins, [&](int index) { return absorbed[index]; });
  std::vector<Step> steps;
  steps.reserve(origins.size());
  for (const int index : origins) steps.push_back(std::move(plan.steps[index]));
  plan.steps = std::move(steps);
  return origins;
}

}  // namespace kiln
