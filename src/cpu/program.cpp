#include "cpu/program.h"

#include <omp.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <map>
#include <utility>

#include "cpu/steps.h"
#include "plan/arena.h"

namespace kiln::cpu {
namespace {

// oneDNN plans for, and runs on, the calling thread's OpenMP setting. The caller gets its own back.
class ThreadCount {
 public:
  explicit ThreadCount(int threads) { omp_set_num_threads(threads); }
  ~ThreadCount() { omp_set_num_threads(before_); }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;

 private:
  int before_ = omp_get_max_threads();
};

struct Location {
  enum Kind : std::uint8_t { kInput, kOutput, kConstant, kBuffer };
  Kind kind{};
  std::size_t index = 0;
};

struct PlacedStep {
  Kernel kernel;
  std::vector<Location> operands;
  std::vector<Location> results;
  Location scratch;
};

class CpuProgram final : public Program, public std::enable_shared_from_this<CpuProgram> {
 public:
  CpuProgram(const Context& context, bool separate_tensors)
      : threads_(context.threads), separate_tensors_(separate_tensors) {
    const Graph& graph = context.graph;
    Locations locations;
    for (std::size_t i = 0; i < graph.inputs().size(); ++i) locations[graph.inputs()[i].value] = {Location::kInput, i};
    // A step writes straight to the first output that lists its result. The other outputs are copied.
    std::vector<std::size_t> copied;
    for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
      const ValueId value = storage_of(graph, graph.outputs()[i].value);
      if (graph.constant(value) || !locations.emplace(value, Location{Location::kOutput, i}).second)
        copied.push_back(i);
    }

    for (Step& step : choose_steps(context)) add(graph, std::move(step), locations);
    for (const std::size_t i : copied) {
      const Port& port = graph.outputs()[i];
      const std::size_t bytes = graph.type(port.value).byte_size();
      const auto copy = [bytes](const Buffers& buffers) {
        std::copy_n(static_cast<const std::byte*>(buffers.operands[0]), bytes,
                    static_cast<std::byte*>(buffers.results[0]));
      };
      add(graph,
          {.kernel = {"copy", {port.value}, 0, copy},
           .info = {port.name, "copy", "copy", "cpu", graph.type(port.value), 0, 2 * static_cast<double>(bytes)}},
          locations);
      steps_.back().results = {{Location::kOutput, i}};
    }

    layout_ = lay_out_arena(buffers_, HappensBefore::in_sequence());
    info_.arena_bytes = layout_.bytes;
    std::map<const void*, std::size_t> weights;
    for (const Tensor& constant : constants_) weights[constant.data()] = constant.bytes().size();
    for (const PlacedStep& step : steps_) {
      if (const auto& held = step.kernel.weights) weights[held->packed.data()] = held->packed.bytes().size();
    }
    for (const auto& [address, bytes] : weights) info_.weight_bytes += bytes;
  }

  const PlanInfo& info() const override { return info_; }
  std::unique_ptr<Runner> create_runner() const override;
  std::vector<std::byte> save() const override { return {}; }

 private:
  friend class CpuRunner;
  using Locations = std::map<ValueId, Location>;

  // Notes that the next step uses a new buffer.
  Location new_buffer(std::size_t bytes) {
    buffers_.push_back({bytes, {static_cast<int>(steps_.size())}});
    return {Location::kBuffer, buffers_.size() - 1};
  }

  void add(const Graph& graph, Step step, Locations& locations) {
    const auto locate = [&](ValueId used) {
      const ValueId value = storage_of(graph, used);
      if (const auto found = locations.find(value); found != locations.end()) {
        const Location location = found->second;
        if (location.kind == Location::kBuffer)
          buffers_[location.index].steps.push_back(static_cast<int>(steps_.size()));
        return location;
      }
      const Tensor* constant = graph.constant(value);
      if (!constant) return locations[value] = new_buffer(graph.type(value).byte_size());
      constants_.push_back(*constant);
      return locations[value] = {Location::kConstant, constants_.size() - 1};
    };
    PlacedStep placed{std::move(step.kernel)};
    for (const ValueId value : placed.kernel.operands) placed.operands.push_back(locate(value));
    for (const ValueId value : step.results) placed.results.push_back(locate(value));
    placed.scratch = new_buffer(placed.kernel.scratch_bytes);
    steps_.push_back(std::move(placed));
    info_.steps.push_back(std::move(step.info));
  }

  int threads_;
  bool separate_tensors_;
  std::vector<PlacedStep> steps_;
  std::vector<Tensor> constants_;
  std::vector<ArenaRequest> buffers_;
  ArenaLayout layout_;
  PlanInfo info_;
};

class CpuRunner final : public Runner {
 public:
  explicit CpuRunner(std::shared_ptr<const CpuProgram> program)
      : program_(std::move(program)), steps_(program_->steps_) {
    const auto allocate = [&](std::size_t bytes) {
      return memory_.emplace_back(TensorType{DType::kUInt8, {static_cast<std::int64_t>(bytes)}}).bytes().data();
    };
    std::byte* const arena = program_->separate_tensors_ ? nullptr : allocate(program_->layout_.bytes);
    for (std::size_t i = 0; i < program_->buffers_.size(); ++i) {
      buffers_.push_back(arena ? arena + program_->layout_.offsets[i] : allocate(program_->buffers_[i].bytes));
    }
  }

  void enqueue(Queue& /*queue*/, const Bindings& bindings) override {
    const ThreadCount count(program_->threads_);
    for (std::size_t step = 0; step < steps_.size() && run(step, bindings);) ++step;
  }

  std::optional<Fault> take_fault() override { return std::exchange(fault_, std::nullopt); }

  // The median of a few whole runs, so that each step finds the caches as it would in use.
  std::vector<double> profile(Queue& /*queue*/, const Bindings& bindings) override {
    constexpr int kRuns = 7;
    const ThreadCount count(program_->threads_);
    std::vector<std::array<double, kRuns>> times(steps_.size());
    for (int round = 0; round < kRuns; ++round) {
      for (std::size_t step = 0; step < steps_.size(); ++step) {
        const auto start = std::chrono::steady_clock::now();
        if (!run(step, bindings)) break;
        times[step][round] = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      }
    }
    std::vector<double> medians;
    for (std::array<double, kRuns>& seconds : times) {
      std::ranges::sort(seconds);
      medians.push_back(seconds[kRuns / 2]);
    }
    return medians;
  }

 private:
  const void* address(Location location, const Bindings& bindings) const {
    if (location.kind == Location::kInput) return bindings.inputs[location.index];
    if (location.kind == Location::kConstant) return program_->constants_[location.index].data();
    return writable(location, bindings);
  }

  void* writable(Location location, const Bindings& bindings) const {
    return location.kind == Location::kOutput ? bindings.outputs[location.index] : buffers_[location.index];
  }

  // False after a fault.
  bool run(std::size_t index, const Bindings& bindings) {
    const PlacedStep& step = steps_[index];
    operands_.clear();
    results_.clear();
    for (const Location location : step.operands) operands_.push_back(address(location, bindings));
    for (const Location location : step.results) results_.push_back(writable(location, bindings));
    try {
      step.kernel.run({operands_.data(), results_.data(), writable(step.scratch, bindings)});
      return true;
    } catch (const reference::IndexError&) {
      if (!fault_) fault_ = {Fault::Kind::kIndexOutOfRange, program_->info_.steps[index].name};
      return false;
    }
  }

  std::shared_ptr<const CpuProgram> program_;
  std::vector<PlacedStep> steps_;
  std::vector<Tensor> memory_;
  std::vector<void*> buffers_;
  std::vector<const void*> operands_;
  std::vector<void*> results_;
  std::optional<Fault> fault_;
};

std::unique_ptr<Runner> CpuProgram::create_runner() const { return std::make_unique<CpuRunner>(shared_from_this()); }

}  // namespace

std::shared_ptr<const Program> make_program(const Graph& graph, const CompileOptions& options, WeightCache& weights,
                                            int threads) {
  const ThreadCount count(threads);
  const Graph wide = widened(graph);
  return std::make_shared<const CpuProgram>(Context{wide, weights, threads}, options.separate_tensors);
}

}  // namespace kiln::cpu
