#include "import/onnx/call.h"

namespace kiln::onnx {
namespace {

Value scaled(Value x, double factor) {
  if (factor == 1) return x;
  return is_float(x.dtype()) ? x * factor : cast(cast(x, DType::kFloat64) * factor, x.dtype());
}

Results gemm(const Call& in) {
  const Value a = in.flag("transA") ? swap_last_axes(in.input(0)) : in.input(0);
  const Value b = in.flag("transB") ? swap_last_axes(in.input(1)) : in.input(1);
  const Value product = scaled(matmul(a, b), in.real("alpha", 1));
  const double beta = in.real("beta", 1);
  return in.has_input(2) && beta != 0 ? product + scaled(in.input(2), beta) : product;
}

// Gaussian elimination with partial pivoting, written out column by column.
Results determinant(const Call& in) {
  constexpr std::int64_t kLargest = 256;
  Value matrix = widened(in.input(0));
  const std::int64_t size = matrix.dim(-1);
  require(size >= 1 && size <= kLargest && matrix.dim(-2) == size,
          "the matrices must be square, of fixed size 1 to 256");
  Value product = scalar_like(matrix, 1);
  for (std::int64_t step = 0; step < size; ++step) {
    const Value pivot_row = reduce(op::Reduce::Kind::kArgMax, apply(Fn::kAbs, {slice(matrix, -1, 0, 1)}), {-2}, true);
    const Value row = iota(shape_of(matrix), -2);
    matrix = gather_elements(matrix, select(equal(row, 0), pivot_row, select(equal(row, pivot_row), 0, row)), -2);
    const Value top = slice(matrix, -2, 0, 1);
    const Value pivot = slice(top, -1, 0, 1);
    product = product * select(equal(pivot_row, 0), pivot, -pivot);
    const Value rest = slice(matrix, -2, 1, kToEnd);
    matrix = slice(rest - slice(rest, -1, 0, 1) / select(equal(pivot, 0), 1, pivot) * top, -1, 1, kToEnd);
  }
  return cast(squeeze(product, {-2, -1}), in.input(0).dtype());
}

}  // namespace

Operators linear_algebra_operators() {
  return {
      {"Det", determinant, "Matrices of a fixed size, up to 256."},
      {"Einsum", [](const Call& in) { return einsum(in.text("equation"), in.inputs()); }},
      {"Gemm", gemm},
      {"MatMul", [](const Call& in) { return matmul(in.input(0), in.input(1)); }},
  };
}

}  // namespace kiln::onnx
