#include "reference/evaluate.h"

#include <fmt/format.h>

#include <algorithm>

#include "graph/geometry.h"
#include "graph/infer.h"
#include "reference/routine.h"
#include "support/parallel.h"

namespace kiln {
namespace {

// Below this cost, starting a thread is not worth it.
constexpr std::int64_t kCostPerShare = std::int64_t{1} << 24;

std::vector<Tensor> run_routine(const Op& op, std::span<const Tensor> operands, const std::vector<TensorType>& types) {
  std::vector<Tensor> results(types.begin(), types.end());
  std::vector<const void*> from(operands.size());
  std::vector<void*> to(results.size());
  std::ranges::transform(operands, from.begin(), [](const Tensor& operand) { return operand.data(); });
  std::ranges::transform(results, to.begin(), [](Tensor& result) { return result.data(); });

  const reference::Routine routine = reference::prepare(op, {operands, types});
  const std::int64_t share = ceil_div(kCostPerShare, std::max<std::int64_t>(routine.cost, 1));
  const auto run_share = [&](std::size_t index) {
    Tensor scratch({DType::kUInt8, {static_cast<std::int64_t>(routine.scratch_bytes)}});
    const std::int64_t begin = static_cast<std::int64_t>(index) * share;
    routine.run({from.data(), to.data(), scratch.data()}, begin, std::min(begin + share, routine.tasks));
  };
  parallel_for(ceil_div(routine.tasks, share), routine.tasks > share ? 0 : 1, run_share);
  return results;
}

Tensor non_zero(const Tensor& x) {
  const Tensor mask = converted(x, DType::kBool);
  const std::span<const bool> flags = mask.elements<bool>();
  const Ints strides = dense_strides(x.shape());
  Tensor result({DType::kInt64, {std::ranges::count(flags, true), x.type().rank()}});
  auto out = result.elements<std::int64_t>().begin();
  for (std::int64_t i = 0; i < std::ssize(flags); ++i) {
    if (!flags[i]) continue;
    for (std::size_t axis = 0; axis < strides.size(); ++axis) *out++ = i / strides[axis] % x.shape()[axis];
  }
  return result;
}

bool is_true(const Tensor& condition) { return condition.elements<bool>().front(); }

// `declared` gives the type when there are no rows.
Tensor stacked(std::vector<Tensor> rows, TensorType declared) {
  if (rows.empty()) {
    std::ranges::replace(declared.shape, kUnknown, 0);
    declared.shape.insert(declared.shape.begin(), 0);
    return Tensor(declared);
  }
  for (Tensor& row : rows) {
    Shape shape = row.shape();
    shape.insert(shape.begin(), 1);
    row = row.reshaped(shape);
  }
  return evaluate(op::Concat{0}, rows).front();
}

std::vector<Tensor> run_loop(const op::Loop& loop, std::span<const Tensor> operands) {
  const Graph& body = *loop.body;
  const std::size_t first_row = 1 + loop.carried;
  const std::int64_t limit = to_ints(operands[0]).front();
  std::vector<Tensor> arguments(operands.begin() + 1, operands.end());
  std::vector<std::vector<Tensor>> rows(body.outputs().size() - first_row);
  bool going = is_true(operands[1]);
  for (std::int64_t iteration = 0; going && iteration < limit; ++iteration) {
    arguments[0] = tensor_of(Ints{iteration}).reshaped({});
    const std::vector<Tensor> outputs = evaluate(body, arguments);
    going = is_true(outputs[0]);
    std::copy_n(outputs.begin() + 1, loop.carried, arguments.begin() + 1);
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i].push_back(outputs[first_row + i]);
  }
  std::vector<Tensor> results(arguments.begin() + 1, arguments.begin() + 1 + loop.carried);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    results.push_back(stacked(std::move(rows[i]), body.type(body.outputs()[first_row + i].value)));
  }
  return results;
}

void check_input(const Port& port, const TensorType& declared, const TensorType& given) {
  if (declared.dtype == given.dtype && shape_fits(given.shape, declared.shape)) return;
  throw Error(fmt::format("input \"{}\" must be {}, not {}", port.name, to_string(declared), to_string(given)));
}

}  // namespace

std::vector<Tensor> evaluate(const Op& op, std::span<const Tensor> operands) {
  if (const auto* constant = std::get_if<op::Constant>(&op)) return {constant->value};
  const std::vector<TensorType> types = result_types(op, operands);
  if (std::holds_alternative<op::ShapeOf>(op)) return {tensor_of(operands[0].shape())};
  if (std::holds_alternative<op::Reshape>(op)) return {operands[0].reshaped(types[0].shape)};
  if (std::holds_alternative<op::NonZero>(op)) return {non_zero(operands[0])};
  if (const auto* loop = std::get_if<op::Loop>(&op)) return run_loop(*loop, operands);
  if (const auto* choice = std::get_if<op::If>(&op)) {
    return evaluate(is_true(operands[0]) ? *choice->then_branch : *choice->else_branch, operands.subspan(1));
  }
  return run_routine(op, operands, types);
}

std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs) {
  if (inputs.size() != graph.inputs().size()) {
    throw Error(fmt::format("the graph takes {} inputs, not {}", graph.inputs().size(), inputs.size()));
  }
  std::vector<Tensor> values(graph.value_count());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = graph.inputs()[i];
    check_input(port, graph.type(port.value), inputs[i].type());
    values[port.value] = inputs[i];
  }

  // Each value is freed after its last use.
  std::vector<int> uses(graph.value_count());
  for (const Node& node : graph.nodes()) {
    for (const ValueId input : node.inputs) ++uses[input];
  }
  for (const Port& port : graph.outputs()) ++uses[port.value];
  const auto take = [&](ValueId value) { return --uses[value] == 0 ? std::move(values[value]) : values[value]; };

  for (const Node& node : graph.nodes()) {
    if (node.is<op::Input>()) continue;
    std::vector<Tensor> operands(node.inputs.size());
    std::ranges::transform(node.inputs, operands.begin(), take);
    try {
      std::vector<Tensor> results = evaluate(node.op, operands);
      for (std::size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = std::move(results[i]);
    } catch (const Error& error) {
      throw Error(fmt::format("{}: {}", describe(node.origin), error.what()));
    }
  }
  std::vector<Tensor> outputs(graph.outputs().size());
  std::ranges::transform(graph.outputs(), outputs.begin(), take, &Port::value);
  return outputs;
}

}  // namespace kiln
