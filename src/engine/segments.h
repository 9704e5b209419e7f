// Runs a graph whose shapes or control flow depend on data, as static segments on a back end.
//
// Tensors stay in the device's memory. The host waits for the device only to read a condition, or a few numbers that
// decide a shape. A segment is compiled once for each set of shapes that it meets.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "engine/segments_split.h"
#include "plan/backend.h"

namespace kiln::segments {

struct Compiled {
  Instance instance;
  std::shared_ptr<const Program> program;  // Null if there is nothing to compute.
};

class SegmentedProgram final : public Program, public std::enable_shared_from_this<SegmentedProgram> {
 public:
  static constexpr std::size_t kMostPerSegment = 256;

  // `compile_ahead` gives, in a fixed order, the programs of the segments whose shapes are known already.
  SegmentedProgram(std::shared_ptr<Backend> backend, const Graph& specialised, Precision precision,
                   const std::function<std::shared_ptr<const Program>(const Graph&)>& compile_ahead);

  const PlanInfo& info() const override { return info_; }
  std::unique_ptr<Runner> create_runner() const override;  // A SegmentedRunner.
  std::vector<std::byte> save() const override { return {}; }
  const std::vector<std::shared_ptr<const Program>>& programs_ahead() const { return ahead_; }

  const Flow& flow() const { return flow_; }
  std::size_t stage_count() const { return slots_.size(); }
  bool is_ahead(const Stage& stage) const { return slots_[stage.index].ahead != nullptr; }
  // Where the stage's steps lie in info(). A stage that was not compiled ahead is one step.
  std::pair<std::size_t, std::size_t> steps_of(const Stage& stage) const { return slots_[stage.index].steps; }
  std::shared_ptr<const Compiled> compiled(const Graph& graph, const Stage& segment,
                                           std::span<const Argument> arguments) const;

 private:
  struct Slot {
    std::pair<std::size_t, std::size_t> steps;  // The first, and how many.
    std::shared_ptr<const Compiled> ahead;
    mutable std::list<std::pair<std::string, std::shared_ptr<const Compiled>>>
        by_arguments;  // Most recently used first.
  };

  std::shared_ptr<Backend> backend_;
  Precision precision_;
  Flow flow_;
  PlanInfo info_;
  std::vector<Slot> slots_;  // By Stage::index.
  std::vector<std::shared_ptr<const Program>> ahead_;
  mutable std::mutex mutex_;
};

// Backend::prepare_general for each segment. Those whose shapes depend on data are rehearsed with made-up sizes.
void prepare_general(Backend& backend, const Graph& specialised, const CompileOptions& options, bool static_ones_too);

}  // namespace kiln::segments
