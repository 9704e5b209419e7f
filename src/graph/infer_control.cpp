// The type rules of conditions and loops.
#include <algorithm>

#include "graph/infer_operands.h"

namespace kiln::inference {
namespace {

void require_fit(const TensorType& given, const TensorType& expected, std::string_view what) {
  if (!may_equal(given, expected)) {
    throw Error(fmt::format("{} is {}, but must be {}", what, to_string(given), to_string(expected)));
  }
}

const TensorType& input_type(const Graph& graph, int i) { return graph.type(graph.inputs()[i].value); }
const TensorType& output_type(const Graph& graph, int i) { return graph.type(graph.outputs()[i].value); }

// The operands from `first_operand` on go to the inputs from `first_input` on.
void require_arguments(const Subgraph& graph, int first_input, const Operands& in, int first_operand) {
  require(graph != nullptr, "the subgraph is missing");
  const int count = in.size() - first_operand;
  require(std::ssize(graph->inputs()) == first_input + count, "the subgraph takes {} inputs, but is given {}",
          graph->inputs().size(), first_input + count);
  for (int i = 0; i < count; ++i) {
    require_fit(in[first_operand + i], input_type(*graph, first_input + i), "an argument of the subgraph");
  }
}

// The type of a value that may be either.
TensorType either(TensorType a, const TensorType& b) {
  if (a.dtype != b.dtype || a.rank() != b.rank()) {
    throw Error(
        fmt::format("a result may be {} or {}, but must have one element type and rank", to_string(a), to_string(b)));
  }
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] != b.shape[axis]) a.shape[axis] = kUnknown;
  }
  return a;
}

}  // namespace

Types types(const op::If& op, const Operands& in) {
  require(in.size() >= 1, "the condition is missing");
  in.scalar(0, DType::kBool, "the condition");
  require_arguments(op.then_branch, 0, in, 1);
  require_arguments(op.else_branch, 0, in, 1);
  const auto count = std::ssize(op.then_branch->outputs());
  require(count >= 1 && std::ssize(op.else_branch->outputs()) == count,
          "the branches must have the same number of results, and at least one");
  Types results;
  for (int i = 0; i < count; ++i)
    results.push_back(either(output_type(*op.then_branch, i), output_type(*op.else_branch, i)));
  return results;
}

Types types(const op::Loop& op, const Operands& in) {
  require(op.carried >= 0 && op.carried <= in.size() - 2, "expected a limit, a condition and {} carried values",
          op.carried);
  const auto limit = in.scalar(0, DType::kInt64, "the limit");
  const auto enters = in.scalar(1, DType::kBool, "the condition");
  require_arguments(op.body, 1, in, 2);
  const Graph& body = *op.body;
  const auto outputs = std::ssize(body.outputs());
  require(outputs > std::max(op.carried, 1),
          "the body must give a condition, each carried value, and at least one result");
  require_fit(input_type(body, 0), {DType::kInt64, {}}, "the iteration number");
  require_fit(output_type(body, 0), {DType::kBool, {}}, "the body's condition");

  Types results;
  for (int i = 0; i < op.carried; ++i) {
    require_fit(output_type(body, 1 + i), input_type(body, 1 + i), "a carried value after an iteration");
    results.push_back(either(in[2 + i], output_type(body, 1 + i)));
  }
  const bool runs_to_limit = enters == 1 && body.partial_ints(body.outputs()[0].value)->front() == 1;
  const std::int64_t trips =
      runs_to_limit && limit && *limit <= kMaxExtent ? std::max<std::int64_t>(*limit, 0) : kUnknown;
  for (int i = 1 + op.carried; i < outputs; ++i) {
    TensorType& stacked = results.emplace_back(output_type(body, i));
    stacked.shape.insert(stacked.shape.begin(), trips);
  }
  return results;
}

}  // namespace kiln::inference
