#include "plan/schedule.h"

#include <algorithm>
#include <set>

#include "plan/arena.h"

namespace kiln {

std::vector<std::vector<int>> data_dependencies(const StepPlan& plan) {
  std::vector<std::set<int>> writers(plan.views.size());
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    for (const Write& write : plan.steps[index].writes) {
      if (write.into >= 0) writers[write.into].insert(index);
    }
  }
  for (std::size_t value = 0; value < writers.size(); ++value) {
    for (const ValueId part : plan.aliases[value]) writers[value].insert(writers[part].begin(), writers[part].end());
  }
  std::vector<std::vector<int>> waits;
  for (const Step& step : plan.steps) {
    std::set<int> all;
    for (const ValueId read : step.reads) all.insert(writers[read].begin(), writers[read].end());
    waits.emplace_back(all.begin(), all.end());
  }
  return waits;
}

Schedule schedule(const StepPlan& plan, Concurrency concurrency) {
  const int count = static_cast<int>(plan.steps.size());
  Schedule result;
  HappensBefore order = HappensBefore::in_sequence();
  if (concurrency == Concurrency::kBranches) {
    result.waits = data_dependencies(plan);
    order = HappensBefore(result.waits);
    for (std::vector<int>& waits : result.waits) {
      const std::vector<int> all = waits;
      std::erase_if(waits,
                    [&](int wait) { return std::ranges::any_of(all, [&](int other) { return order(wait, other); }); });
    }
  } else {
    result.waits.resize(count);
    for (int index = 1; index < count; ++index) result.waits[index] = {index - 1};
  }

  std::vector<std::vector<int>> users(plan.buffers.size());
  for (int index = 0; index < count; ++index) {
    for (const ValueId read : plan.steps[index].reads) users[plan.view(read).buffer].push_back(index);
    for (const Write& write : plan.steps[index].writes) users[write.view.buffer].push_back(index);
  }
  std::vector<ArenaRequest> requests;
  std::vector<std::size_t> requesters;
  for (std::size_t buffer = 0; buffer < plan.buffers.size(); ++buffer) {
    result.used.push_back(!users[buffer].empty());
    if (users[buffer].empty() || plan.buffers[buffer].kind != Buffer::Kind::kArena) continue;
    requests.push_back({plan.buffers[buffer].bytes(), std::move(users[buffer])});
    requesters.push_back(buffer);
  }
  const ArenaLayout layout = lay_out_arena(requests, order);
  result.offsets.resize(plan.buffers.size());
  for (std::size_t i = 0; i < requesters.size(); ++i) result.offsets[requesters[i]] = layout.offsets[i];
  result.arena_bytes = layout.bytes;
  return result;
}

}  // namespace kiln
