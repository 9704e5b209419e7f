#include "engine/segments_split.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "graph/copier.h"
#include "graph/infer.h"
#include "rewrite/rewrite.h"

namespace kiln::segments {
namespace {

// The operands that a back end needs as constants.
std::span<const ValueId> shape_operands(const Node& node) {
  const std::span<const ValueId> inputs = node.inputs;
  if (node.is<op::Iota>()) return inputs;
  if (node.is<op::Reshape, op::Broadcast, op::Slice, op::Resize, op::TopK>()) return inputs.subspan(1);
  if (node.is<op::Pad>()) return inputs.subspan(1, 2);
  if (node.is<op::NonMaxSuppression>()) return inputs.subspan(2, 1);
  return {};
}

// Each element that is not zero writes its position to the slot that a running count gives it, and the others write
// past those slots. So the device does the work, and the host reads only the count.
Value non_zero_by_counting(Value x) {
  Graph& graph = *x.graph;
  const Value wanted = reshape(cast(x, DType::kBool), {-1});
  const Value ones = cast(wanted, DType::kInt64);
  const Value size = shape_of(ones);
  const Value positions = apply(op::Iota{}, {size});
  const Value slots = select(wanted, apply(op::Cumulate{.exclusive = true}, {ones}), positions + size);
  const Value blank = broadcast(scalar_constant(graph, DType::kInt64, 0), size * 2);
  const Value packed = apply(op::ScatterNd{}, {blank, unsqueeze(slots, {1}), positions});

  const Value count = reduce(op::Reduce::Kind::kSum, ones, {0}, true);
  const Value found = apply(op::Slice{{0}}, {packed, ints(graph, {0}), count, ints(graph, {1})});
  const Value strides = apply(op::Cumulate{.product = true, .exclusive = true, .reverse = true}, {shape_of(x)});
  return apply(Fn::kRem, {unsqueeze(found, {1}) / strides, shape_of(x)});
}

// A slice that moves with a loop's counter would be compiled again for each position. As a Gather, only its size is.
Value slice_by_gathering(const Node& node, const std::vector<Value>& operands) {
  Value x = operands[0];
  const Ints& axes = node.as<op::Slice>()->axes;
  for (std::int64_t i = 0; i < std::ssize(axes); ++i) {
    const auto entry = [&](int operand) { return slice(operands[operand], 0, i, i + 1); };
    const auto place = [extent = dims_of(x, {axes[i]})](Value bound) {
      return clamp(select(bound < 0, bound + extent, bound), 0, extent);
    };
    const Value start = place(entry(1));
    const Value count = apply(Fn::kRelu, {place(entry(2)) - start});
    x = gather(x, apply(op::Iota{}, {count}) + start, axes[i]);
  }
  return x;
}

// Spells out the nodes that a back end cannot take, or would have to compile too often.
Graph lowered(const Graph& graph, bool repeated) {
  const auto is_moving_slice = [&](const Node& node) {
    const Tensor* steps = node.is<op::Slice>() ? graph.constant(node.inputs[3]) : nullptr;
    return steps != nullptr && uniform_value(*steps) == 1 && !graph.constant(node.inputs[1]);
  };
  Copier copier(graph);
  for (const Node& node : graph.nodes()) {
    copier.work_on(node);
    if (node.is<op::NonZero>()) {
      copier.bind(node.output(), non_zero_by_counting(copier[node.inputs[0]]));
    } else if (repeated && is_moving_slice(node)) {
      copier.bind(node.output(), slice_by_gathering(node, copier.operands(node)));
    } else {
      copier.copy(node);
    }
  }
  return copier.finish();
}

bool is_small(const Shape& shape) { return is_static(shape) && element_count(shape) <= kMaxPartialInts; }

// The nodes of each stage. A round is a segment, and then the conditions and loops that it has made ready.
std::vector<std::vector<NodeId>> schedule(const Graph& graph) {
  std::vector<int> available(graph.value_count());    // The first round that can read the value,
  std::vector<int> decided(graph.value_count());      // and the first that can have it as a constant.
  std::vector<bool> from_sizes(graph.value_count());  // It folds as soon as the shapes are known.
  std::map<std::pair<int, NodeId>, std::vector<NodeId>> stages;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.node(id);
    if (node.inputs.empty()) continue;
    int round = 0;
    for (const ValueId input : node.inputs) round = std::max(round, available[input]);
    for (const ValueId input : shape_operands(node)) round = std::max(round, decided[input]);

    const bool control = node.is<op::If, op::Loop>();
    const auto is_decided = [&](ValueId input) { return graph.constant(input) || from_sizes[input]; };
    const bool folds = !control && (node.is<op::ShapeOf>() || std::ranges::all_of(node.inputs, is_decided));
    for (const ValueId output : node.outputs) {
      from_sizes[output] = folds && is_small(graph.shape(output));
      available[output] = control ? round + 1 : round;
      decided[output] = from_sizes[output] ? round : round + 1;
    }
    stages[{round, control ? id : -1}].push_back(id);
  }
  std::vector<std::vector<NodeId>> ordered;
  ordered.reserve(stages.size());
  for (auto& [place, nodes] : stages) ordered.push_back(std::move(nodes));
  return ordered;
}

void find_segment_inputs(const Graph& graph, Stage& segment) {
  std::unordered_set<ValueId> needed;  // As constants.
  for (const NodeId id : std::views::reverse(segment.nodes)) {
    const Node& node = graph.node(id);
    const bool must_fold = std::ranges::any_of(node.outputs, [&](ValueId value) { return needed.contains(value); });
    const std::span<const ValueId> operands = must_fold && !node.is<op::ShapeOf>() ? node.inputs : shape_operands(node);
    needed.insert(operands.begin(), operands.end());
  }
  std::unordered_set<ValueId> seen;
  for (const NodeId id : segment.nodes) {
    for (const ValueId input : graph.node(id).inputs) {
      if (graph.constant(input) || !seen.insert(input).second) continue;
      segment.inputs.push_back(input);
      segment.pinned.push_back(needed.contains(input));
    }
    seen.insert(graph.node(id).outputs.begin(), graph.node(id).outputs.end());
  }
}

void find_lifetimes(Flow& flow) {
  std::vector<bool> read_later(flow.graph.value_count());
  for (const Port& port : flow.graph.outputs()) read_later[port.value] = true;
  for (auto stage = flow.stages.rbegin(); stage != flow.stages.rend(); ++stage) {
    for (const NodeId id : stage->nodes) {
      for (const ValueId output : flow.graph.node(id).outputs) {
        if (read_later[output] || !stage->is_segment()) stage->outputs.push_back(output);
      }
    }
    for (const ValueId input : stage->inputs) {
      if (!read_later[input]) stage->expired.push_back(input);
      read_later[input] = true;
    }
  }
}

Flow split(const Graph& specialised, bool repeated, std::size_t& count) {
  Flow flow{lowered(specialised, repeated)};
  for (std::vector<NodeId>& nodes : schedule(flow.graph)) {
    Stage& stage = flow.stages.emplace_back(Stage{.nodes = std::move(nodes), .index = count++});
    const Node& first = flow.graph.node(stage.nodes.front());
    if (const auto* loop = first.as<op::Loop>()) stage.bodies.push_back(split(*loop->body, true, count));
    if (const auto* choice = first.as<op::If>()) {
      stage.bodies.push_back(split(*choice->then_branch, repeated, count));
      stage.bodies.push_back(split(*choice->else_branch, repeated, count));
    }
    if (stage.is_segment()) {
      find_segment_inputs(flow.graph, stage);
    } else {
      stage.inputs = first.inputs;
    }
  }
  find_lifetimes(flow);
  return flow;
}

// Takes out the outputs that need no computing.
void sort_outputs(Instance& instance) {
  using Kind = Instance::Source::Kind;
  const Graph& graph = instance.graph;
  std::vector<ValueId> computed;
  for (const Port& port : graph.outputs()) {
    const auto input = std::ranges::find(graph.inputs(), port.value, &Port::value);
    if (const Tensor* constant = graph.constant(port.value)) {
      instance.outputs.push_back({Kind::kConstant, 0, *constant});
    } else if (input != graph.inputs().end()) {
      instance.outputs.push_back({Kind::kSegmentInput, instance.inputs[input - graph.inputs().begin()]});
    } else {
      instance.outputs.push_back({Kind::kGraphOutput, computed.size()});
      computed.push_back(port.value);
    }
  }
  if (computed.size() == graph.outputs().size()) return;
  Copier copier(graph);
  for (const Node& node : graph.nodes()) copier.copy(node);
  for (const ValueId value : computed) output("", copier[value]);
  instance.graph = simplify(copier.target());
}

}  // namespace

bool is_static_graph(const Graph& specialised) {
  return std::ranges::all_of(specialised.nodes(), [&](const Node& node) {
    return !node.is<op::If, op::Loop>() && is_static(specialised.shape(node.output())) &&
           std::ranges::all_of(shape_operands(node), [&](ValueId value) { return specialised.constant(value); });
  });
}

Flow split(const Graph& specialised) {
  std::size_t count = 0;
  return split(specialised, false, count);
}

Instance instantiate(const Graph& graph, const Stage& segment, std::span<const Argument> arguments) {
  Instance instance;
  Graph bound;
  std::unordered_map<ValueId, ValueId> copies;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const auto& [type, value] = arguments[i];
    const bool compiled_in = value || element_count(type.shape) == 0;
    if (!compiled_in) instance.inputs.push_back(i);
    copies[segment.inputs[i]] =
        (compiled_in ? constant(bound, value ? *value : Tensor(type)) : input(bound, "", type)).id;
  }
  for (const NodeId id : segment.nodes) {
    const Node& node = graph.node(id);
    bound.set_origin(node.origin, node.precision);
    std::vector<ValueId> inputs = node.inputs;
    for (ValueId& input : inputs)
      input = graph.constant(input) ? constant(bound, *graph.constant(input)).id : copies.at(input);
    const Node& copy = bound.add(node.op, std::move(inputs));
    for (std::size_t i = 0; i < node.outputs.size(); ++i) copies[node.outputs[i]] = copy.outputs[i];
  }
  for (const ValueId value : segment.outputs) bound.add_output("", copies.at(value));

  instance.graph = simplify(bound);
  if (!is_static_graph(instance.graph)) {
    throw Error(describe(graph.node(segment.nodes.front()).origin) +
                ": a shape after this node takes too long to work out");
  }
  sort_outputs(instance);
  return instance;
}

}  // namespace kiln::segments
