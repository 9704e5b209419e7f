#include "import/common/constants.h"

#include <algorithm>
#include <limits>
#include <set>
#include <unordered_map>

#include "graph/infer.h"
#include "import/common/limits.h"
#include "import/common/problems.h"
#include "reference/evaluate.h"

namespace kiln {
namespace {

// What the graph has found out by itself.
std::optional<Tensor> inferred(const Graph& graph, ValueId value) {
  if (const Tensor* tensor = graph.constant(value)) return *tensor;
  const std::optional<PartialInts>& partial = graph.partial_ints(value);
  if (!partial || !std::ranges::all_of(*partial, [](const auto& element) { return element.has_value(); })) return {};
  Ints elements;
  for (const auto& element : *partial) elements.push_back(*element);
  return converted(tensor_of(elements), graph.type(value).dtype).reshaped(graph.shape(value));
}

// Adds the node's elements, or a matrix product's multiplications, to `work`.
bool is_cheap(const Node& node, std::span<const Tensor> operands, std::int64_t most_elements, double& work) {
  for (const TensorType& type : result_types(node.op, operands)) {
    const std::int64_t count = element_count(type.shape);
    if (count > most_elements) return false;
    // NonZero gives at most a row for each element.
    work += static_cast<double>(count != kUnknown ? count : operands[0].size() * type.shape.back()) *
            (node.is<op::MatMul>() ? operands[0].shape().back() : 1);
  }
  return work <= kMaxFoldedTotal;
}

std::optional<Tensor> evaluate_within(Value value, std::size_t most_nodes, std::int64_t most_elements) {
  const Graph& graph = *value.graph;
  std::unordered_map<ValueId, Tensor> tensors;
  std::set<NodeId> needed;
  for (std::vector<ValueId> pending{value.id}; !pending.empty();) {
    const ValueId id = pending.back();
    pending.pop_back();
    if (std::optional<Tensor> tensor = inferred(graph, id)) {
      tensors.emplace(id, *std::move(tensor));
      continue;
    }
    const Node& node = graph.producer(id);
    if (node.is<op::Input, op::If, op::Loop, op::Conv, op::ConvTranspose, op::Pool, op::NonMaxSuppression>()) return {};
    if (needed.insert(graph.producer_id(id)).second)
      pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
    if (needed.size() > most_nodes) return {};
  }
  double work = 0;
  for (const NodeId id : needed) {
    const Node& node = graph.node(id);
    std::vector<Tensor> operands;
    operands.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) operands.push_back(tensors.at(input));
    if (!is_cheap(node, operands, most_elements, work)) return {};
    const std::vector<Tensor> results = evaluate(node.op, operands);
    for (std::size_t i = 0; i < results.size(); ++i) tensors[node.outputs[i]] = results[i];
  }
  return tensors.at(value.id);
}

Value range_end(Value x, bool highest) {
  Tensor tensor({x.dtype(), {}});
  dispatch(x.dtype(), [&]<class T>(std::type_identity<T>) {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    if constexpr (std::is_integral_v<T>) {
      tensor.elements<T>()[0] = highest ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min();
    } else {
      tensor.elements<T>()[0] = static_cast<T>(highest ? kInfinity : -kInfinity);
    }
  });
  return constant(*x.graph, tensor);
}

}  // namespace

// Both bound the nodes that they visit, which keeps importing linear in the size of the model.
std::optional<Tensor> known(Value value) { return evaluate_within(value, 512, kMaxFoldedElements); }

Value folded(Value value) {
  constexpr std::int64_t kSmall = 256;
  if (value.constant() != nullptr || value.rank() > 2 || element_count(value.shape()) > kSmall) return value;
  // A quantised weight keeps its scale in sight.
  if (value.graph->producer(value.id).is<op::Quantize, op::Dequantize>()) return value;
  const std::optional<Tensor> tensor = evaluate_within(value, 24, kSmall);
  return tensor ? constant(*value.graph, *tensor) : value;
}

Tensor fixed(Value value, std::string_view what) {
  if (std::optional<Tensor> tensor = known(value)) return *std::move(tensor);
  throw Unsupported(std::string(what) + " must be a constant", "", "export the model with a fixed value for it");
}

Ints fixed_ints(Value value, std::string_view what) { return to_ints(fixed(value, what)); }

double fixed_number(Value value, std::string_view what) {
  const Tensor tensor = fixed(value, what);
  require(tensor.size() == 1, std::string(what) + " must be one number");
  return to_doubles(tensor)[0];
}

Value scalar_like(Value x, double number) { return scalar_constant(*x.graph, x.dtype(), number); }

Value floats(Graph& graph, const Shape& shape, const std::vector<double>& numbers, DType dtype) {
  require(element_count(shape) == std::ssize(numbers), "a list of numbers has the wrong length");
  return constant(graph, tensor_of({dtype, shape}, numbers));
}

Value lowest_like(Value x) { return range_end(x, false); }
Value highest_like(Value x) { return range_end(x, true); }

}  // namespace kiln
