// Elementwise functions and reductions of TensorFlow (TFOpLambda) and of keras.ops.
#include <algorithm>
#include <cmath>

#include "import/common/activations.h"
#include "import/common/normalisation.h"
#include "import/keras/call.h"

namespace kiln::keras {
namespace {

using Kind = op::Reduce::Kind;

Value real(Value x) { return is_float(x.dtype()) ? x : cast(x, DType::kFloat32); }

// Numbers take the type of the tensor beside them, and tensors the wider of the two, as in keras.ops.
std::pair<Value, Value> promoted(const Call& in, const Object& a, const Object& b) {
  DType dtype = DType::kBool;
  for (const Object* operand : {&a, &b}) {
    for (const Signal& signal : operand->flatten<Signal>()) dtype = std::max(dtype, signal.value.dtype());
  }
  for (const Object* operand : {&a, &b}) {
    const bool fractional = std::ranges::any_of(operand->flatten<double>(), [&](double number) {
      return in.context().is_keras3 || number != std::floor(number);
    });
    if (fractional && !is_float(dtype)) dtype = DType::kFloat32;
    if (dtype == DType::kBool && !operand->flatten<std::int64_t>().empty()) dtype = DType::kInt32;
  }
  return {cast(in.tensor(a, dtype), dtype), cast(in.tensor(b, dtype), dtype)};
}

using Unary = Value (*)(Value);
using Binary = Value (*)(Value, Value);
using Reduction = Value (*)(Value, const Ints&, bool);

auto unary(Unary function) {
  return [function](Call& in) { return function(in.input()); };
}

auto unary(Fn fn) {
  return [fn](Call& in) {
    return apply(fn, {info(fn).domain == FunctionInfo::Domain::kFloats ? real(in.input()) : in.input()});
  };
}

auto activation(std::string_view name) { return unary(activation_named(name)); }

auto binary(Binary function) {
  return [function](Call& in) {
    const auto [a, b] = promoted(in, in.argument(0, "x x1 a value"), in.argument(1, "y x2 b bias"));
    return function(a, b);
  };
}

template <Fn kFn>
Value function_of(Value a, Value b) {
  return apply(kFn, {a, b});
}

template <Fn kFn>
Value logical(Value a, Value b) {
  return apply(kFn, {cast(a, DType::kBool), cast(b, DType::kBool)});
}

template <Kind kKind>
Value plain(Value x, const Ints& axes, bool keep_axes) {
  return reduce(kKind, x, axes, keep_axes);
}

Ints axes_of(const Call& in, Value x) {
  const Object& axes = in.argument(1, "axis");
  return axes.is_none() ? axis_range(0, x.rank()) : fixed_ints(in.tensor(axes), "the axes");
}

auto reducing(Reduction reduction) {
  return [reduction](Call& in) {
    const Value x = in.input();
    return reduction(x, axes_of(in, x), in.argument(2, "keepdims keep_dims").flag());
  };
}

template <Kind kKind>
Object arg_reduce(Call& in) {
  const bool keras3 = in.context().is_keras3;
  const Object& axis = in.argument(1, "axis dimension");
  const Value x = keras3 && axis.is_none() ? reshape(in.input(), Shape{-1}) : in.input();
  const Object& type = in.keyword("output_type");
  const DType dtype = type.is_none() ? (keras3 ? DType::kInt32 : DType::kInt64) : dtype_from(type);
  return cast(reduce(kKind, x, {axis.integer(0)}, in["keepdims"].flag()), dtype);
}

template <bool kProduct>
Object cumulate(Call& in) {
  const Object& axis = in.argument(1, "axis");
  const Value x = in.context().is_keras3 && axis.is_none() ? reshape(in.input(), Shape{-1}) : in.input();
  return apply(op::Cumulate{normalise_axis(axis.integer(0), x.rank()), kProduct, in.keyword("exclusive").flag(),
                            in.keyword("reverse").flag()},
               {x});
}

Object clip(Call& in) {
  const auto [x, low] = promoted(in, in.argument(0, "t x"), in.argument(1, "clip_value_min x_min"));
  return clamp(x, low, cast(in.tensor(in.argument(2, "clip_value_max x_max"), x.dtype()), x.dtype()));
}

Object where(Call& in) {
  const Value condition = cast(in.tensor(in.argument(0, "condition")), DType::kBool);
  const auto [yes, no] = promoted(in, in.argument(1, "x x1"), in.argument(2, "y x2"));
  return select(condition, yes, no);
}

Object cast_function(Call& in) {
  const DType dtype = dtype_from(in.argument(1, "dtype"));
  return Signal{cast(in.input(), dtype), {}, dtype};
}

Object matrix_product(Call& in) {
  auto [a, b] = promoted(in, in.argument(0, "a x1"), in.argument(1, "b x2"));
  if (in.keyword("transpose_a").flag() || in.keyword("adjoint_a").flag()) a = swap_last_axes(a);
  if (in.keyword("transpose_b").flag() || in.keyword("adjoint_b").flag()) b = swap_last_axes(b);
  return matmul(a, b);
}

Object einsum_function(Call& in) {
  std::vector<Value> operands;
  for (const Object& operand : in.arguments().list()) {
    if (operand.as<std::string>() == nullptr) operands.push_back(real(in.tensor(operand)));
  }
  return einsum((in["subscripts"].is_none() ? in.arguments().at(0) : in["subscripts"]).text(), operands);
}

Object norm(Call& in) {
  const Value x = in.input();
  const Object& order = in.argument(1, "ord");
  const Object& axis = in.argument(2, "axis");
  const Ints axes = axis.is_none() ? axis_range(0, x.rank()) : axis.integers();
  const bool keep_axes = in.argument(3, "keepdims").flag();
  const bool euclidean = order.is_none() || order.is("euclidean") || order.is("fro");
  require(euclidean || axes.size() == 1, "of a matrix's norms, only the Frobenius norm is supported");
  const double p = euclidean ? 2 : order.real();
  require(p > 0, "the order must be positive");
  if (std::isinf(p)) return reduce(Kind::kMax, apply(Fn::kAbs, {x}), axes, keep_axes);
  if (p == 2) return apply(Fn::kSqrt, {sum(x * x, axes, keep_axes)});
  return apply(Fn::kPow, {sum(apply(Fn::kPow, {apply(Fn::kAbs, {x}), p}), axes, keep_axes), 1 / p});
}

template <bool kLogarithm>
Object softmax_function(Call& in) {
  return softmax(in.input(), in.argument(1, "axis").integer(-1), kLogarithm);
}

}  // namespace

Rules math_functions() {
  return {
      {"tf.math.abs ops.Abs ops.Absolute", unary(Fn::kAbs)},
      {"tf.math.acos ops.Arccos", unary(Fn::kAcos)},
      {"tf.math.acosh ops.Arccosh", unary(Fn::kAcosh)},
      {"tf.math.asin ops.Arcsin", unary(Fn::kAsin)},
      {"tf.math.asinh ops.Arcsinh", unary(Fn::kAsinh)},
      {"tf.math.atan ops.Arctan", unary(Fn::kAtan)},
      {"tf.math.atanh ops.Arctanh", unary(Fn::kAtanh)},
      {"tf.math.ceil ops.Ceil", unary(Fn::kCeil)},
      {"tf.math.cos ops.Cos", unary(Fn::kCos)},
      {"tf.math.cosh ops.Cosh", unary(Fn::kCosh)},
      {"tf.math.erf ops.Erf", unary(Fn::kErf)},
      {"tf.math.exp ops.Exp", unary(Fn::kExp)},
      {"tf.math.expm1 ops.Expm1", unary(Fn::kExpm1)},
      {"tf.math.floor ops.Floor", unary(Fn::kFloor)},
      {"tf.math.log ops.Log", unary(Fn::kLog)},
      {"tf.math.log1p ops.Log1p", unary(Fn::kLog1p)},
      {"tf.math.negative ops.Negative", unary(Fn::kNeg)},
      {"tf.math.rsqrt ops.Rsqrt", unary(Fn::kRsqrt)},
      {"tf.math.sign ops.Sign", unary(Fn::kSign)},
      {"tf.math.sin ops.Sin", unary(Fn::kSin)},
      {"tf.math.sinh ops.Sinh", unary(Fn::kSinh)},
      {"tf.math.sqrt ops.Sqrt", unary(Fn::kSqrt)},
      {"tf.math.tan ops.Tan", unary(Fn::kTan)},
      {"tf.math.reciprocal ops.Reciprocal", unary([](Value x) { return 1 / real(x); })},
      {"tf.math.square ops.Square", unary([](Value x) { return x * x; })},
      {"tf.math.is_nan ops.Isnan", unary(is_nan)},
      {"tf.math.is_inf ops.Isinf", unary(is_infinite)},
      {"tf.math.logical_not ops.LogicalNot", unary([](Value x) { return logical_not(cast(x, DType::kBool)); })},
      {"tf.math.round ops.Round",
       [](Call& in) {
         const double scale = std::pow(10.0, in["decimals"].real(0));
         return scale == 1 ? apply(Fn::kRound, {in.input()}) : apply(Fn::kRound, {in.input() * scale}) / scale;
       }},
      {"tf.identity tf.stop_gradient tf.convert_to_tensor tf.ensure_shape ops.Copy ops.StopGradient",
       activation("identity")},
      {"tf.cast ops.Cast", cast_function},

      {"tf.math.sigmoid ops.Sigmoid", activation("sigmoid")},
      {"tf.math.tanh ops.Tanh", activation("tanh")},
      {"tf.math.softplus ops.Softplus", activation("softplus")},
      {"tf.math.log_sigmoid ops.LogSigmoid", activation("log_sigmoid")},
      {"tf.nn.relu ops.Relu", activation("relu")},
      {"tf.nn.relu6 ops.Relu6", activation("relu6")},
      {"tf.nn.selu ops.Selu", activation("selu")},
      {"tf.nn.softsign ops.Softsign", activation("softsign")},
      {"ops.HardSigmoid", activation("hard_sigmoid")},
      {"ops.HardSilu", activation("hard_swish")},
      {"ops.HardTanh", activation("hard_tanh")},
      {"ops.Mish", activation("mish")},
      {"tf.nn.silu tf.nn.swish ops.Silu",
       [](Call& in) {
         const double beta = in.argument(1, "beta").real(1);
         return beta == 1 ? apply(Fn::kSwish, {in.input()}) : in.input() * apply(Fn::kSigmoid, {in.input() * beta});
       }},
      {"tf.nn.elu ops.Elu", [](Call& in) { return elu(in.input(), in["alpha"].real(1)); }},
      {"ops.Celu", [](Call& in) { return celu(in.input(), in["alpha"].real(1)); }},
      {"tf.nn.gelu ops.Gelu",
       [](Call& in) { return apply(in.argument(1, "approximate").flag() ? Fn::kGeluTanh : Fn::kGelu, {in.input()}); }},
      {"tf.nn.leaky_relu ops.LeakyRelu",
       [](Call& in) { return apply(Fn::kLeakyRelu, {in.input(), in.argument(1, "alpha negative_slope").real(0.2)}); }},
      {"tf.nn.softmax tf.compat.v1.math.softmax ops.Softmax", softmax_function<false>},
      {"tf.nn.log_softmax ops.LogSoftmax", softmax_function<true>},

      {"tf.math.add tf.__operators__.add ops.Add", binary(function_of<Fn::kAdd>)},
      {"tf.math.subtract ops.Subtract", binary(function_of<Fn::kSub>)},
      {"tf.math.multiply ops.Multiply", binary(function_of<Fn::kMul>)},
      {"tf.math.divide tf.math.truediv tf.realdiv ops.Divide ops.TrueDivide",
       binary([](Value a, Value b) { return real(a) / real(b); })},
      {"tf.math.divide_no_nan ops.DivideNoNan", binary([](Value a, Value b) { return select(equal(b, 0), 0, a / b); })},
      {"tf.math.floordiv tf.compat.v1.floor_div ops.FloorDivide", binary(function_of<Fn::kFloorDiv>)},
      {"tf.math.floormod ops.Mod", binary(function_of<Fn::kMod>)},
      {"tf.math.pow ops.Power", binary(function_of<Fn::kPow>)},
      {"tf.math.maximum ops.Maximum", binary(function_of<Fn::kMax>)},
      {"tf.math.minimum ops.Minimum", binary(function_of<Fn::kMin>)},
      {"tf.math.squared_difference", binary([](Value a, Value b) { return (a - b) * (a - b); })},
      {"tf.math.equal tf.__operators__.eq ops.Equal", binary(function_of<Fn::kEqual>)},
      {"tf.math.not_equal tf.__operators__.ne ops.NotEqual",
       binary([](Value a, Value b) { return logical_not(equal(a, b)); })},
      {"tf.math.less ops.Less", binary(function_of<Fn::kLess>)},
      {"tf.math.less_equal ops.LessEqual", binary(function_of<Fn::kLessEqual>)},
      {"tf.math.greater ops.Greater", binary([](Value a, Value b) { return a > b; })},
      {"tf.math.greater_equal ops.GreaterEqual", binary([](Value a, Value b) { return a >= b; })},
      {"tf.math.logical_and ops.LogicalAnd", binary(logical<Fn::kBitAnd>)},
      {"tf.math.logical_or ops.LogicalOr", binary(logical<Fn::kBitOr>)},
      {"tf.math.logical_xor ops.LogicalXor", binary(logical<Fn::kBitXor>)},
      {"tf.math.add_n", [](Call& in) { return combine(Fn::kAdd, in.inputs()); }},
      {"tf.clip_by_value ops.Clip", clip},
      {"tf.where ops.Where", where, Mask::kOwn, nullptr, "With all three arguments."},

      {"tf.math.reduce_sum ops.Sum", reducing(sum)},
      {"tf.math.reduce_mean", reducing(mean)},
      {"ops.Mean", reducing([](Value x, const Ints& axes, bool keep) { return mean(real(x), axes, keep); })},
      {"tf.math.reduce_prod ops.Prod", reducing(plain<Kind::kProduct>)},
      {"tf.math.reduce_max ops.Max ops.Amax", reducing(plain<Kind::kMax>)},
      {"tf.math.reduce_min ops.Min ops.Amin", reducing(plain<Kind::kMin>)},
      {"tf.math.reduce_any ops.Any", reducing(any_of)},
      {"tf.math.reduce_all ops.All", reducing(all_of)},
      {"tf.math.reduce_logsumexp ops.Logsumexp", reducing(log_sum_exp)},
      {"tf.math.reduce_variance ops.Var", reducing(variance)},
      {"tf.math.reduce_std ops.Std",
       reducing([](Value x, const Ints& axes, bool keep) { return apply(Fn::kSqrt, {variance(x, axes, keep)}); })},
      {"tf.math.argmax ops.Argmax", arg_reduce<Kind::kArgMax>},
      {"tf.math.argmin ops.Argmin", arg_reduce<Kind::kArgMin>},
      {"tf.math.cumsum ops.Cumsum", cumulate<false>},
      {"tf.math.cumprod ops.Cumprod", cumulate<true>},
      {"tf.math.l2_normalize",
       [](Call& in) {
         return l2_normalise(in.input(), axes_of(in, in.input()), in.argument(2, "epsilon").real(1e-12));
       }},
      {"tf.norm tf.compat.v1.norm ops.Norm", norm},
      {"tf.linalg.matmul ops.Matmul", matrix_product},
      {"tf.einsum ops.Einsum", einsum_function},
  };
}

}  // namespace kiln::keras
