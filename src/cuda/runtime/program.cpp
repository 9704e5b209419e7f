#include "cuda/runtime/program.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

namespace kiln::cuda {
namespace {

// Kernels load and store 16 bytes at a time.
constexpr CUdeviceptr kPortAlignment = 16;

class CudaRunner : public Runner {
 public:
  explicit CudaRunner(std::shared_ptr<const CudaProgram> program)
      : program_(std::move(program)),
        device_(program_->device()),
        layout_(program_->layout()),
        workspace_(device_, layout_),
        faults_(device_.allocate_on_host(program_->steps().size() * sizeof(int))),
        aligned_copies_(layout_.places.size()) {}

  void enqueue(Queue& queue, const Bindings& bindings) override {
    if (program_->steps().empty()) return;
    bind(queue, bindings);
    if (graph_) {
      graph_->rebind(workspace_.addresses);
    } else {
      graph_.emplace(make_graph(program_->steps(), layout_.waits));
    }
    graph_->launch(static_cast<Stream&>(queue));
    for (const std::size_t index : copied_outputs_) {
      const Layout::Place& place = layout_.places[index];
      queue.copy(bindings.outputs[place.port], aligned_copies_[index].get(), place.bytes);
    }
  }

  std::optional<Fault> take_fault() override {
    const std::span codes(static_cast<int*>(faults_.get()), program_->steps().size());
    const auto first = std::ranges::find_if(codes, [](int code) { return code != 0; });
    if (first == codes.end()) return {};
    Fault fault{static_cast<Fault::Kind>(*first - 1), program_->info().steps[first - codes.begin()].name};
    std::ranges::fill(codes, 0);
    return fault;
  }

  // Steps overlap and leave their results in L2, so a step's time is what it adds to a run of the steps before it.
  // Runs are kept short, since their noise grows with their length.
  std::vector<double> profile(Queue& queue, const Bindings& bindings) override {
    constexpr double kLongestRunSeconds = 150e-6;
    constexpr double kBudgetSeconds = 4e-3;
    enqueue(queue, bindings);
    const auto time = [&](std::size_t start, std::size_t end) {
      return make_graph(std::span(program_->steps()).subspan(start, end - start), {})
          .time(static_cast<Stream&>(queue), kBudgetSeconds);
    };
    std::vector<double> seconds;
    std::size_t start = 0;
    double before = 0;
    for (std::size_t step = 0; step < program_->steps().size(); ++step) {
      if (before > kLongestRunSeconds && start + 1 < step) {
        start = step - 1;
        before = time(start, step);
      }
      const double total = time(start, step + 1);
      seconds.push_back(std::max(total - std::exchange(before, total), 0.0));
    }
    // The runs above read stale data, and may have taken it for a fault.
    take_fault();
    enqueue(queue, bindings);
    queue.wait();
    return seconds;
  }

 private:
  LaunchGraph make_graph(std::span<const LoadedStep> steps, const std::vector<std::vector<int>>& waits) const {
    return {device_, layout_.overlap, pointers_to(steps), waits, workspace_.addresses, address_of(faults_.get())};
  }

  void bind(Queue& queue, const Bindings& bindings) {
    copied_outputs_.clear();
    for (std::size_t index = 0; index < layout_.places.size(); ++index) {
      const Layout::Place& place = layout_.places[index];
      if (place.kind == Buffer::Kind::kArena) continue;
      const bool is_input = place.kind == Buffer::Kind::kInput;
      const void* tensor = is_input ? bindings.inputs[place.port] : bindings.outputs[place.port];
      if (address_of(tensor) % kPortAlignment != 0) {
        Memory& copy = aligned_copies_[index];
        if (!copy) copy = device_.allocate(place.bytes);
        is_input ? queue.copy(copy.get(), tensor, place.bytes) : copied_outputs_.push_back(index);
        tensor = copy.get();
      }
      workspace_.addresses[index] = address_of(tensor);
    }
  }

  const std::shared_ptr<const CudaProgram> program_;
  const Gpu& device_;
  const Layout& layout_;
  Workspace workspace_;
  Memory faults_;
  std::vector<Memory> aligned_copies_;  // By buffer, for the caller's tensors that are not aligned.
  std::vector<std::size_t> copied_outputs_;
  std::optional<LaunchGraph> graph_;
};

}  // namespace

Layout lay_out(const StepPlan& plan, Concurrency concurrency, const Target& target) {
  Schedule order = schedule(plan, concurrency);
  Layout layout{
      .waits = std::move(order.waits), .arena_bytes = order.arena_bytes, .overlap = target.overlaps_launches()};
  for (std::size_t index = 0; index < plan.buffers.size(); ++index) {
    const Buffer& buffer = plan.buffers[index];
    layout.places.push_back({buffer.kind, buffer.port, order.offsets[index], order.used[index] ? buffer.bytes() : 0});
  }
  return layout;
}

Workspace::Workspace(const Gpu& device, const Layout& layout) : addresses(layout.places.size()) {
  if (!layout.separate_tensors) memory.push_back(device.allocate(layout.arena_bytes));
  for (std::size_t index = 0; index < layout.places.size(); ++index) {
    const Layout::Place& place = layout.places[index];
    if (place.kind != Buffer::Kind::kArena || place.bytes == 0) continue;
    if (layout.separate_tensors) memory.push_back(device.allocate(place.bytes));
    addresses[index] = address_of(memory.back().get()) + (layout.separate_tensors ? 0 : place.offset);
  }
}

std::vector<const LoadedStep*> pointers_to(std::span<const LoadedStep> steps) {
  std::vector<const LoadedStep*> pointers;
  for (const LoadedStep& step : steps) pointers.push_back(&step);
  return pointers;
}

CudaProgram::CudaProgram(const Gpu& device, std::vector<LoadedStep> steps, Layout layout,
                         std::vector<StepInfo> descriptions)
    : device_(device),
      steps_(std::move(steps)),
      layout_(std::move(layout)),
      info_{std::move(descriptions), layout_.arena_bytes} {
  std::set<const Weights*> counted;
  for (const LoadedStep& step : steps_) {
    for (const auto& weights : step.weights) {
      if (counted.insert(weights.get()).second) info_.weight_bytes += weights->bytes;
    }
  }
}

std::unique_ptr<Runner> CudaProgram::create_runner() const { return std::make_unique<CudaRunner>(shared_from_this()); }

}  // namespace kiln::cuda
