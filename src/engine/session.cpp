#include "engine/session.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "engine/batching.h"
#include "engine/conversion.h"
#include "engine/device.h"
#include "engine/segments_runner.h"
#include "support/parallel_copy.h"
#include "support/text.h"

namespace kiln {
namespace {

constexpr std::uintptr_t kBindableAlignment = 16;  // Kernels load vectors of this many bytes.

Error error_for(const Fault& fault) {
  if (fault.kind == Fault::Kind::kIndexOutOfRange) {
    return Error(fmt::format("layer \"{}\" was given an index that is out of range", fault.step));
  }
  return Error(
      fmt::format("layer \"{}\" overflowed FP16, so the outputs are not valid\n  hint: build without --fp16, or "
                  "use a synchronous run, which then answers in FP32",
                  fault.step));
}

void check_count(std::size_t given, const std::vector<PortInfo>& ports, std::string_view role) {
  if (given != ports.size()) throw Error(fmt::format("the model has {} {}s, but got {}", ports.size(), role, given));
}

void check_device_tensor(const DeviceTensor& tensor, bool right_type, const std::string& name,
                         const TensorType& wanted) {
  if (!right_type) {
    throw Error(fmt::format("\"{}\" is {}, but must be {}", name, to_string(tensor.type), to_string(wanted)));
  }
  if (tensor.data == nullptr && tensor.type.byte_size() != 0) throw Error(fmt::format("\"{}\" has no memory", name));
}

bool overlap(const void* a, std::size_t a_bytes, const void* b, std::size_t b_bytes) {
  const auto first = reinterpret_cast<std::uintptr_t>(a);
  const auto second = reinterpret_cast<std::uintptr_t>(b);
  return std::max(first, second) < std::min(first + a_bytes, second + b_bytes);
}

// An output whose shape depends on data is not bound. It is fetched from the runner afterwards.
std::size_t bound_bytes(const TensorType& type) { return is_static(type.shape) ? type.byte_size() : 0; }

void for_each_unbound_output(const Session::Workspace& workspace, const auto& fetch) {
  const auto* runner = dynamic_cast<const segments::SegmentedRunner*>(workspace.runner.get());
  for (std::size_t i = 0; runner != nullptr && i < runner->results().size(); ++i) {
    if (!is_static(workspace.outputs[i].shape)) fetch(i, runner->results()[i].type, runner->results()[i].device.get());
  }
}

bool aligned(const Bindings& bindings) {
  const auto fits = [](const void* data) { return reinterpret_cast<std::uintptr_t>(data) % kBindableAlignment == 0; };
  return std::ranges::all_of(bindings.inputs, fits) && std::ranges::all_of(bindings.outputs, fits);
}

}  // namespace

Session::Session(std::shared_ptr<Engine::State> engine, std::optional<void*> stream, std::function<bool()> make_room)
    : engine_(std::move(engine)),
      make_room_(std::move(make_room)),
      pinned_inputs_(model().inputs.size()),
      pinned_outputs_(model().outputs.size()) {
  check_not_forked();
  queue_ = engine_->plans.backend()->create_queue(stream);
}

Session::~Session() {
  try {
    if (in_flight_) queue_->wait();
  } catch (const std::exception& error) {
    engine_->note(fmt::format("a run that was never waited for failed: {}", error.what()));
  }
}

Session::Workspace& Session::workspace(const InputShapes& shapes, Precision precision) {
  check_not_forked();
  const auto found = std::ranges::find_if(workspaces_, [&](const Workspace& workspace) {
    return workspace.route.plan->precision == precision && workspace.shapes == shapes;
  });
  if (found == workspaces_.end()) return add_workspace(shapes, precision);
  workspaces_.splice(workspaces_.begin(), workspaces_, found);
  return *found;
}

Session::Workspace& Session::add_workspace(const InputShapes& shapes, Precision precision) {
  check_count(shapes.size(), model().inputs, "input");
  for (std::size_t i = 0; i < shapes.size(); ++i) check_shape(model().inputs[i], shapes[i]);
  Workspace added{shapes, engine_->plans.route(shapes, precision)};
  const auto& [plan, batch, chunk] = added.route;
  added.outputs = plan->summary.outputs;
  if (!added.route.whole()) {
    for (TensorType& type : added.outputs) type.shape[0] = type.shape[0] / chunk * batch;
  }

  MemoryBudget& budget = engine_->plans.budget();
  const std::size_t bytes = plan->summary.context_bytes();
  while (workspaces_.size() >= kMostWorkspaces || !(added.reservation = budget.reserve(bytes))) {
    if (workspaces_.empty()) {
      if (make_room_ && make_room_()) continue;
      throw Error(
          fmt::format("this context needs {} of memory, but the weights and other contexts hold {} of the "
                      "limit of {}\n  hint: use fewer contexts, or a higher memory limit",
                      format_bytes(bytes), format_bytes(budget.used()), format_bytes(budget.limit())));
    }
    settle();
    workspaces_.pop_back();
  }
  added.runner = plan->program->create_runner();
  if (auto* runner = dynamic_cast<segments::SegmentedRunner*>(added.runner.get())) {
    runner->count_against(budget);
    runner->cancel_on(&stop_);
  }
  return workspaces_.emplace_front(std::move(added));
}

// Waits for the runs in flight, and keeps the first of their faults.
void Session::settle() {
  if (!std::exchange(in_flight_, false)) return;
  queue_->wait();
  for (Workspace& workspace : workspaces_) {
    std::optional<Fault> fault = workspace.runner->take_fault();
    if (!fault_) fault_ = std::move(fault);
  }
}

void Session::release_memory() {
  settle();
  workspaces_.clear();
}

void Session::wait() {
  check_not_forked();
  settle();
  if (const std::optional<Fault> fault = std::exchange(fault_, std::nullopt)) throw error_for(*fault);
}

// Returns the converted copies, which the bindings point into.
std::vector<Tensor> Session::bind_host_inputs(std::span<const Tensor> inputs) {
  check_count(inputs.size(), model().inputs, "input");
  std::vector<Tensor> copies;
  shapes_.resize(inputs.size());
  bindings_.inputs.clear();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const PortInfo& port = model().inputs[i];
    const bool ready = inputs[i].dtype() == port.type.dtype;
    shapes_[i] = inputs[i].shape();
    bindings_.inputs.push_back(ready ? inputs[i].data() : copies.emplace_back(with_input_type(port, inputs[i])).data());
  }
  return copies;
}

void Session::run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs) {
  start(inputs, outputs);
  finish(outputs);
}

void Session::start(std::span<const Tensor> inputs, std::vector<Tensor>& outputs) {
  wait();
  held_ = bind_host_inputs(inputs);
  // A caller may feed one call's outputs to the next, so those get new memory.
  for (Tensor& output : outputs) {
    const bool is_read = std::ranges::any_of(inputs, [&](const Tensor& input) {
      return overlap(input.data(), input.bytes().size(), output.data(), output.bytes().size());
    });
    if (is_read) held_.push_back(std::exchange(output, Tensor()));
  }

  Workspace& chosen = workspace(shapes_);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::size_t bytes = inputs[i].size() * size_of(model().inputs[i].type.dtype);
    if (void* const pinned = stand_in(pinned_inputs_[i], bindings_.inputs[i], bytes)) {
      parallel_copy(pinned, std::exchange(bindings_.inputs[i], pinned), bytes);
    }
  }
  launch_from_host(chosen, outputs);
}

void Session::finish(std::vector<Tensor>& outputs) {
  std::optional<Fault> fault = collect(outputs);
  if (fault && fault->kind == Fault::Kind::kFp16Overflow && engine_->info.precision == Precision::kFp16) {
    const std::string layer = fault->step;
    try {
      launch_from_host(workspace(shapes_, Precision::kFp32), outputs);
      fault = collect(outputs);
    } catch (const Error& error) {
      throw Error(
          fmt::format("layer \"{}\" overflowed FP16, and the call cannot run in FP32: {}", layer, error.what()));
    }
    engine_->note(fmt::format("layer \"{}\" overflowed FP16; calls where it does are run again in FP32", layer));
  }
  held_.clear();
  if (fault) throw error_for(*fault);
}

// Pinned memory to use in the place of `host`. Null if that is better used as it is.
void* Session::stand_in(PinnedBuffer& buffer, const void* host, std::size_t bytes) {
  return bytes == 0 || queue_->is_pinned(host) ? nullptr : buffer.lend(*queue_, bytes).get();
}

void Session::launch_from_host(Workspace& workspace, std::vector<Tensor>& outputs) {
  outputs.resize(workspace.outputs.size());
  bindings_.outputs.assign(outputs.size(), nullptr);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!is_static(workspace.outputs[i].shape)) continue;
    if (outputs[i].type() != workspace.outputs[i]) outputs[i] = Tensor(workspace.outputs[i]);
    void* const pinned = stand_in(pinned_outputs_[i], outputs[i].data(), outputs[i].bytes().size());
    bindings_.outputs[i] = pinned != nullptr ? pinned : outputs[i].data();
  }
  try {
    launch(workspace, Memory::kHost);
    for_each_unbound_output(workspace, [&](std::size_t i, const TensorType& type, const void* data) {
      if (outputs[i].type() != type) outputs[i] = Tensor(type);
      if (type.byte_size() != 0) queue_->download(outputs[i].data(), data, type.byte_size());
    });
  } catch (const Error&) {
    // Nothing of a failed call may reach the caller's memory, or the next call, later.
    settle();
    fault_.reset();
    throw;
  }
}

std::optional<Fault> Session::collect(std::vector<Tensor>& outputs) {
  settle();
  for (std::size_t i = 0; !fault_ && i < outputs.size(); ++i) {
    const void* const landed = bindings_.outputs[i];
    if (landed == nullptr || landed == outputs[i].data()) continue;
    parallel_copy(outputs[i].data(), landed, outputs[i].bytes().size());
  }
  return std::exchange(fault_, std::nullopt);
}

void Session::enqueue(std::span<const DeviceTensor> inputs, std::span<const DeviceTensor> outputs) {
  check_count(inputs.size(), model().inputs, "input");
  check_count(outputs.size(), model().outputs, "output");
  shapes_.resize(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) shapes_[i] = inputs[i].type.shape;
  Workspace& chosen = workspace(shapes_);

  bindings_.inputs.clear();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const PortInfo& port = model().inputs[i];
    check_device_tensor(inputs[i], inputs[i].type.dtype == port.type.dtype, port.name, port.type);
    bindings_.inputs.push_back(inputs[i].data);
  }
  bindings_.outputs.clear();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = model().outputs[i].name;
    const TensorType& given = outputs[i].type;
    const bool fits = given.dtype == chosen.outputs[i].dtype && shape_fits(given.shape, chosen.outputs[i].shape);
    check_device_tensor(outputs[i], fits, name, chosen.outputs[i]);
    const auto clashes = [&](const DeviceTensor& other) {
      return overlap(other.data, other.type.byte_size(), outputs[i].data, outputs[i].type.byte_size());
    };
    if (std::ranges::any_of(inputs, clashes) || std::ranges::any_of(outputs.first(i), clashes)) {
      throw Error(fmt::format("output \"{}\" overlaps another tensor of the call", name));
    }
    bindings_.outputs.push_back(outputs[i].data);
  }
  launch(chosen, Memory::kDevice);
  for_each_unbound_output(chosen, [&](std::size_t i, const TensorType& type, const void* data) {
    check_device_tensor(outputs[i], outputs[i].type == type, model().outputs[i].name, type);
    if (type.byte_size() != 0) queue_->copy(outputs[i].data, data, type.byte_size());
  });
}

std::vector<double> Session::profile(std::span<const Tensor> inputs) {
  wait();
  const std::vector<Tensor> held = bind_host_inputs(inputs);
  Workspace& chosen = workspace(shapes_);
  allocate_staging(chosen);
  const std::vector<TensorType>& types = chosen.route.plan->summary.inputs;
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (types[i].byte_size() != 0) queue_->upload(chosen.buffers[i].get(), bindings_.inputs[i], types[i].byte_size());
  }
  in_flight_ = true;
  std::vector<double> seconds = chosen.runner->profile(*queue_, chosen.staging);
  wait();
  return seconds;
}

void Session::allocate_staging(Workspace& workspace) {
  if (!workspace.buffers.empty()) return;
  std::vector<std::shared_ptr<void>> buffers;
  const auto allocate = [&](const TensorType& type) {
    return buffers.emplace_back(queue_->allocate(std::max<std::size_t>(bound_bytes(type), 1))).get();
  };
  workspace.staging = {};
  for (const TensorType& type : workspace.route.plan->summary.inputs) {
    workspace.staging.inputs.push_back(allocate(type));
  }
  for (const TensorType& type : workspace.route.plan->summary.outputs) {
    workspace.staging.outputs.push_back(allocate(type));
  }
  workspace.buffers = std::move(buffers);
}

void Session::launch(Workspace& workspace, Memory memory) {
  in_flight_ = true;
  const bool reachable = memory == Memory::kDevice || engine_->info.device.uses_host_memory;
  if (reachable && workspace.route.whole() && aligned(bindings_)) {
    workspace.runner->enqueue(*queue_, bindings_);
  } else {
    launch_staged(workspace, memory);
  }
}

// A short last chunk runs with the samples that the one before it left, whose results are not copied out.
void Session::launch_staged(Workspace& workspace, Memory memory) {
  allocate_staging(workspace);
  const PlanSummary& plan = workspace.route.plan->summary;
  const bool whole = workspace.route.whole();
  const std::int64_t batch = whole ? 1 : workspace.route.batch;
  const std::int64_t chunk = whole ? 1 : workspace.route.chunk;
  const auto copy_in = memory == Memory::kHost ? &Queue::upload : &Queue::copy;
  const auto copy_out = memory == Memory::kHost ? &Queue::download : &Queue::copy;
  for (std::int64_t first = 0; first < batch; first += chunk) {
    const std::int64_t samples = std::min(chunk, batch - first);
    for (std::size_t i = 0; i < plan.inputs.size(); ++i) {
      const bool batched = is_batched(model().inputs[i]);
      const std::size_t each = plan.inputs[i].byte_size() / (batched ? chunk : 1);
      if (each == 0 || (!batched && first > 0)) continue;
      const void* from = static_cast<const std::byte*>(bindings_.inputs[i]) + first * each;
      (queue().*copy_in)(workspace.buffers[i].get(), from, batched ? samples * each : each);
    }
    workspace.runner->enqueue(*queue_, workspace.staging);
    for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
      const std::size_t each = bound_bytes(plan.outputs[i]) / chunk;
      if (each == 0) continue;
      void* to = static_cast<std::byte*>(bindings_.outputs[i]) + first * each;
      (queue().*copy_out)(to, workspace.staging.outputs[i], samples * each);
    }
  }
}

}  // namespace kiln
