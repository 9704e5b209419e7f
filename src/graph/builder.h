// Writes graphs as expressions. Everything here works on free dimensions, and takes negative axes.
#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace kiln {

// A value together with the graph that it is in.
struct Value {
  Graph* graph = nullptr;
  ValueId id = 0;

  const TensorType& type() const { return graph->type(id); }
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return type().rank(); }
  std::int64_t dim(std::int64_t axis) const;  // May be kUnknown.
  const Tensor* constant() const { return graph->constant(id); }
};

// An operand of an elementwise function: a value, or a number that takes the type of the values beside it.
struct Operand {
  Operand(Value value) : value(value) {}                                       // NOLINT(google-explicit-constructor)
  Operand(double number) : number(number) {}                                   // NOLINT(google-explicit-constructor)
  Operand(std::integral auto number) : number(static_cast<double>(number)) {}  // NOLINT(google-explicit-constructor)

  std::optional<Value> value;
  double number = 0;
};

int normalise_axis(std::int64_t axis, int rank);  // Throws Error if it is out of range.

Value input(Graph& graph, std::string name, TensorType type);
void output(std::string name, Value value);
Value constant(Graph& graph, Tensor tensor);
Value scalar_constant(Graph& graph, DType dtype, double value);
Value ints(Graph& graph, const Ints& values);  // int64[n]

std::vector<Value> apply_all(Op op, const std::vector<Value>& operands);

// An object, because a function of this name would lose to std::apply whenever the operands are a named vector.
struct Apply {
  Value operator()(Op op, const std::vector<Value>& operands) const;  // The first result.
  Value operator()(Fn fn, const std::vector<Operand>& operands) const;
};
inline constexpr Apply apply;

Value operator-(Value x);
Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
Value operator/(const Operand& a, const Operand& b);
Value operator<(const Operand& a, const Operand& b);
Value operator>(const Operand& a, const Operand& b);
Value operator<=(const Operand& a, const Operand& b);
Value operator>=(const Operand& a, const Operand& b);
Value select(Value condition, const Operand& yes, const Operand& no);
Value clamp(Value x, const Operand& low, const Operand& high);  // min(max(x, low), high)
Value cast(Value x, DType to);                                  // x itself if it has that type.

Value shape_of(Value x);
Value dims_of(Value x, const Ints& axes);  // int64[axes]; a constant if those sizes are known.
Value reshape(Value x, Value shape);
Value reshape(Value x, const Shape& shape);
Value squeeze(Value x, const Ints& axes);
Value unsqueeze(Value x, const Ints& axes);  // The axes are positions in the result.
Value broadcast(Value x, Value shape);
Value transpose(Value x, const Ints& permutation);
Value channels_last(Value x);   // [N, C, spatial...] to [N, spatial..., C]
Value channels_first(Value x);  // The reverse.
Value slice(Value x, std::int64_t axis, std::int64_t start, std::int64_t end, std::int64_t step = 1);
Value concat(const std::vector<Value>& parts, std::int64_t axis);
Value pad(Value x, const Ints& before, const Ints& after, double fill = 0,
          op::Pad::Mode mode = op::Pad::Mode::kConstant);
Value gather(Value x, Value indices, std::int64_t axis);

// Without a bias, these supply zeros. They take `window.size` from the weights.
Value conv(Value x, Value weights, std::optional<Value> bias, Window window, std::int64_t groups = 1);
Value conv_transpose(Value x, Value weights, std::optional<Value> bias, Window window, std::int64_t groups = 1);
Value matmul(Value a, Value b);  // As NumPy's, vectors included.
Value reduce(op::Reduce::Kind kind, Value x, const Ints& axes, bool keep_axes);
Value softmax(Value x, std::int64_t axis, bool logarithm = false);

// Copies the nodes of `body` into `graph`, reading `arguments` for its inputs. Returns its outputs.
std::vector<Value> inline_graph(Graph& graph, const Graph& body, const std::vector<Value>& arguments);

}  // namespace kiln
