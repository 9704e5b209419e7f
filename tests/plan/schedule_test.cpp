// The order of steps and the arena, on random networks with random merges.
#include "plan/schedule.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "plan/arena.h"
#include "plan/merge.h"
#include "tests/support/cases.h"
#include "tests/support/run.h"

namespace kiln::test {
namespace {

constexpr int kNetworks = 100;

void for_random_plans(const std::function<void(const StepPlan&)>& check) {
  for (int seed = 0; seed < kNetworks; ++seed) {
    SCOPED_TRACE(seed);
    const Sample sample = random_network(seed, 14);
    const Graph graph = specialised_for(sample.graph, sample.inputs);
    Random random(seed);
    StepPlan plan = make_plan(graph, [&](const Node&) { return seed % 2 == 0; });
    apply_merges(plan, offer_siblings(plan, [&](const Step&) { return random.chance(0.7); }));
    const std::vector<Merge> chains = offer_chains(plan, 4);
    std::vector<double> gains(chains.size());
    for (double& gain : gains) gain = random.uniform(-2, 1);
    std::vector<Merge> chosen;
    for (const std::size_t index : best_disjoint_chains(chains, gains)) chosen.push_back(chains[index]);
    apply_merges(plan, chosen);
    check(plan);
  }
}

// By buffer: the steps that touch it, if it is in the arena.
std::vector<std::set<int>> users_of(const StepPlan& plan) {
  std::vector<std::set<int>> users(plan.buffers.size());
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    for (const ValueId read : plan.steps[index].reads) users[plan.view(read).buffer].insert(index);
    for (const Write& write : plan.steps[index].writes) users[write.view.buffer].insert(index);
  }
  for (std::size_t buffer = 0; buffer < users.size(); ++buffer) {
    if (plan.buffers[buffer].kind != Buffer::Kind::kArena) users[buffer].clear();
  }
  return users;
}

// By step: all that have finished when it starts.
std::vector<std::set<int>> finished_before(const Schedule& order) {
  std::vector<std::set<int>> finished;
  for (const std::vector<int>& waits : order.waits) {
    std::set<int> all(waits.begin(), waits.end());
    for (const int wait : waits) all.insert(finished.at(wait).begin(), finished.at(wait).end());
    finished.push_back(std::move(all));
  }
  return finished;
}

void expect_no_clash(const StepPlan& plan, const Schedule& order) {
  const auto users = users_of(plan);
  const auto finished = finished_before(order);
  const auto ends_before = [&](std::size_t a, std::size_t b) {
    return std::ranges::all_of(users[b], [&](int step) { return std::ranges::includes(finished[step], users[a]); });
  };
  const auto end_of = [&](std::size_t buffer) { return order.offsets[buffer] + plan.buffers[buffer].bytes(); };
  for (std::size_t a = 0; a < users.size(); ++a) {
    if (users[a].empty()) continue;
    EXPECT_EQ(order.offsets[a] % kArenaAlignment, 0);
    EXPECT_LE(end_of(a), order.arena_bytes);
    for (std::size_t b = 0; b < a; ++b) {
      const bool overlap = order.offsets[a] < end_of(b) && order.offsets[b] < end_of(a);
      EXPECT_TRUE(!overlap || ends_before(a, b) || ends_before(b, a)) << "buffers " << a << " and " << b;
    }
  }
}

TEST(Schedule, BuffersThatMayBeAliveTogetherNeverOverlap) {
  for_random_plans([](const StepPlan& plan) {
    expect_no_clash(plan, schedule(plan, Concurrency::kInSequence));
    expect_no_clash(plan, schedule(plan, Concurrency::kBranches));
  });
}

// The position in its buffer of every element of a view.
std::vector<std::int64_t> positions_of(const View& view, const Shape& shape) {
  std::vector<std::int64_t> positions{view.offset};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<std::int64_t> finer;
    for (const std::int64_t start : positions) {
      for (std::int64_t i = 0; i < shape[axis]; ++i) finer.push_back(start + i * view.strides[axis]);
    }
    positions = std::move(finer);
  }
  return positions;
}

TEST(Schedule, EveryElementIsWrittenOnceAndBeforeItIsRead) {
  for_random_plans([](const StepPlan& plan) {
    const auto finished = finished_before(schedule(plan, Concurrency::kBranches));
    std::vector<std::vector<int>> writers;
    writers.reserve(plan.buffers.size());
    for (const Buffer& buffer : plan.buffers) writers.emplace_back(buffer.elements, -1);
    for (int index = 0; index < std::ssize(plan.steps); ++index) {
      for (const ValueId read : plan.steps[index].reads) {
        const View& view = plan.view(read);
        const auto is_ready = [&](std::int64_t at) { return finished[index].contains(writers[view.buffer].at(at)); };
        EXPECT_TRUE(plan.buffers[view.buffer].kind == Buffer::Kind::kInput ||
                    std::ranges::all_of(positions_of(view, plan.graph->shape(read)), is_ready));
      }
      for (const Write& write : plan.steps[index].writes) {
        const auto claim = [&](std::int64_t at) { return std::exchange(writers[write.view.buffer].at(at), index) < 0; };
        EXPECT_TRUE(std::ranges::all_of(positions_of(write.view, plan.graph->shape(write.value)), claim));
      }
    }
  });
}

TEST(Schedule, TheArenaIsNearThePeakOfLiveTensors) {
  for_random_plans([](const StepPlan& plan) {
    const auto users = users_of(plan);
    std::vector<double> live(plan.steps.size());
    for (std::size_t buffer = 0; buffer < users.size(); ++buffer) {
      if (users[buffer].empty()) continue;
      const std::size_t blocks = (plan.buffers[buffer].bytes() + kArenaAlignment - 1) / kArenaAlignment;
      for (int step = *users[buffer].begin(); step <= *users[buffer].rbegin(); ++step) {
        live[step] += static_cast<double>(blocks * kArenaAlignment);
      }
    }
    EXPECT_LE(schedule(plan, Concurrency::kInSequence).arena_bytes, 1.15 * std::ranges::max(live));
  });
}

}  // namespace
}  // namespace kiln::test
