// Elementwise functions, reductions and matrix products.
#include <algorithm>

#include "graph/geometry.h"
#include "import/common/arithmetic.h"
#include "import/common/arrange.h"
#include "import/common/constants.h"
#include "import/common/problems.h"
#include "import/tensorflow/operators.h"

namespace kiln::tensorflow {
namespace {

using Kind = op::Reduce::Kind;

template <Fn kFn>
Results unary(Call& c) {
  return apply(kFn, {c.input(0)});
}

template <Fn kFn>
Results binary(Call& c) {
  return apply(kFn, {c.input(0), c.input(1)});
}

template <Fn kFn>
Results rounding(Call& c) {
  return is_float(c.input(0).dtype()) ? apply(kFn, {c.input(0)}) : c.input(0);
}

Value square(Value x) { return x * x; }

// 0 where `test` is, whatever `result` is there.
Value unless_zero(Value test, Value result) { return select(equal(test, 0), 0, result); }

// Python's == calls tensors whose shapes do not fit unequal. Where that shows only at run time, it is an error.
Value same(Call& c) {
  const bool fit = broadcast_shapes(c.input(0).shape(), c.input(1).shape()).has_value();
  if (!fit && !c.attributes.flag("incompatible_shape_error", true)) return scalar_constant(c.graph, DType::kBool, 0);
  return equal(c.input(0), c.input(1));
}

// TensorFlow's optimiser multiplies by the reciprocal of a constant divisor. The last bit matters where a size is
// worked out in floating point and then rounded down, as in tf.image.resize_with_pad.
Results divide(Call& c) {
  const Value x = c.input(0);
  const Value divisor = c.input(1);
  const bool may_be_size = x.dtype() == DType::kFloat32 && x.rank() <= 1 && x.constant() == nullptr;
  return may_be_size && divisor.constant() != nullptr ? x * folded(1 / divisor) : x / divisor;
}

Results cast_to(Call& c) {
  const Value x = c.input(0);
  const DType to = c.attributes.dtype("DstT");
  require(!c.attributes.flag("Truncate") || !is_float(to) || to >= x.dtype(), "a truncating cast is not supported");
  return cast(x, to);
}

// A vector of conditions picks whole rows.
Results select_rows(Call& c) {
  const Value condition = c.input(0);
  const Value yes = c.input(1);
  return select(condition.rank() == 1 ? along_axis(condition, 0, yes.rank()) : condition, yes, c.input(2));
}

Results reduce_with(Call& c, Value (*reduction)(Value, const Ints&, bool)) {
  const Value x = c.input(0);
  Ints axes = normalise_axes(fixed_ints(c.input(1), "the axes"), x.rank());
  std::ranges::sort(axes);
  axes.erase(std::ranges::unique(axes).begin(), axes.end());
  return reduction(x, axes, c.attributes.flag("keep_dims"));
}

template <Kind kKind>
Results reduction(Call& c) {
  return reduce_with(
      c, [](Value x, const Ints& axes, bool keep) { return axes.empty() ? x : reduce(kKind, x, axes, keep); });
}

Value euclidean_norm(Value x, const Ints& axes, bool keep_axes) {
  const Value wide = is_float(x.dtype()) ? widened(x) : cast(x, DType::kFloat64);
  return cast(apply(Fn::kSqrt, {sum(square(wide), axes, keep_axes)}), x.dtype());
}

template <Kind kKind>
Results position_of(Call& c) {
  return cast(reduce(kKind, c.input(0), {c.fixed_integer(1, "the axis")}, false),
              c.attributes.dtype("output_type", DType::kInt64));
}

template <bool kProduct>
Results cumulate(Call& c) {
  const Value x = c.input(0);
  const int axis = normalise_axis(c.fixed_integer(1, "the axis"), x.rank());
  return apply(op::Cumulate{axis, kProduct, c.attributes.flag("exclusive"), c.attributes.flag("reverse")}, {x});
}

Results matrix_product(Call& c) {
  const auto operand = [&](int i, const char* transposed, const char* adjoint) {
    const Value x = cast(c.input(i), c.attributes.dtype("Tout", c.input(i).dtype()));
    return c.attributes.flag(transposed) || c.attributes.flag(adjoint) ? swap_last_axes(x) : x;
  };
  return apply(op::MatMul{}, {operand(0, "transpose_a", "adj_x"), operand(1, "transpose_b", "adj_y")});
}

Results cross_product(Call& c) {
  const auto turned = [&](int i, const Ints& order) { return gather(c.input(i), ints(c.graph, order), -1); };
  return turned(0, {1, 2, 0}) * turned(1, {2, 0, 1}) - turned(0, {2, 0, 1}) * turned(1, {1, 2, 0});
}

// For each value, how many of the bounds in its row compare with it as `kFn`.
template <Fn kFn>
Results search_sorted(Call& c) {
  const Value passed = apply(kFn, {unsqueeze(c.input(0), {1}), unsqueeze(c.input(1), {2})});
  return sum(cast(passed, c.attributes.dtype("out_type", DType::kInt32)), {2}, false);
}

Results bucketize(Call& c) {
  const std::vector<double> bounds = c.attributes.reals("boundaries");
  const Value x = cast(unsqueeze(c.input(0), {-1}), DType::kFloat64);
  return sum(cast(floats(c.graph, {std::ssize(bounds)}, bounds, x.dtype()) <= x, DType::kInt32), {-1}, false);
}

constexpr Operator kOperators[] = {
    {"Abs", unary<Fn::kAbs>},
    {"Acos", unary<Fn::kAcos>},
    {"Acosh", unary<Fn::kAcosh>},
    {"Add AddV2", binary<Fn::kAdd>},
    {"AddN AccumulateNV2", [](Call& c) -> Results { return combine(Fn::kAdd, c.inputs()); }},
    {"All", [](Call& c) { return reduce_with(c, all_of); }},
    {"Any", [](Call& c) { return reduce_with(c, any_of); }},
    {"ApproximateEqual",
     [](Call& c) -> Results {
       return apply(Fn::kAbs, {c.input(0) - c.input(1)}) < c.attributes.real("tolerance", 1e-5);
     }},
    {"ArgMax", position_of<Kind::kArgMax>},
    {"ArgMin", position_of<Kind::kArgMin>},
    {"Asin", unary<Fn::kAsin>},
    {"Asinh", unary<Fn::kAsinh>},
    {"Atan", unary<Fn::kAtan>},
    {"Atan2", binary<Fn::kAtan2>},
    {"Atanh", unary<Fn::kAtanh>},
    {"BitwiseAnd LogicalAnd", binary<Fn::kBitAnd>},
    {"BitwiseOr LogicalOr", binary<Fn::kBitOr>},
    {"BitwiseXor", binary<Fn::kBitXor>},
    {"Bucketize", bucketize},
    {"Cast", cast_to},
    {"Ceil", rounding<Fn::kCeil>},
    {"ClipByValue", [](Call& c) -> Results { return maximum(minimum(c.input(0), c.input(2)), c.input(1)); }},
    {"Cos", unary<Fn::kCos>},
    {"Cosh", unary<Fn::kCosh>},
    {"Cross", cross_product},
    {"Cumprod", cumulate<true>},
    {"Cumsum", cumulate<false>},
    {"Div RealDiv", divide},
    {"DivNoNan", [](Call& c) -> Results { return unless_zero(c.input(1), c.input(0) / c.input(1)); }},
    {"Einsum", [](Call& c) -> Results { return einsum(c.attributes.text("equation"), c.inputs()); }},
    {"Equal", [](Call& c) -> Results { return same(c); }},
    {"Erf", unary<Fn::kErf>},
    {"Erfc", [](Call& c) -> Results { return 1 + apply(Fn::kErf, {-c.input(0)}); }},
    {"EuclideanNorm", [](Call& c) { return reduce_with(c, euclidean_norm); }},
    {"Exp", unary<Fn::kExp>},
    {"Expm1", unary<Fn::kExpm1>},
    {"Floor", rounding<Fn::kFloor>},
    {"FloorDiv", binary<Fn::kFloorDiv>},
    {"FloorMod", binary<Fn::kMod>},
    {"Greater", [](Call& c) -> Results { return c.input(0) > c.input(1); }},
    {"GreaterEqual", [](Call& c) -> Results { return c.input(0) >= c.input(1); }},
    {"Inv Reciprocal", [](Call& c) -> Results { return 1 / c.input(0); }},
    {"Invert LogicalNot", unary<Fn::kBitNot>},
    {"IsFinite", [](Call& c) -> Results { return apply(Fn::kAbs, {c.input(0)}) < highest_like(c.input(0)); }},
    {"IsInf", [](Call& c) -> Results { return is_infinite(c.input(0)); }},
    {"IsNan", [](Call& c) -> Results { return is_nan(c.input(0)); }},
    {"L2Loss", [](Call& c) -> Results { return sum(square(c.input(0)), axis_range(0, c.input(0).rank()), false) / 2; }},
    {"LeftShift", binary<Fn::kShiftLeft>},
    {"Less", binary<Fn::kLess>},
    {"LessEqual", binary<Fn::kLessEqual>},
    {"Log", unary<Fn::kLog>},
    {"Log1p", unary<Fn::kLog1p>},
    {"LowerBound", search_sorted<Fn::kLess>},
    {"MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3", matrix_product},
    {"Max", reduction<Kind::kMax>},
    {"Maximum", binary<Fn::kMax>},
    {"Mean", reduction<Kind::kMean>},
    {"Min", reduction<Kind::kMin>},
    {"Minimum", binary<Fn::kMin>},
    {"Mod TruncateMod", binary<Fn::kRem>},
    {"Mul", binary<Fn::kMul>},
    {"MulNoNan", [](Call& c) -> Results { return unless_zero(c.input(1), c.input(0) * c.input(1)); }},
    {"Neg", unary<Fn::kNeg>},
    {"NotEqual", [](Call& c) -> Results { return logical_not(same(c)); }},
    {"Pow", binary<Fn::kPow>},
    {"Prod", reduction<Kind::kProduct>},
    {"RightShift", binary<Fn::kShiftRight>},
    {"Rint Round", rounding<Fn::kRound>},
    {"Rsqrt", unary<Fn::kRsqrt>},
    {"Select", select_rows},
    {"SelectV2", [](Call& c) -> Results { return select(c.input(0), c.input(1), c.input(2)); }},
    {"Sigmoid", unary<Fn::kSigmoid>},
    {"Sign", unary<Fn::kSign>},
    {"Sin", unary<Fn::kSin>},
    {"Sinh", unary<Fn::kSinh>},
    {"Sqrt", unary<Fn::kSqrt>},
    {"Square", [](Call& c) -> Results { return square(c.input(0)); }},
    {"SquaredDifference", [](Call& c) -> Results { return square(c.input(0) - c.input(1)); }},
    {"Sub", binary<Fn::kSub>},
    {"Sum", reduction<Kind::kSum>},
    {"Tan", unary<Fn::kTan>},
    {"Tanh", unary<Fn::kTanh>},
    {"TruncateDiv",
     [](Call& c) -> Results {
       const Value ratio = c.input(0) / c.input(1);
       return is_float(ratio.dtype()) ? ratio - apply(Fn::kRem, {ratio, 1}) : ratio;
     }},
    {"UpperBound", search_sorted<Fn::kLessEqual>},
    {"Xdivy", [](Call& c) -> Results { return unless_zero(c.input(0), c.input(0) / c.input(1)); }},
    {"Xlog1py",
     [](Call& c) -> Results { return unless_zero(c.input(0), c.input(0) * apply(Fn::kLog1p, {c.input(1)})); }},
    {"Xlogy", [](Call& c) -> Results { return unless_zero(c.input(0), c.input(0) * apply(Fn::kLog, {c.input(1)})); }},
};

}  // namespace

std::span<const Operator> math_operators() { return kOperators; }

}  // namespace kiln::tensorflow
