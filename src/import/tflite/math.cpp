// Elementwise functions and reductions.
#include <algorithm>

#include "import/common/activations.h"
#include "import/common/arithmetic.h"
#include "import/common/arrange.h"
#include "import/tflite/operators.h"

namespace kiln::tflite {
namespace {

using Kind = op::Reduce::Kind;

template <Fn kFn>
Value unary(const Call& in) {
  return apply(kFn, {in[0]});
}

template <Fn kFn>
Value binary(const Call& in) {
  return apply(kFn, {in[0], in[1]});
}

template <Fn kFn, class Table>
Value fused(const Call& in) {
  return activated(binary<kFn>(in), in.options<Table>().activation);
}

Value unchanged(const Call& in) { return in[0]; }

template <Kind kKind>
Value reduction(const Call& in) {
  Ints axes = normalise_axes(in.axes(1), in[0].rank());
  std::ranges::sort(axes);
  axes.erase(std::ranges::unique(axes).begin(), axes.end());
  return reduce(kKind, in[0], axes, in.options<file::Reducer>().keep_axes);
}

constexpr OperatorRow kRows[] = {
    {"ABS", unary<Fn::kAbs>},
    {"CEIL", unary<Fn::kCeil>},
    {"COS", unary<Fn::kCos>},
    {"EXP", unary<Fn::kExp>},
    {"FLOOR", unary<Fn::kFloor>},
    {"HARD_SWISH", unary<Fn::kHardSwish>},
    {"LOG", unary<Fn::kLog>},
    {"LOGICAL_NOT", unary<Fn::kBitNot>},
    {"LOGISTIC", unary<Fn::kSigmoid>},
    {"NEG", unary<Fn::kNeg>},
    {"RELU", unary<Fn::kRelu>},
    {"ROUND", unary<Fn::kRound>},
    {"RSQRT", unary<Fn::kRsqrt>},
    {"SIGN", unary<Fn::kSign>},
    {"SIN", unary<Fn::kSin>},
    {"SQRT", unary<Fn::kSqrt>},
    {"TANH", unary<Fn::kTanh>},
    {"ELU", +[](const Call& in) { return elu(in[0]); }},
    {"GELU",
     +[](const Call& in) { return apply(in.options<file::Gelu>().approximate ? Fn::kGeluTanh : Fn::kGelu, {in[0]}); }},
    {"LEAKY_RELU", +[](const Call& in) { return apply(Fn::kLeakyRelu, {in[0], in.options<file::LeakyRelu>().alpha}); }},
    {"RELU6", +[](const Call& in) { return clamp(in[0], 0, 6); }},
    {"RELU_0_TO_1", +[](const Call& in) { return clamp(in[0], 0, 1); }},
    {"RELU_N1_TO_1", +[](const Call& in) { return clamp(in[0], -1, 1); }},
    {"SQUARE", +[](const Call& in) { return in[0] * in[0]; }},
    // The types of their tensors say it all.
    {"CAST", unchanged},
    {"DEQUANTIZE", unchanged},
    {"QUANTIZE", unchanged},

    {"ADD", fused<Fn::kAdd, file::Add>},
    {"DIV", fused<Fn::kDiv, file::Div>},
    {"MUL", fused<Fn::kMul, file::Mul>},
    {"SUB", fused<Fn::kSub, file::Sub>},
    {"ATAN2", binary<Fn::kAtan2>},
    {"BITWISE_XOR", binary<Fn::kBitXor>},
    {"EQUAL", binary<Fn::kEqual>},
    {"FLOOR_DIV", binary<Fn::kFloorDiv>},
    {"FLOOR_MOD", binary<Fn::kMod>},
    {"LESS", binary<Fn::kLess>},
    {"LESS_EQUAL", binary<Fn::kLessEqual>},
    {"LOGICAL_AND", binary<Fn::kBitAnd>},
    {"LOGICAL_OR", binary<Fn::kBitOr>},
    {"MAXIMUM", binary<Fn::kMax>},
    {"MINIMUM", binary<Fn::kMin>},
    {"POW", binary<Fn::kPow>},
    {"PRELU", binary<Fn::kLeakyRelu>},
    {"RIGHT_SHIFT", binary<Fn::kShiftRight>},
    {"ADD_N", +[](const Call& in) { return combine(Fn::kAdd, in.all()); }},
    {"GREATER", +[](const Call& in) { return in[0] > in[1]; }},
    {"GREATER_EQUAL", +[](const Call& in) { return in[0] >= in[1]; }},
    {"NOT_EQUAL", +[](const Call& in) { return logical_not(equal(in[0], in[1])); }},
    {"SQUARED_DIFFERENCE",
     +[](const Call& in) {
       const Value gap = in[0] - in[1];
       return gap * gap;
     }},
    {"SELECT_V2", +[](const Call& in) { return select(in[0], in[1], in[2]); }},
    {"SELECT",
     +[](const Call& in) {
       const bool by_row = in[0].rank() == 1 && in[1].rank() > 1;
       return select(by_row ? along_axis(in[0], 0, in[1].rank()) : in[0], in[1], in[2]);
     }},

    {"MEAN", reduction<Kind::kMean>},
    {"REDUCE_ALL", reduction<Kind::kMin>},
    {"REDUCE_ANY", reduction<Kind::kMax>},
    {"REDUCE_MAX", reduction<Kind::kMax>},
    {"REDUCE_MIN", reduction<Kind::kMin>},
    {"REDUCE_PROD", reduction<Kind::kProduct>},
    {"SUM", reduction<Kind::kSum>},
    {"ARG_MAX", +[](const Call& in) { return reduce(Kind::kArgMax, in[0], {in.axis(1)}, false); }},
    {"ARG_MIN", +[](const Call& in) { return reduce(Kind::kArgMin, in[0], {in.axis(1)}, false); }},
    {"TOPK_V2", +[](const Call& in) { return top_k(in[0], as_scalar(in.int64(1)), -1); }},
    {"CUMSUM",
     +[](const Call& in) {
       const auto options = in.options<file::Cumsum>();
       return apply(op::Cumulate{normalise_axis(in.axis(1), in[0].rank()), false, options.exclusive, options.reverse},
                    {in[0]});
     }},
};

}  // namespace

std::span<const OperatorRow> math_operators() { return kRows; }

}  // namespace kiln::tflite
