// The proof follows the graph twice, with the shapes of the whole batch and with those of a chunk, and gives each value
// a role. Anything that it does not recognise ends it.
#include "engine/batching.h"

#include <algorithm>
#include <optional>

namespace kiln {
namespace {

enum class Role : std::uint8_t {
  kShared,   // The same for any batch.
  kSize,     // Computed from the size of the batch, but from no sample.
  kSamples,  // Each sample has a block of rows along axis 0, which depends on that sample alone.
};

// The same nodes and values, with the shapes that follow from these inputs.
Graph with_shapes(const Graph& graph, const InputShapes& shapes) {
  Graph copy;
  for (const Node& node : graph.nodes()) {
    if (node.is<op::Input>()) {
      const std::size_t index = copy.inputs().size();
      copy.add_input(graph.inputs()[index].name, {graph.type(node.output()).dtype, shapes[index]});
    } else {
      copy.add(node.op, node.inputs);
    }
  }
  return copy;
}

std::optional<std::int64_t> known_element(const Graph& graph, ValueId value, std::size_t index) {
  const std::optional<PartialInts>& ints = graph.partial_ints(value);
  return ints && index < ints->size() ? (*ints)[index] : std::nullopt;
}

// Whether a node, some of whose operands are samples, works on each row of axis 0 apart and leaves the rows in order.
bool keeps_rows_apart(const Graph& graph, const Node& node, const std::vector<Role>& roles) {
  const auto role = [&](std::size_t operand) { return roles[node.inputs[operand]]; };
  const auto rank = [&](std::size_t operand) { return graph.type(node.inputs[operand]).rank(); };
  const int result_rank = graph.type(node.output()).rank();
  if (node.is<op::Reshape>()) return role(1) != Role::kSamples;
  if (node.is<op::Broadcast>()) return role(1) != Role::kSamples && rank(0) == result_rank;

  bool first_only = role(0) == Role::kSamples;
  bool aligned = true;  // No operand has its samples on another axis of the result.
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (role(i) == Role::kSize) return false;
    if (role(i) == Role::kSamples && i > 0) first_only = false;
    if (role(i) == Role::kSamples && rank(i) != result_rank) aligned = false;
  }
  if (node.is<op::Elementwise, op::Cast, op::Quantize, op::Dequantize>()) return aligned;
  if (node.is<op::MatMul>()) return aligned && (first_only || result_rank > 2);
  if (const auto* concat = node.as<op::Concat>()) return concat->axis != 0;
  if (const auto* gather = node.as<op::Gather>()) {
    return gather->axis == 0 ? role(0) == Role::kShared : first_only;
  }
  if (!first_only) return false;

  const auto spares_axis_0 = [](const Ints& axes) { return std::ranges::count(axes, 0) == 0; };
  if (node.is<op::Conv, op::ConvTranspose, op::Pool>()) return true;
  if (node.is<op::TopK>()) return result_rank > 1;
  if (node.is<op::Pad>()) {
    return known_element(graph, node.inputs[1], 0) == 0 && known_element(graph, node.inputs[2], 0) == 0;
  }
  if (const auto* slice = node.as<op::Slice>()) {
    const std::size_t at = std::ranges::find(slice->axes, 0) - slice->axes.begin();
    return at == slice->axes.size() || (known_element(graph, node.inputs[3], at) == 1 &&
                                        graph.shape(node.output())[0] == graph.shape(node.inputs[0])[0]);
  }
  if (const auto* transpose = node.as<op::Transpose>()) return transpose->permutation[0] == 0;
  if (const auto* resize = node.as<op::Resize>()) return spares_axis_0(resize->axes);
  if (const auto* reduce = node.as<op::Reduce>()) return spares_axis_0(reduce->axes);
  if (const auto* softmax = node.as<op::Softmax>()) return softmax->axis != 0;
  if (const auto* cumulate = node.as<op::Cumulate>()) return cumulate->axis != 0;
  return false;
}

class Proof {
 public:
  Proof(const Graph& graph, const InputShapes& whole, const InputShapes& chunk)
      : whole_(with_shapes(graph, whole)), chunk_(with_shapes(graph, chunk)), roles_(graph.value_count()) {
    for (std::size_t i = 0; i < whole.size(); ++i) {
      if (whole[i] == chunk[i]) continue;
      roles_[graph.inputs()[i].value] = Role::kSamples;
      whole_batch_ = whole[i][0];
      chunk_batch_ = chunk[i][0];
    }
  }

  bool holds(const std::vector<Port>& outputs) {
    return std::ranges::all_of(whole_.nodes(), [&](const Node& node) { return follow(node); }) &&
           std::ranges::all_of(outputs, [&](const Port& port) { return roles_[port.value] == Role::kSamples; });
  }

 private:
  bool follow(const Node& node) {
    if (node.inputs.empty()) return true;
    Role role = Role::kShared;
    for (const ValueId input : node.inputs) role = std::max(role, roles_[input]);
    if (node.is<op::ShapeOf>()) role = std::min(role, Role::kSize);
    if (role == Role::kSamples && !keeps_rows_apart(whole_, node, roles_)) return false;
    for (const ValueId output : node.outputs) {
      if (role == Role::kSamples && !grows_with_the_batch(output)) return false;
      roles_[output] = role == Role::kSize && same_in_both(output) ? Role::kShared : role;
    }
    return true;
  }

  bool grows_with_the_batch(ValueId value) const {
    Shape shape = chunk_.shape(value);
    if (shape.empty() || !is_static(shape) || shape[0] % chunk_batch_ != 0) return false;
    shape[0] = shape[0] / chunk_batch_ * whole_batch_;
    return shape == whole_.shape(value);
  }

  // Such as the height, sliced out of a shape.
  bool same_in_both(ValueId value) const {
    const std::optional<PartialInts>& ints = whole_.partial_ints(value);
    return ints && std::ranges::all_of(*ints, [](auto element) { return element.has_value(); }) &&
           ints == chunk_.partial_ints(value);
  }

  Graph whole_;
  Graph chunk_;
  std::vector<Role> roles_;
  std::int64_t whole_batch_ = 1;
  std::int64_t chunk_batch_ = 1;
};

}  // namespace

bool is_batched(const PortInfo& input) { return input.type.rank() > 0 && input.type.shape[0] == kUnknown; }

std::int64_t batch_size(const std::vector<PortInfo>& inputs, const InputShapes& shapes) {
  std::optional<std::int64_t> batch;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!is_batched(inputs[i])) continue;
    if (batch && batch != shapes[i][0]) return 0;
    batch = shapes[i][0];
  }
  return batch.value_or(0);
}

InputShapes with_batch(const std::vector<PortInfo>& inputs, InputShapes shapes, std::int64_t batch) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_batched(inputs[i])) shapes[i][0] = batch;
  }
  return shapes;
}

bool samples_are_independent(const Graph& graph, const InputShapes& whole, const InputShapes& chunk) {
  try {
    return Proof(graph, whole, chunk).holds(graph.outputs());
  } catch (const Error&) {
    return false;  // The model cannot take one of the two. If it is the whole, planning for that will say so.
  }
}

}  // namespace kiln
