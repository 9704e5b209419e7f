// Steps through the stages of a SegmentedProgram, on one queue.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "engine/budget.h"
#include "engine/segments.h"

namespace kiln::segments {

class SegmentedRunner final : public Runner {
 public:
  static constexpr std::size_t kMostPerSegment = 8;

  // A tensor in the device's memory, the host's, or both.
  struct Held {
    TensorType type;
    std::shared_ptr<const void> device;
    std::optional<Tensor> host;
  };

  explicit SegmentedRunner(std::shared_ptr<const SegmentedProgram> program);

  // Memory whose size depends on data is reserved as it is needed, and a run that passes the limit throws Error.
  void count_against(MemoryBudget& budget) { budget_ = &budget; }
  void cancel_on(const std::stop_token* token) { stop_ = token; }

  // Blocks wherever the host has to read from the device. An output whose shape depends on data is not written.
  void enqueue(Queue& queue, const Bindings& bindings) override { start(queue, bindings, nullptr); }
  // The last run's outputs, on the device. Empty if a fault stopped it.
  const std::vector<Held>& results() const { return results_; }

  std::optional<Fault> take_fault() override;
  std::vector<double> profile(Queue& queue, const Bindings& bindings) override;

 private:
  struct Buffer {
    std::shared_ptr<void> reservation;
    std::shared_ptr<void> memory;
  };
  struct Part {
    std::shared_ptr<const Program> program;
    std::shared_ptr<void> reservation;
    std::unique_ptr<Runner> runner;
    bool unchecked = false;  // It has run since its fault was taken.
  };

  void start(Queue& queue, const Bindings& bindings, std::vector<double>* seconds);
  std::vector<Held> run(const Flow& flow, std::vector<Held> inputs);
  std::vector<Held> run_segment(const Graph& graph, const Stage& segment, std::vector<Held> inputs);
  std::vector<Held> run_loop(const Node& node, const Flow& body, std::vector<Held> operands);
  Held stacked(std::vector<Held>& rows, TensorType declared, const Node& loop);
  void launch(const Stage& segment, const std::shared_ptr<const Program>& program, const Bindings& bindings);

  std::shared_ptr<void> reserve(std::size_t bytes);
  std::shared_ptr<void> allocate(const TensorType& type);
  const void* on_device(Held& value);
  const Tensor& on_host(Held& value);
  void synchronise();
  void collect_faults();

  std::shared_ptr<const SegmentedProgram> program_;
  MemoryBudget* budget_ = nullptr;
  const std::stop_token* stop_ = nullptr;
  Queue* queue_ = nullptr;                  // Of the run in progress.
  std::vector<double>* seconds_ = nullptr;  // Likewise, if it is profiled.
  std::vector<std::list<Part>> parts_;      // By Stage::index, the most recently used first.
  std::vector<Part*> unchecked_;
  std::optional<Fault> fault_;
  std::vector<Tensor> uploading_;
  // The queue runs in order, so a buffer can be used again as soon as the host lets go of it.
  std::map<std::size_t, std::vector<Buffer>> spare_;
  std::vector<Held> results_;  // Hands its buffers to spare_, so it is destroyed first.
};

}  // namespace kiln::segments
