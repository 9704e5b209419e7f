#include "import/common/activations.h"
#include "import/onnx/call.h"

namespace kiln::onnx {
namespace {

template <Fn kFn>
Results unary(const Call& in) {
  return apply(kFn, {in.input(0)});
}

// Before opset 7, the second operand could be lined up with any axis of the first.
Value second_operand(const Call& in) {
  const Value b = in.input(1);
  if (in.opset() >= 7 || !in.flag("broadcast") || !in.has("axis")) return b;
  const int rank = in.input(0).rank();
  return unsqueeze(b, axis_range(b.rank(), rank - normalise_axis(in.integer("axis"), rank)));
}

template <Fn kFn>
Results binary(const Call& in) {
  return apply(kFn, {in.input(0), second_operand(in)});
}

template <Fn kFn>
Results variadic(const Call& in) {
  return combine(kFn, in.inputs());
}

Results power(const Call& in) {
  const Value base = in.input(0);
  const Value exponent = second_operand(in);
  const DType dtype = is_float(exponent.dtype()) && !is_float(base.dtype()) ? DType::kFloat64 : base.dtype();
  return cast(apply(Fn::kPow, {cast(base, dtype), cast(exponent, dtype)}), base.dtype());
}

Results clip(const Call& in) {
  Value x = in.input(0);
  if (in.has("min")) x = maximum(x, in.real("min"));
  if (in.has_input(1)) x = maximum(x, as_scalar(in.input(1)));
  if (in.has("max")) x = minimum(x, in.real("max"));
  return in.has_input(2) ? minimum(x, as_scalar(in.input(2))) : x;
}

Results is_inf(const Call& in) {
  const Value x = in.input(0);
  Value found = is_infinite(x);
  if (!in.flag("detect_negative", true)) found = logical_and(found, x > 0);
  return in.flag("detect_positive", true) ? found : logical_and(found, x < 0);
}

Results prelu(const Call& in) {
  const Value x = in.input(0);
  const bool per_channel = in.opset() < 7 && in.input(1).rank() == 1 && x.rank() >= 2;
  return apply(Fn::kLeakyRelu, {x, per_channel ? along_axis(in.input(1), 1, x.rank()) : in.input(1)});
}

Results gelu(const Call& in) {
  const std::string form = in.text("approximate", "none");
  return apply(choose<Fn>("approximate", form, {{"none", Fn::kGelu}, {"tanh", Fn::kGeluTanh}}), {in.input(0)});
}

Results dropout(const Call& in) {
  const Value x = in.input(0);
  const auto is_zero = [&](int index, double otherwise, std::string_view what) {
    return fixed_number(in.input_or(index, DType::kFloat32, otherwise), what) == 0;
  };
  if (!is_zero(2, 0, "training_mode") && !is_zero(1, 0.5, "the ratio")) {
    throw Unsupported("dropout in training mode is random", "", "export the model in inference mode");
  }
  if (!in.wants_output(1)) return x;
  return std::vector{x, fill(shape_of(x), in.opset() < 10 ? x.dtype() : DType::kBool, 1)};
}

Results bit_cast(const Call& in) {
  const Value x = in.input(0);
  const DType to = dtype_from(in.integer("to"));
  require(kiln::size_of(to) == kiln::size_of(x.dtype()), "the two types must have the same width");
  require(to == x.dtype() || (!is_float(to) && !is_float(x.dtype())), "only the bits of integers can be reinterpreted");
  return cast(x, to);
}

}  // namespace

Operators elementwise_operators() {
  return {
      {"Abs", unary<Fn::kAbs>},
      {"Acos", unary<Fn::kAcos>},
      {"Acosh", unary<Fn::kAcosh>},
      {"Asin", unary<Fn::kAsin>},
      {"Asinh", unary<Fn::kAsinh>},
      {"Atan", unary<Fn::kAtan>},
      {"Atanh", unary<Fn::kAtanh>},
      {"BitwiseNot", unary<Fn::kBitNot>},
      {"Ceil", unary<Fn::kCeil>},
      {"Cos", unary<Fn::kCos>},
      {"Cosh", unary<Fn::kCosh>},
      {"Erf", unary<Fn::kErf>},
      {"Exp", unary<Fn::kExp>},
      {"Floor", unary<Fn::kFloor>},
      {"HardSwish", unary<Fn::kHardSwish>},
      {"Log", unary<Fn::kLog>},
      {"Mish", unary<Fn::kMish>},
      {"Neg", unary<Fn::kNeg>},
      {"Not", unary<Fn::kBitNot>},
      {"Relu", unary<Fn::kRelu>},
      {"Round", unary<Fn::kRound>},
      {"Sigmoid", unary<Fn::kSigmoid>},
      {"Sign", unary<Fn::kSign>},
      {"Sin", unary<Fn::kSin>},
      {"Sinh", unary<Fn::kSinh>},
      {"Softplus", unary<Fn::kSoftplus>},
      {"Sqrt", unary<Fn::kSqrt>},
      {"Tan", unary<Fn::kTan>},
      {"Tanh", unary<Fn::kTanh>},
      {"Reciprocal", [](const Call& in) { return 1 / in.input(0); }},
      {"IsInf", is_inf},
      {"IsNaN", [](const Call& in) { return is_nan(in.input(0)); }},

      {"Add", binary<Fn::kAdd>},
      {"And", binary<Fn::kBitAnd>},
      {"BitwiseAnd", binary<Fn::kBitAnd>},
      {"BitwiseOr", binary<Fn::kBitOr>},
      {"BitwiseXor", binary<Fn::kBitXor>},
      {"Div", binary<Fn::kDiv>},
      {"Equal", binary<Fn::kEqual>},
      {"Less", binary<Fn::kLess>},
      {"LessOrEqual", binary<Fn::kLessEqual>},
      {"Mul", binary<Fn::kMul>},
      {"Or", binary<Fn::kBitOr>},
      {"Sub", binary<Fn::kSub>},
      {"Xor", binary<Fn::kBitXor>},
      {"Greater", [](const Call& in) { return in.input(0) > second_operand(in); }},
      {"GreaterOrEqual", [](const Call& in) { return in.input(0) >= in.input(1); }},
      {"Mod", [](const Call& in) { return apply(in.flag("fmod") ? Fn::kRem : Fn::kMod, {in.input(0), in.input(1)}); }},
      {"Pow", power},
      {"BitShift",
       [](const Call& in) {
         const Fn fn =
             choose<Fn>("direction", in.text("direction"), {{"LEFT", Fn::kShiftLeft}, {"RIGHT", Fn::kShiftRight}});
         return apply(fn, {in.input(0), in.input(1)});
       }},

      {"Max", variadic<Fn::kMax>},
      {"Min", variadic<Fn::kMin>},
      {"Sum", variadic<Fn::kAdd>},
      {"Mean", [](const Call& in) { return combine(Fn::kAdd, in.inputs()) / in.input_count(); }},
      {"Where", [](const Call& in) { return select(in.input(0), in.input(1), in.input(2)); }},

      {"Celu", [](const Call& in) { return celu(in.input(0), in.real("alpha", 1)); }},
      {"Clip", clip},
      {"Elu", [](const Call& in) { return elu(in.input(0), in.real("alpha", 1)); }},
      {"Gelu", gelu},
      {"HardSigmoid",
       [](const Call& in) { return hard_sigmoid(in.input(0), in.real("alpha", 0.2), in.real("beta", 0.5)); }},
      {"LeakyRelu", [](const Call& in) { return apply(Fn::kLeakyRelu, {in.input(0), in.real("alpha", 0.01)}); }},
      {"PRelu", prelu},
      {"Selu",
       [](const Call& in) { return selu(in.input(0), in.real("alpha", 1.67326319), in.real("gamma", 1.05070102)); }},
      {"Shrink", [](const Call& in) { return shrink(in.input(0), in.real("lambd", 0.5), in.real("bias", 0)); }},
      {"Softsign", [](const Call& in) { return softsign(in.input(0)); }},
      {"Swish",
       [](const Call& in) {
         const Value x = in.input(0);
         const double alpha = in.real("alpha", 1);
         return alpha == 1 ? apply(Fn::kSwish, {x}) : x * apply(Fn::kSigmoid, {x * alpha});
       }},
      {"ThresholdedRelu", [](const Call& in) { return thresholded_relu(in.input(0), in.real("alpha", 1)); }},

      {"BitCast", bit_cast, "Between integer types only."},
      {"Cast", [](const Call& in) { return cast(in.input(0), dtype_from(in.integer("to"))); }},
      {"CastLike", [](const Call& in) { return cast(in.input(0), in.input(1).dtype()); }},
      {"Dropout", dropout, "Not in training mode."},
      {"Identity", [](const Call& in) { return Results(std::vector{in.symbol(0)}); }},
  };
}

}  // namespace kiln::onnx
