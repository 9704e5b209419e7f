#include "tests/support/sample.h"

#include <cmath>
#include <numeric>
#include <string>

namespace kiln::test {
namespace {

Window window_of(const Filter& filter, int rank, bool transposed) {
  const auto per_axis = [&](const Ints& list) { return list.size() == 1 ? Ints(rank, list[0]) : list; };
  Window window = Window::unit(per_axis(filter.size));
  window.strides = per_axis(filter.strides);
  window.dilations = per_axis(filter.dilations);
  if (!filter.before.empty()) {
    window.before = per_axis(filter.before);
    window.after = per_axis(filter.after.empty() ? filter.before : filter.after);
  } else if (transposed) {
    for (int axis = 0; axis < rank; ++axis) {
      const std::int64_t total = window.span(axis) - window.strides[axis];
      window.before[axis] = total > 0 ? total / 2 : 0;
      window.after[axis] = total - window.before[axis];
    }
  } else {
    window.padding = Window::Padding::kSameUpper;
  }
  return window;
}

// The bound of uniform weights that keep the mean square of a sum of `terms` products.
double weight_bound(DType dtype, double terms) { return is_float(dtype) ? std::sqrt(3 / std::fmax(terms, 1)) : 3; }

}  // namespace

Value Sketch::input(Tensor tensor) {
  const Value value = kiln::input(graph(), "x" + std::to_string(sample_.inputs.size()), tensor.type());
  sample_.inputs.push_back(std::move(tensor));
  return value;
}

Value Sketch::input(const Shape& shape, DType dtype) { return input(random.tensor({dtype, shape})); }

Value Sketch::exact_input(const Shape& shape, DType dtype, double low, double high) {
  std::vector<double> values = to_doubles(random.tensor({dtype, shape}, low, high));
  for (double& value : values) value = std::round(value * 16) / 16;
  return input(tensor_of({dtype, shape}, values));
}

Value Sketch::weights(const Shape& shape, double low, double high, DType dtype) {
  return constant(graph(), random.tensor({dtype, shape}, low, high));
}

void Sketch::output(Value value) { kiln::output("y" + std::to_string(graph().outputs().size()), value); }

Value Sketch::filtered(Value x, const Filter& filter, bool transposed) {
  const Window window = window_of(filter, x.rank() - 2, transposed);
  const std::int64_t channels = x.dim(-1);
  const std::int64_t groups = filter.groups == kDepthwise ? channels : filter.groups;
  Shape shape = window.size;
  shape.push_back(channels / groups);
  const std::int64_t terms = element_count(shape) / (transposed ? element_count(window.strides) : 1);
  shape.insert(shape.begin(), filter.filters == 0 ? channels : filter.filters);

  const auto parameter = [&](const Shape& of, double bound) {
    Tensor tensor = random.tensor({x.dtype(), of}, -bound, bound);
    return filter.variable ? input(std::move(tensor)) : constant(graph(), std::move(tensor));
  };
  const Value kernel = parameter(shape, weight_bound(x.dtype(), static_cast<double>(terms)));
  const Value bias = parameter({shape[0]}, weight_bound(x.dtype(), 12));
  graph().set_origin({"conv" + std::to_string(graph().node_count()), transposed ? "ConvTranspose" : "Conv"});
  return (transposed ? kiln::conv_transpose : kiln::conv)(x, kernel, bias, window, groups);
}

Value Sketch::conv(Value x, const Filter& filter) { return filtered(x, filter, false); }

Value Sketch::conv_transpose(Value x, const Filter& filter) { return filtered(x, filter, true); }

Value Sketch::dense(Value x, std::int64_t units) {
  const double bound = weight_bound(x.dtype(), static_cast<double>(x.dim(-1)));
  const Value product = matmul(x, weights({x.dim(-1), units}, -bound, bound, x.dtype()));
  return product + weights({units}, -0.5, 0.5, x.dtype());
}

Value pool(op::Pool::Kind kind, Value x, const Filter& filter, bool ceil_mode) {
  return apply(op::Pool{kind, window_of(filter, x.rank() - 2, false), ceil_mode}, {x});
}

Value resize(Value x, const Ints& sizes, op::Resize how, std::vector<double> scales) {
  if (how.axes.empty()) {
    how.axes.resize(sizes.size());
    std::iota(how.axes.begin(), how.axes.end(), 1);
  }
  scales.resize(sizes.size());
  const Value factors = constant(*x.graph, tensor_of({DType::kFloat32, {std::ssize(sizes)}}, scales));
  return apply(std::move(how), {x, ints(*x.graph, sizes), factors});
}

Subgraph subgraph(const std::vector<TensorType>& types,
                  const std::function<std::vector<Value>(std::vector<Value>)>& draw) {
  const auto graph = std::make_shared<Graph>();
  std::vector<Value> inputs;
  inputs.reserve(types.size());
  for (const TensorType& type : types) inputs.push_back(input(*graph, "", type));
  for (const Value& result : draw(inputs)) output("", result);
  return graph;
}

}  // namespace kiln::test
