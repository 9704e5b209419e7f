#include "import/onnx/call.h"
#include "import/onnx/operators/convolution.h"

namespace kiln::onnx {
namespace {

// A scale or zero point, for the whole of x, for each index along `axis`, or for each block along it.
Value spread_over(Value parameter, Value x, std::int64_t axis, std::int64_t block_size = 0) {
  if (element_count(parameter.shape()) == 1) return as_scalar(parameter);
  if (block_size > 0) return gather(parameter, count_to(size_of(x, axis)) / block_size, axis);
  return parameter.rank() == 1 ? along_axis(parameter, axis, x.rank()) : parameter;
}

Value parameter(const Call& in, Value value) {
  return spread_over(value, in.input(0), in.integer("axis", 1), in.integer("block_size", 0));
}

DType output_type(const Call& in, DType otherwise) {
  const std::int64_t code = in.integer("output_dtype", 0);
  return code == 0 ? otherwise : dtype_from(code);
}

Results quantize_linear(const Call& in) {
  const Value scale = parameter(in, in.input(1));
  const Value zero_point =
      in.has_input(2) ? parameter(in, in.input(2)) : scalar_constant(in.graph(), output_type(in, DType::kUInt8), 0);
  const DType precision = in.integer("precision", 0) == 0 ? scale.dtype() : dtype_from(in.integer("precision"));
  return apply(op::Quantize{}, {cast(in.input(0), precision), cast(scale, precision), zero_point});
}

Results dequantize_linear(const Call& in) {
  const Value x = in.input(0);
  const Value scale = parameter(in, in.input(1));
  const Value zero_point = in.has_input(2) ? parameter(in, in.input(2)) : scalar_like(x, 0);
  return apply(op::Dequantize{}, {x, cast(scale, output_type(in, scale.dtype())), zero_point});
}

Results dynamic_quantize_linear(const Call& in) {
  const Value x = in.input(0);
  const Ints all = axis_range(0, x.rank());
  const Value low = minimum(reduce(op::Reduce::Kind::kMin, x, all, false), 0);
  const Value high = maximum(reduce(op::Reduce::Kind::kMax, x, all, false), 0);
  const Value scale = select(equal(low, high), 1, (high - low) / 255);
  const Value zero_point = apply(op::Quantize{}, {-low, scale, scalar_constant(in.graph(), DType::kUInt8, 0)});
  return std::vector{apply(op::Quantize{}, {x, scale, zero_point}), scale, zero_point};
}

// Input `index` as int32, less its zero point, which may vary along `axis`.
Value centred(const Call& in, int index, int zero_point, std::int64_t axis) {
  const Value x = cast(in.input(index), DType::kInt32);
  return in.has_input(zero_point) ? x - spread_over(cast(in.input(zero_point), DType::kInt32), x, axis) : x;
}

// The QLinear operators take (a, scale, zero point, b, scale, zero point, result's scale, result's zero point).
Value requantise(const Call& in, Value sums, std::int64_t a_axis, std::int64_t b_axis) {
  const auto scale = [&](int index, std::int64_t axis) {
    return spread_over(cast(in.input(index), DType::kFloat32), sums, axis);
  };
  const Value real = cast(sums, DType::kFloat32) * (scale(1, a_axis) * scale(4, b_axis));
  return apply(op::Quantize{}, {real, scale(6, a_axis), spread_over(in.input(7), sums, a_axis)});
}

}  // namespace

Operators quantisation_operators() {
  return {
      {"ConvInteger", [](const Call& in) { return convolve(in, centred(in, 0, 2, 1), centred(in, 1, 3, 0), {}); }},
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"MatMulInteger", [](const Call& in) { return matmul(centred(in, 0, 2, -2), centred(in, 1, 3, -1)); }},
      {"QLinearConv",
       [](const Call& in) {
         return requantise(in, convolve(in, centred(in, 0, 2, 1), centred(in, 3, 5, 0), in.optional_input(8)), 1, 1);
       }},
      {"QLinearMatMul",
       [](const Call& in) { return requantise(in, matmul(centred(in, 0, 2, -2), centred(in, 3, 5, -1)), -2, -1); }},
      {"QuantizeLinear", quantize_linear},
  };
}

}  // namespace kiln::onnx
