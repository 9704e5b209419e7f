#include "engine/segments_runner.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <unordered_map>
#include <utility>

#include "graph/geometry.h"
#include "support/text.h"

namespace kiln::segments {
namespace {

using Held = SegmentedRunner::Held;

constexpr std::size_t kSmallestBuffer = 256;
constexpr std::size_t kMostUploads = 4096;  // In flight.

// Ends a run after a fault, whose results could otherwise send the host round a loop for ever.
struct Faulted : std::exception {};

// Within an eighth of the size asked for, so that nearby sizes share buffers.
std::size_t buffer_size(std::size_t bytes) {
  const std::size_t step = std::max(std::bit_floor(bytes) / 8, kSmallestBuffer);
  return std::max<std::size_t>(ceil_div(bytes, step), 1) * step;
}

Held held_by_host(const Tensor& tensor) { return {tensor.type(), nullptr, tensor}; }

void require_fit(const TensorType& given, const TensorType& declared, std::string_view what) {
  if (shape_fits(given.shape, declared.shape)) return;
  throw Error(fmt::format("{} is {}, but the model says {}", what, to_string(given), to_string(declared)));
}

}  // namespace

SegmentedRunner::SegmentedRunner(std::shared_ptr<const SegmentedProgram> program)
    : program_(std::move(program)), parts_(program_->stage_count()) {}

void SegmentedRunner::start(Queue& queue, const Bindings& bindings, std::vector<double>* seconds) {
  queue_ = &queue;
  seconds_ = seconds;
  results_.clear();
  const Graph& graph = program_->flow().graph;
  std::vector<Held> inputs;
  inputs.reserve(bindings.inputs.size());
  for (std::size_t i = 0; i < bindings.inputs.size(); ++i) {
    inputs.push_back({graph.type(graph.inputs()[i].value), {std::shared_ptr<void>(), bindings.inputs[i]}});
  }
  try {
    std::vector<Held> outputs = run(program_->flow(), std::move(inputs));
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const TensorType& declared = graph.type(graph.outputs()[i].value);
      require_fit(outputs[i].type, declared, "an output");
      const void* data = on_device(outputs[i]);
      if (element_count(declared.shape) > 0) queue.copy(bindings.outputs[i], data, declared.byte_size());
    }
    results_ = std::move(outputs);
  } catch (const Faulted&) {
    ensure(fault_.has_value(), "a run stopped without a fault");
  }
}

std::vector<Held> SegmentedRunner::run(const Flow& flow, std::vector<Held> inputs) {
  const Graph& graph = flow.graph;
  std::unordered_map<ValueId, Held> values;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    require_fit(inputs[i].type, graph.type(graph.inputs()[i].value), "an input of a condition or loop");
    values[graph.inputs()[i].value] = std::move(inputs[i]);
  }
  const auto read = [&](ValueId value) {
    return graph.constant(value) ? held_by_host(*graph.constant(value)) : values.at(value);
  };

  for (const Stage& stage : flow.stages) {
    std::vector<Held> operands(stage.inputs.size());
    std::ranges::transform(stage.inputs, operands.begin(), read);
    for (const ValueId value : stage.expired) values.erase(value);

    const Node& node = graph.node(stage.nodes.front());
    std::vector<Held> results;
    if (stage.is_segment()) {
      results = run_segment(graph, stage, std::move(operands));
    } else if (node.is<op::Loop>()) {
      results = run_loop(node, stage.bodies[0], std::move(operands));
    } else {
      const bool holds = on_host(operands[0]).elements<bool>().front();
      operands.erase(operands.begin());
      results = run(stage.bodies[holds ? 0 : 1], std::move(operands));
    }
    for (std::size_t i = 0; i < results.size(); ++i) values[stage.outputs[i]] = std::move(results[i]);
  }
  std::vector<Held> outputs(graph.outputs().size());
  std::ranges::transform(graph.outputs(), outputs.begin(), read, &Port::value);
  return outputs;
}

std::vector<Held> SegmentedRunner::run_segment(const Graph& graph, const Stage& segment, std::vector<Held> inputs) {
  std::vector<Argument> arguments;
  arguments.reserve(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    require_fit(inputs[i].type, graph.type(segment.inputs[i]), "a tensor whose shape depends on data");
    arguments.push_back({inputs[i].type, segment.pinned[i] ? std::optional(on_host(inputs[i])) : std::nullopt});
  }
  const std::shared_ptr<const Compiled> compiled = program_->compiled(graph, segment, arguments);
  const Instance& instance = compiled->instance;

  std::vector<Held> computed;
  if (compiled->program) {
    Bindings bindings;
    for (const std::size_t position : instance.inputs) bindings.inputs.push_back(on_device(inputs[position]));
    for (const Port& port : instance.graph.outputs()) {
      const TensorType& type = instance.graph.type(port.value);
      std::shared_ptr<void> memory = allocate(type);
      bindings.outputs.push_back(memory.get());
      computed.push_back({type, std::move(memory)});
    }
    launch(segment, compiled->program, bindings);
  }

  std::vector<Held> results(instance.outputs.size());
  std::ranges::transform(instance.outputs, results.begin(), [&](const Instance::Source& source) {
    if (source.kind == Instance::Source::Kind::kConstant) return held_by_host(source.constant);
    return (source.kind == Instance::Source::Kind::kSegmentInput ? inputs : computed)[source.position];
  });
  return results;
}

void SegmentedRunner::launch(const Stage& segment, const std::shared_ptr<const Program>& program,
                             const Bindings& bindings) {
  std::list<Part>& parts = parts_[segment.index];
  if (const auto found = std::ranges::find(parts, program, &Part::program); found != parts.end()) {
    parts.splice(parts.begin(), parts, found);
  } else {
    if (parts.size() == kMostPerSegment) {
      synchronise();
      parts.pop_back();
    }
    // The arenas of the programs compiled ahead are in the plan's own figure.
    std::shared_ptr<void> reservation = program_->is_ahead(segment) ? nullptr : reserve(program->info().arena_bytes);
    parts.push_front({program, std::move(reservation), program->create_runner()});
  }
  Part& part = parts.front();
  if (!std::exchange(part.unchecked, true)) unchecked_.push_back(&part);

  if (seconds_ != nullptr) {
    const auto [first, count] = program_->steps_of(segment);
    const std::vector<double> times = part.runner->profile(*queue_, bindings);
    for (std::size_t i = 0; i < times.size(); ++i) (*seconds_)[first + std::min(i, count - 1)] += times[i];
  }
  part.runner->enqueue(*queue_, bindings);
}

std::vector<Held> SegmentedRunner::run_loop(const Node& node, const Flow& body, std::vector<Held> operands) {
  const std::size_t first_row = 1 + node.as<op::Loop>()->carried;
  const std::int64_t limit = on_host(operands[0]).elements<std::int64_t>().front();
  std::vector<Held> state(operands.begin() + 1, operands.end());  // The condition, what is carried, the invariants.
  operands.clear();
  std::vector<std::vector<Held>> rows(body.graph.outputs().size() - first_row);
  for (std::int64_t trip = 0; trip < limit && on_host(state[0]).elements<bool>().front(); ++trip) {
    if (stop_ != nullptr && stop_->stop_requested()) {
      throw Error(fmt::format("{}: the call was cancelled after {} trips of this loop", describe(node.origin), trip));
    }
    state[0] = held_by_host(tensor_of(Ints{trip}).reshaped({}));
    std::vector<Held> outputs = run(body, state);
    std::move(outputs.begin(), outputs.begin() + first_row, state.begin());
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i].push_back(std::move(outputs[first_row + i]));
  }
  std::vector<Held> results(state.begin() + 1, state.begin() + first_row);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    results.push_back(stacked(rows[i], body.graph.type(body.graph.outputs()[first_row + i].value), node));
  }
  return results;
}

// `declared` is a row's type, for when there are none.
Held SegmentedRunner::stacked(std::vector<Held>& rows, TensorType declared, const Node& loop) {
  std::ranges::replace(declared.shape, kUnknown, 0);
  const TensorType row = rows.empty() ? declared : rows.front().type;
  TensorType type = row;
  type.shape.insert(type.shape.begin(), std::ssize(rows));
  std::shared_ptr<void> memory = allocate(type);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].type != row) {
      throw Error(fmt::format("{}: one iteration gave {} and another {}, so they cannot be stacked",
                              describe(loop.origin), to_string(row), to_string(rows[i].type)));
    }
    const std::size_t bytes = row.byte_size();
    if (bytes > 0) queue_->copy(static_cast<std::byte*>(memory.get()) + i * bytes, on_device(rows[i]), bytes);
  }
  return {type, std::move(memory)};
}

std::shared_ptr<void> SegmentedRunner::reserve(std::size_t bytes) {
  if (budget_ == nullptr) return nullptr;
  if (std::shared_ptr<void> reservation = budget_->reserve(bytes)) return reservation;
  synchronise();
  spare_.clear();
  for (std::list<Part>& parts : parts_) parts.remove_if([](const Part& part) { return part.reservation != nullptr; });
  if (std::shared_ptr<void> reservation = budget_->reserve(bytes)) return reservation;
  throw Error(
      fmt::format("these inputs need {} more memory, but {} of the limit of {} is in use\n  hint: use a higher "
                  "memory limit",
                  format_bytes(bytes), format_bytes(budget_->used()), format_bytes(budget_->limit())));
}

std::shared_ptr<void> SegmentedRunner::allocate(const TensorType& type) {
  const std::size_t size = buffer_size(type.byte_size());
  Buffer buffer;
  if (std::vector<Buffer>& spare = spare_[size]; !spare.empty()) {
    buffer = std::move(spare.back());
    spare.pop_back();
  } else {
    buffer.reservation = reserve(size);
    buffer.memory = queue_->allocate(size);
  }
  return {buffer.memory.get(), [this, size, buffer](void* /*memory*/) { spare_[size].push_back(buffer); }};
}

const void* SegmentedRunner::on_device(Held& value) {
  if (value.device || !value.host) return value.device.get();
  if (uploading_.size() >= kMostUploads) synchronise();
  std::shared_ptr<void> memory = allocate(value.type);
  const std::span<const std::byte> bytes = uploading_.emplace_back(*value.host).bytes();
  if (!bytes.empty()) queue_->upload(memory.get(), bytes.data(), bytes.size());
  value.device = std::move(memory);
  return value.device.get();
}

const Tensor& SegmentedRunner::on_host(Held& value) {
  if (value.host) return *value.host;
  Tensor& tensor = value.host.emplace(value.type);
  if (tensor.size() > 0) queue_->download(tensor.data(), value.device.get(), tensor.bytes().size());
  synchronise();
  return tensor;
}

void SegmentedRunner::synchronise() {
  queue_->wait();
  collect_faults();
  if (fault_) throw Faulted();
}

// The queue has been waited for.
void SegmentedRunner::collect_faults() {
  uploading_.clear();
  for (Part* part : std::exchange(unchecked_, {})) {
    part->unchecked = false;
    std::optional<Fault> fault = part->runner->take_fault();
    if (!fault_) fault_ = std::move(fault);
  }
}

std::optional<Fault> SegmentedRunner::take_fault() {
  collect_faults();
  return std::exchange(fault_, std::nullopt);
}

std::vector<double> SegmentedRunner::profile(Queue& queue, const Bindings& bindings) {
  std::vector<double> seconds(program_->info().steps.size());
  start(queue, bindings, &seconds);
  return seconds;
}

}  // namespace kiln::segments
