#include "graph/builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "graph/infer.h"

namespace kiln {
namespace {

Ints normalise_axes(const Ints& axes, int rank) {
  Ints result;
  for (const std::int64_t axis : axes) result.push_back(normalise_axis(axis, rank));
  return result;
}

Ints sorted_axes(const Ints& axes, int rank) {
  Ints result = normalise_axes(axes, rank);
  std::ranges::sort(result);
  if (const auto twice = std::ranges::adjacent_find(result); twice != result.end()) {
    throw Error(fmt::format("axis {} is given twice", *twice));
  }
  return result;
}

Ints all_axes(int rank) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

constexpr std::int64_t kNewAxis = -1;

// Reshapes x so that axis i of the result is its axis sources[i], or has size 1 for kNewAxis.
Value regroup(Value x, const Ints& sources) {
  Shape shape;
  for (const std::int64_t source : sources) shape.push_back(source == kNewAxis ? 1 : x.shape()[source]);
  // A lone free size can be left for Reshape to work out, unless a dropped axis is free too: that must be checked.
  const auto free = std::ranges::count(shape, kUnknown);
  const bool lone = free == 1 && std::ranges::count(x.shape(), kUnknown) == 1 && std::ranges::count(shape, 0) == 0;
  if (free == 0 || lone) return reshape(x, shape);
  Ints picks = sources;
  std::ranges::replace(picks, kNewAxis, x.rank());
  return reshape(x, gather(concat({shape_of(x), ints(*x.graph, {1})}, 0), ints(*x.graph, picks), 0));
}

template <class Convolution>
Value convolve(Value x, Value weights, std::optional<Value> bias, Window window, std::int64_t groups) {
  if (weights.rank() >= 2) window.size.assign(weights.shape().begin() + 1, weights.shape().end() - 1);
  if (!bias) {
    // Weights that hold no data may claim any number of filters, so only a real tensor's are allocated for.
    const bool stored = weights.constant() && weights.constant()->size() > 0;
    bias = stored ? constant(*x.graph, filled({x.dtype(), {weights.dim(0)}}, 0))
                  : broadcast(scalar_constant(*x.graph, x.dtype(), 0), dims_of(weights, {0}));
  }
  return apply(Convolution{std::move(window), groups}, {x, weights, *bias});
}

}  // namespace

int normalise_axis(std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) throw Error(fmt::format("axis {} is out of range for rank {}", axis, rank));
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::int64_t Value::dim(std::int64_t axis) const { return shape()[normalise_axis(axis, rank())]; }

Value input(Graph& graph, std::string name, TensorType type) {
  return {&graph, graph.add_input(std::move(name), std::move(type))};
}

void output(std::string name, Value value) { value.graph->add_output(std::move(name), value.id); }

Value constant(Graph& graph, Tensor tensor) {
  return {&graph, graph.add(op::Constant{std::move(tensor)}, {}).output()};
}

Value scalar_constant(Graph& graph, DType dtype, double value) { return constant(graph, filled({dtype, {}}, value)); }

Value ints(Graph& graph, const Ints& values) { return constant(graph, tensor_of(values)); }

std::vector<Value> apply_all(Op op, const std::vector<Value>& operands) {
  if (operands.empty()) throw Error(fmt::format("{} needs an operand", name_of(op)));
  Graph* graph = operands.front().graph;
  std::vector<ValueId> inputs;
  inputs.reserve(operands.size());
  for (const Value& operand : operands) {
    ensure(graph != nullptr && operand.graph == graph, "the operands are not in one graph");
    inputs.push_back(operand.id);
  }
  std::vector<Value> results;
  for (const ValueId id : graph->add(std::move(op), std::move(inputs)).outputs) results.push_back({graph, id});
  return results;
}

Value Apply::operator()(Op op, const std::vector<Value>& operands) const {
  return apply_all(std::move(op), operands).front();
}

Value Apply::operator()(Fn fn, const std::vector<Operand>& operands) const {
  // The last value gives numbers their type. Select's condition does not: between two numbers, it picks float32.
  const auto last = std::find_if(operands.rbegin(), operands.rend(), [](const Operand& x) { return x.value; });
  ensure(last != operands.rend(), "an elementwise function needs a value among its operands");
  const bool is_condition = fn == Fn::kSelect && &*last == operands.data();
  const DType dtype = is_condition ? DType::kFloat32 : last->value->dtype();
  std::vector<Value> values;
  values.reserve(operands.size());
  for (const Operand& x : operands) {
    values.push_back(x.value ? *x.value : scalar_constant(*last->value->graph, dtype, x.number));
  }
  return apply(op::Elementwise{fn}, values);
}

Value operator-(Value x) { return apply(Fn::kNeg, {x}); }
Value operator+(const Operand& a, const Operand& b) { return apply(Fn::kAdd, {a, b}); }
Value operator-(const Operand& a, const Operand& b) { return apply(Fn::kSub, {a, b}); }
Value operator*(const Operand& a, const Operand& b) { return apply(Fn::kMul, {a, b}); }
Value operator/(const Operand& a, const Operand& b) { return apply(Fn::kDiv, {a, b}); }
Value operator<(const Operand& a, const Operand& b) { return apply(Fn::kLess, {a, b}); }
Value operator>(const Operand& a, const Operand& b) { return b < a; }
Value operator<=(const Operand& a, const Operand& b) { return apply(Fn::kLessEqual, {a, b}); }
Value operator>=(const Operand& a, const Operand& b) { return b <= a; }

Value select(Value condition, const Operand& yes, const Operand& no) {
  return apply(Fn::kSelect, {condition, yes, no});
}

Value clamp(Value x, const Operand& low, const Operand& high) {
  return apply(Fn::kMin, {apply(Fn::kMax, {x, low}), high});
}

Value cast(Value x, DType to) { return x.dtype() == to ? x : apply(op::Cast{to}, {x}); }

Value shape_of(Value x) { return is_static(x.shape()) ? ints(*x.graph, x.shape()) : apply(op::ShapeOf{}, {x}); }

Value dims_of(Value x, const Ints& axes) {
  Ints sizes;
  for (const std::int64_t axis : axes) sizes.push_back(x.dim(axis));
  if (is_static(sizes)) return ints(*x.graph, sizes);
  return gather(shape_of(x), ints(*x.graph, normalise_axes(axes, x.rank())), 0);
}

Value reshape(Value x, Value shape) { return apply(op::Reshape{}, {x, cast(shape, DType::kInt64)}); }

Value reshape(Value x, const Shape& shape) { return reshape(x, ints(*x.graph, shape)); }

Value squeeze(Value x, const Ints& axes) {
  if (axes.empty()) return x;
  Ints kept = all_axes(x.rank());
  for (const std::int64_t axis : sorted_axes(axes, x.rank())) {
    if (x.dim(axis) != 1 && x.dim(axis) != kUnknown) {
      throw Error(fmt::format("axis {} of {} cannot be removed: its size is not 1", axis, to_string(x.type())));
    }
    std::erase(kept, axis);
  }
  return regroup(x, kept);
}

Value unsqueeze(Value x, const Ints& axes) {
  if (axes.empty()) return x;
  if (std::ssize(axes) > kMaxRank) throw Error(fmt::format("the rank must be at most {}", kMaxRank));
  Ints sources = all_axes(x.rank());
  for (const std::int64_t axis : sorted_axes(axes, x.rank() + static_cast<int>(axes.size()))) {
    sources.insert(sources.begin() + axis, kNewAxis);
  }
  return regroup(x, sources);
}

Value broadcast(Value x, Value shape) { return apply(op::Broadcast{}, {x, cast(shape, DType::kInt64)}); }

Value transpose(Value x, const Ints& permutation) {
  return apply(op::Transpose{normalise_axes(permutation, x.rank())}, {x});
}

Value channels_last(Value x) {
  if (x.rank() < 3) return x;
  Ints order = all_axes(x.rank());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return transpose(x, order);
}

Value channels_first(Value x) {
  if (x.rank() < 3) return x;
  Ints order = all_axes(x.rank());
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return transpose(x, order);
}

Value slice(Value x, std::int64_t axis, std::int64_t start, std::int64_t end, std::int64_t step) {
  Graph& graph = *x.graph;
  return apply(op::Slice{{normalise_axis(axis, x.rank())}},
               {x, ints(graph, {start}), ints(graph, {end}), ints(graph, {step})});
}

Value concat(const std::vector<Value>& parts, std::int64_t axis) {
  return apply(op::Concat{parts.empty() ? 0 : normalise_axis(axis, parts.front().rank())}, parts);
}

Value pad(Value x, const Ints& before, const Ints& after, double fill, op::Pad::Mode mode) {
  Graph& graph = *x.graph;
  return apply(op::Pad{mode}, {x, ints(graph, before), ints(graph, after), scalar_constant(graph, x.dtype(), fill)});
}

Value gather(Value x, Value indices, std::int64_t axis) {
  return apply(op::Gather{normalise_axis(axis, x.rank())}, {x, indices});
}

Value conv(Value x, Value weights, std::optional<Value> bias, Window window, std::int64_t groups) {
  return convolve<op::Conv>(x, weights, bias, std::move(window), groups);
}

Value conv_transpose(Value x, Value weights, std::optional<Value> bias, Window window, std::int64_t groups) {
  return convolve<op::ConvTranspose>(x, weights, bias, std::move(window), groups);
}

Value matmul(Value a, Value b) {
  const bool row = a.rank() == 1;
  const bool column = b.rank() == 1;
  const Value product = apply(op::MatMul{}, {row ? unsqueeze(a, {0}) : a, column ? unsqueeze(b, {1}) : b});
  Ints added;
  if (row) added.push_back(-2);
  if (column) added.push_back(-1);
  return squeeze(product, added);
}

Value reduce(op::Reduce::Kind kind, Value x, const Ints& axes, bool keep_axes) {
  const Value reduced = apply(op::Reduce{kind, sorted_axes(axes, x.rank())}, {x});
  return keep_axes ? reduced : squeeze(reduced, axes);
}

Value softmax(Value x, std::int64_t axis, bool logarithm) {
  return apply(op::Softmax{normalise_axis(axis, x.rank()), logarithm}, {x});
}

std::vector<Value> inline_graph(Graph& graph, const Graph& body, const std::vector<Value>& arguments) {
  if (arguments.size() != body.inputs().size()) {
    throw Error(fmt::format("the subgraph takes {} inputs, but is given {}", body.inputs().size(), arguments.size()));
  }
  std::vector<ValueId> copies(body.value_count());
  for (std::size_t i = 0; i < arguments.size(); ++i) copies[body.inputs()[i].value] = arguments[i].id;

  const Origin caller = graph.origin();
  const std::optional<Precision> precision = graph.precision();
  for (const Node& node : body.nodes()) {
    if (node.is<op::Input>()) continue;
    graph.set_origin(node.origin.name.empty() ? caller : node.origin, node.precision ? node.precision : precision);
    std::vector<ValueId> inputs = node.inputs;
    for (ValueId& input : inputs) input = copies[input];
    const Node& copy = graph.add(node.op, std::move(inputs));
    for (std::size_t i = 0; i < node.outputs.size(); ++i) copies[node.outputs[i]] = copy.outputs[i];
  }
  graph.set_origin(caller, precision);

  std::vector<Value> results;
  results.reserve(body.outputs().size());
  for (const Port& port : body.outputs()) results.push_back({&graph, copies[port.value]});
  return results;
}

}  // namespace kiln
