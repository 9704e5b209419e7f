#include "engine/plans.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "engine/batching.h"
#include "rewrite/rewrite.h"
#include "support/text.h"

namespace kiln {

Plans::Plans(std::shared_ptr<Backend> backend, std::vector<PortInfo> inputs, std::function<Graph()> load_graph,
             std::size_t memory_limit)
    : backend_(std::move(backend)),
      inputs_(std::move(inputs)),
      budget_(memory_limit),
      load_graph_(std::move(load_graph)) {}

const Graph& Plans::graph() {
  const std::scoped_lock lock(graph_mutex_);
  if (!graph_) graph_ = load_graph_();
  return *graph_;
}

Route Plans::build(const InputShapes& shapes, CompileOptions options) {
  options.memory_limit = budget_.limit();
  Route route = plan_within_limit(shapes, 0, options);
  if (std::ranges::count(built_, route.plan) == 0) adopt(*route.plan);
  return route;
}

void Plans::adopt(Plan plan) {
  budget_.add_weights(plan.summary, plan.precision);
  largest_batch_ = std::max(largest_batch_, batch_size(inputs_, shapes_of(plan.summary.inputs)));
  built_.push_back(std::make_shared<const Plan>(std::move(plan)));
}

Route Plans::route(const InputShapes& shapes, Precision precision) {
  if (auto plan = find(shapes, precision)) return {std::move(plan)};
  const std::scoped_lock planning(planning_mutex_);
  Route route = plan_within_limit(shapes, largest_batch_,
                                  {.mode = CompileOptions::Mode::kGeneral, .precision = precision, .effort = 0});
  budget_.add_weights(route.plan->summary, precision);
  const std::scoped_lock lock(on_demand_mutex_);
  if (std::ranges::count(built_, route.plan) + std::ranges::count(on_demand_, route.plan) == 0) {
    on_demand_.push_front(route.plan);
    if (on_demand_.size() > kMostOnDemand) on_demand_.pop_back();
  }
  return route;
}

std::size_t Plans::on_demand_count() const {
  const std::scoped_lock lock(on_demand_mutex_);
  return on_demand_.size();
}

std::shared_ptr<const Plan> Plans::find(const InputShapes& shapes, Precision precision) {
  const auto serves = [&](const std::shared_ptr<const Plan>& plan) {
    // A plan may stop fitting once an overflow has brought in the FP32 weights.
    return plan->precision == precision && std::ranges::equal(plan->summary.inputs, shapes, {}, &TensorType::shape) &&
           budget_.fits(plan->summary, precision);
  };
  if (const auto built = std::ranges::find_if(built_, serves); built != built_.end()) return *built;
  const std::scoped_lock lock(on_demand_mutex_);
  const auto found = std::ranges::find_if(on_demand_, serves);
  if (found == on_demand_.end()) return nullptr;
  on_demand_.splice(on_demand_.begin(), on_demand_, found);
  return *found;
}

Graph Plans::specialised(const InputShapes& shapes) {
  const Graph& general = graph();
  try {
    return specialise(general, shapes);
  } catch (const Error& error) {
    throw Error(fmt::format("the model cannot take {}: {}", describe(inputs_, shapes), error.what()));
  }
}

Route Plans::plan_within_limit(const InputShapes& shapes, std::int64_t largest_chunk, const CompileOptions& options) {
  const std::int64_t batch = batch_size(inputs_, shapes);
  const auto splits_into = [&](std::int64_t chunk) {
    return 0 < chunk && chunk < batch && samples_are_independent(graph(), shapes, with_batch(inputs_, shapes, chunk));
  };
  std::int64_t chunk = splits_into(largest_chunk) ? largest_chunk : batch;
  while (true) {
    const InputShapes planned = chunk == batch ? shapes : with_batch(inputs_, shapes, chunk);
    if (auto plan = find(planned, options.precision)) return {std::move(plan), batch, chunk};

    // The outline costs nothing, and compiling may allocate, so the limit is tried on each in turn.
    const Graph fixed = specialised(planned);
    PlanSummary needs = outline_plan(fixed, options.precision, backend_->device());
    const bool compiled = budget_.fits(needs, options.precision);
    if (compiled) {
      auto plan = std::make_shared<const Plan>(compile_plan(backend_, fixed, options));
      if (budget_.fits(plan->summary, options.precision)) return {std::move(plan), batch, chunk};
      needs = plan->summary;
    }

    const std::size_t weights = budget_.weights_with(needs, options.precision);
    const std::size_t room = budget_.limit() - std::min(weights, budget_.limit());
    const double share = static_cast<double>(room) / static_cast<double>(needs.context_bytes() + 1);
    const auto smaller = std::max<std::int64_t>(1, static_cast<std::int64_t>(share * static_cast<double>(chunk)));
    if (smaller >= chunk || !splits_into(smaller)) {
      if (compiled && options.effort > 0) {  // Timing picks the fastest steps, which may not be the leanest.
        CompileOptions untimed = options;
        untimed.effort = 0;
        return plan_within_limit(shapes, largest_chunk, untimed);
      }
      throw Error(fmt::format(
          "{} needs {}{} of memory, of which {} is weights, but the limit is {}\n  hint: use smaller "
          "shapes, or a higher --memory-limit",
          describe(inputs_, planned), compiled ? "" : "at least ", format_bytes(weights + needs.context_bytes()),
          format_bytes(weights), format_bytes(budget_.limit())));
    }
    chunk = smaller;
  }
}

}  // namespace kiln
