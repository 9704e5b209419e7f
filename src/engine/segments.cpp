#include "engine/segments.h"

#include <algorithm>

#include "engine/segments_runner.h"

namespace kiln::segments {
namespace {

constexpr std::size_t kOperationsNamed = 6;
constexpr std::int64_t kMadeUpSize = 3;

void for_each_stage(const Flow& flow, const std::function<void(const Graph&, const Stage&)>& visit) {
  for (const Stage& stage : flow.stages) {
    visit(flow.graph, stage);
    for (const Flow& body : stage.bodies) for_each_stage(body, visit);
  }
}

bool is_known_ahead(const Graph& graph, const Stage& segment) {
  return std::ranges::count(segment.pinned, true) == 0 &&
         std::ranges::all_of(segment.inputs, [&](ValueId value) { return is_static(graph.shape(value)); });
}

// The segment for what is known of its inputs, with the rest made up. Nothing if it cannot take that, which is no
// error yet: the made-up sizes may not suit it, or it may lie in a branch that is never taken.
std::optional<Instance> rehearse(const Graph& graph, const Stage& segment) {
  std::vector<Argument> arguments;
  for (std::size_t i = 0; i < segment.inputs.size(); ++i) {
    Argument& argument = arguments.emplace_back(Argument{graph.type(segment.inputs[i])});
    std::ranges::replace(argument.type.shape, kUnknown, kMadeUpSize);
    if (!segment.pinned[i]) continue;
    std::vector<double> values(element_count(argument.type.shape), kMadeUpSize);
    if (const auto& known = graph.partial_ints(segment.inputs[i])) {
      std::ranges::transform(*known, values.begin(), [](auto element) { return element.value_or(kMadeUpSize); });
    }
    argument.value = tensor_of(argument.type, values);
  }
  try {
    return instantiate(graph, segment, arguments);
  } catch (const Error&) {
    return std::nullopt;
  }
}

StepInfo outline_step(const Graph& graph, const Stage& stage, const DeviceInfo& device) {
  const Node& first = graph.node(stage.nodes.front());
  StepInfo step = {.name = first.origin.name,
                   .tactic = stage.is_segment() ? "planned once its shapes are known" : "control flow",
                   .device = stage.is_segment() ? device.kind : "cpu",
                   .output = graph.type(graph.node(stage.nodes.back()).output())};
  for (std::size_t i = 0; i < std::min(stage.nodes.size(), kOperationsNamed); ++i) {
    step.operations += (i == 0 ? "" : "+") + std::string(name_of(graph.node(stage.nodes[i]).op));
  }
  if (stage.nodes.size() > kOperationsNamed) step.operations += "+...";
  return step;
}

std::string key_of(std::span<const Argument> arguments) {
  std::string key;
  for (const auto& [type, value] : arguments) {
    key += to_string(type.shape);
    if (value && value->size() > 0) key.append(static_cast<const char*>(value->data()), value->bytes().size());
  }
  return key;
}

}  // namespace

SegmentedProgram::SegmentedProgram(std::shared_ptr<Backend> backend, const Graph& specialised, Precision precision,
                                   const std::function<std::shared_ptr<const Program>(const Graph&)>& compile_ahead)
    : backend_(std::move(backend)), precision_(precision), flow_(split(specialised)) {
  for_each_stage(flow_, [&](const Graph& graph, const Stage& stage) {
    Slot& slot = slots_.emplace_back();
    const std::size_t first = info_.steps.size();
    std::optional<Instance> instance =
        stage.is_segment() && is_known_ahead(graph, stage) ? rehearse(graph, stage) : std::nullopt;
    if (!instance) {
      info_.steps.push_back(outline_step(graph, stage, backend_->device()));
    } else if (instance->graph.outputs().empty()) {
      slot.ahead = std::make_shared<const Compiled>(*std::move(instance));
    } else {
      const PlanInfo& part = ahead_.emplace_back(compile_ahead(instance->graph))->info();
      info_.steps.insert(info_.steps.end(), part.steps.begin(), part.steps.end());
      info_.arena_bytes += part.arena_bytes;
      info_.weight_bytes += part.weight_bytes;
      slot.ahead = std::make_shared<const Compiled>(*std::move(instance), ahead_.back());
    }
    slot.steps = {first, info_.steps.size() - first};
  });
}

std::unique_ptr<Runner> SegmentedProgram::create_runner() const {
  return std::make_unique<SegmentedRunner>(shared_from_this());
}

std::shared_ptr<const Compiled> SegmentedProgram::compiled(const Graph& graph, const Stage& segment,
                                                           std::span<const Argument> arguments) const {
  const Slot& slot = slots_[segment.index];
  if (slot.ahead) return slot.ahead;
  auto& cache = slot.by_arguments;
  std::string key = key_of(arguments);
  {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(cache, [&](const auto& entry) { return entry.first == key; });
    if (found != cache.end()) {
      cache.splice(cache.begin(), cache, found);
      return found->second;
    }
  }
  // Other threads carry on meanwhile. At worst, two compile the same segment.
  auto made = std::make_shared<Compiled>(instantiate(graph, segment, arguments));
  if (!made->instance.graph.outputs().empty()) {
    made->program = backend_->compile(made->instance.graph,
                                      {.mode = CompileOptions::Mode::kGeneral, .precision = precision_, .effort = 0});
  }
  const std::scoped_lock lock(mutex_);
  cache.emplace_front(std::move(key), made);
  if (cache.size() > kMostPerSegment) cache.pop_back();
  return made;
}

void prepare_general(Backend& backend, const Graph& specialised, const CompileOptions& options, bool static_ones_too) {
  if (is_static_graph(specialised)) {
    if (static_ones_too) backend.prepare_general(specialised, options);
    return;
  }
  for_each_stage(split(specialised), [&](const Graph& graph, const Stage& stage) {
    if (!stage.is_segment() || (!static_ones_too && is_known_ahead(graph, stage))) return;
    const std::optional<Instance> instance = rehearse(graph, stage);
    if (instance && !instance->graph.outputs().empty()) backend.prepare_general(instance->graph, options);
  });
}

}  // namespace kiln::segments
