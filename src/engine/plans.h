// An engine's plans, by shape.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/budget.h"
#include "engine/plan.h"

namespace kiln {

// How a call runs: its plan once, or once for each `chunk` of its `batch` samples.
struct Route {
  std::shared_ptr<const Plan> plan;
  std::int64_t batch = 1;
  std::int64_t chunk = 1;

  bool whole() const { return batch == chunk; }
};

// Keeps the plans that an engine is built with, and the most recent of those made on demand. Safe for many threads,
// once the engine is built.
class Plans {
 public:
  static constexpr std::size_t kMostOnDemand = 32;

  // `load_graph` gives the simplified graph. It is called when a plan first has to be made.
  Plans(std::shared_ptr<Backend> backend, std::vector<PortInfo> inputs, std::function<Graph()> load_graph,
        std::size_t memory_limit);

  // Builds a plan for these shapes, or for as much of their batch as the memory limit allows.
  Route build(const InputShapes& shapes, CompileOptions options);
  void adopt(Plan plan);
  const std::vector<std::shared_ptr<const Plan>>& built() const { return built_; }

  Route route(const InputShapes& shapes, Precision precision);
  std::size_t on_demand_count() const;

  const std::shared_ptr<Backend>& backend() const { return backend_; }
  MemoryBudget& budget() { return budget_; }
  const Graph& graph();
  Graph specialised(const InputShapes& shapes);

 private:
  std::shared_ptr<const Plan> find(const InputShapes& shapes, Precision precision);
  Route plan_within_limit(const InputShapes& shapes, std::int64_t largest_chunk, const CompileOptions& options);

  const std::shared_ptr<Backend> backend_;
  const std::vector<PortInfo> inputs_;
  MemoryBudget budget_;
  std::vector<std::shared_ptr<const Plan>> built_;
  std::int64_t largest_batch_ = 0;  // Of the built plans.

  const std::function<Graph()> load_graph_;
  std::mutex graph_mutex_;
  std::optional<Graph> graph_;

  std::mutex planning_mutex_;  // Held while compiling, which must not hold up calls whose plan exists.
  mutable std::mutex on_demand_mutex_;
  std::list<std::shared_ptr<const Plan>> on_demand_;  // The most recently used comes first.
};

}  // namespace kiln
