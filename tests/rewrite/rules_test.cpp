// Each rule, and the near misses that its guard must refuse.
#include <gtest/gtest.h>

#include <cmath>

#include "tests/rewrite/check.h"

namespace kiln::test {
namespace {

using Kind = op::Pool::Kind;

struct Example {
  std::string name;
  std::string expected;
  std::function<Value(Sketch&, Value)> draw;  // Given an input, `a`, of shape [2,6,6,4].
  Ints free_axes;

  friend std::ostream& operator<<(std::ostream& stream, const Example& example) { return stream << example.name; }
};

class Rules : public testing::TestWithParam<Example> {};

TEST_P(Rules, Give) {
  const Example& example = GetParam();
  const auto draw = [&](Sketch& s) { return example.draw(s, s.exact_input({2, 6, 6, 4}, DType::kFloat32, -4, 4)); };
  EXPECT_EQ(simplified(draw, example.free_axes), example.expected);
}

Value f(Fn fn, const Operand& x) { return apply(fn, {x}); }
Value f(Fn fn, const Operand& x, const Operand& y) { return apply(fn, {x, y}); }
Value relu(Value x) { return f(Fn::kRelu, x); }
Value channels(Sketch& s, std::int64_t count = 4) { return s.weights({count}, 0.5, 2); }
Value conv3(Sketch& s, Value x) { return s.conv(x, {.size = {3}}); }
Value border(Value x, double fill = 0) { return pad(x, {0, 1, 0, 0}, {0, 1, 2, 0}, fill); }
Value pool3(Kind kind, Value x) { return pool(kind, x, {.size = {3}, .strides = {2}, .before = {0}}); }
Value up(Sketch& s, Value x) { return s.conv_transpose(x, {.size = {3}, .strides = {2}, .before = {0}}); }

const Ints kFree = {0, 1, 2};

#define DRAW(expression) []([[maybe_unused]] Sketch& s, [[maybe_unused]] Value a) { return expression; }

std::vector<Example> algebra() {
  return {
      {"identities", "a", DRAW(-(-f(Fn::kPow, (1 * a + 0) / 1 - 0, 1)))},
      {"negation", "neg(a)", DRAW(-1 * a)},
      {"zeros_per_channel", "a", DRAW(a + s.weights({4}, 0, 0))},
      {"ones_that_broadcast", "mul(a, k)", DRAW(a * s.weights({3, 1, 1, 1, 1}, 1, 1))},
      {"implicit_broadcast", "add(a, b)", DRAW(a + broadcast(s.input({4}), shape_of(a)))},
      {"square", "mul(a, a)", DRAW(f(Fn::kPow, a, 2))},
      {"square_root", "sqrt(exp(a))", DRAW(f(Fn::kPow, f(Fn::kExp, a), 0.5))},
      {"reciprocal_root", "rsqrt(exp(a))", DRAW(1 / f(Fn::kSqrt, f(Fn::kExp, a)))},
      {"decided_choice", "neg(a)", DRAW(select(scalar_constant(s.graph(), DType::kBool, 0), a, -a))},
      {"widening_cast", "a", DRAW(cast(cast(a, DType::kFloat64), DType::kFloat32))},
      {"narrowing_cast", "cast(cast(a))", DRAW(cast(cast(a, DType::kFloat16), DType::kFloat32))},
      {"relu6", "min(relu(a), 6)", DRAW(clamp(a, 0, 6))},
      {"relu6_reversed", "min(relu(a), 6)", DRAW(f(Fn::kMax, 0, f(Fn::kMin, a, 6)))},
      {"negative_bound", "relu(min(a, -1))", DRAW(relu(f(Fn::kMin, a, -1)))},
      {"relu_twice", "relu(a)", DRAW(relu(relu(a)))},
      {"leaky_select", "leaky_relu(a, 0.1)", DRAW(select(a > 0, a, 0.1 * a))},
      {"leaky_select_below", "leaky_relu(a, k)", DRAW(select(a <= 0, a * channels(s), a))},
      {"leaky_other_value", "select(less(0, a), a, mul(b, 0.1))", DRAW(select(a > 0, a, 0.1 * s.input({4})))},
      {"leaky_max", "leaky_relu(a, 0.2)", DRAW(f(Fn::kMax, 0.2 * a, a))},
      {"leaky_max_steep", "max(mul(a, 2), a)", DRAW(f(Fn::kMax, 2 * a, a))},
      {"leaky_keras", "leaky_relu(a, 0.3)", DRAW(relu(a) - 0.3 * relu(-a))},
      {"leaky_negated", "leaky_relu(a, k)", DRAW(relu(a) + channels(s) * relu(-a))},
      {"leaky_abs", "leaky_relu(a, k)", DRAW(relu(a) + channels(s) * (a - f(Fn::kAbs, a)) * 0.5)},
      {"swish", "swish(a)", DRAW(1 / (f(Fn::kExp, -a) + 1) * a)},
      {"mish", "mish(a)", DRAW(f(Fn::kTanh, f(Fn::kLog, 1 + f(Fn::kExp, a))) * a)},
      {"hard_swish", "hard_swish(a)", DRAW(a * clamp(a + 3, 0, 6) / 6)},
      {"hard_swish_of_sigmoid", "hard_swish(a)", DRAW(clamp(a * (1.0 / 6) + 0.5, 0, 1) * a)},
      {"other_hard_slope", "mul(a, min(relu(add(mul(a, 0.2), 0.5)), 1))", DRAW(a * clamp(a * 0.2 + 0.5, 0, 1))},
      {"gelu", "gelu(a)", DRAW(0.5 * a * (1 + f(Fn::kErf, a / std::sqrt(2.0))))},
      {"gelu_halved_last", "gelu(a)", DRAW(a * (f(Fn::kErf, a * std::sqrt(0.5)) + 1) * 0.5)},
      {"gelu_by_erfc", "gelu(a)", DRAW(0.5 * a * (1 + f(Fn::kErf, -(-a * std::sqrt(0.5)))))},
      {"gelu_tanh", "gelu_tanh(a)", DRAW(0.5 * a * (1 + f(Fn::kTanh, 0.7978846 * (a + 0.044715 * f(Fn::kPow, a, 3)))))},
  };
}

std::vector<Example> weights() {
  return {
      {"batch_norm", "relu(conv(a))", DRAW(relu((conv3(s, a) - channels(s)) / channels(s) * channels(s) + 2)), kFree},
      {"transposed", "conv_transpose(a)", DRAW(-(channels(s) * up(s, a) + channels(s))), kFree},
      {"depthwise", "conv(a)", DRAW(s.conv(a, {.size = {3}, .groups = kDepthwise}) * channels(s))},
      {"not_per_channel", "mul(conv(a), k)", DRAW(conv3(s, a) * s.weights({6, 1}, 1, 2))},
      {"widens_channels", "mul(conv(a), k)", DRAW(s.conv(a, {.filters = 1}) * channels(s))},
      {"division_by_zero", "div(conv(a), 0)", DRAW(conv3(s, a) / 0)},
      {"shared_conv", "sub(mul(conv(a), 2), conv(a))",
       [](Sketch& s, Value a) {
         const Value shared = conv3(s, a);
         return shared * 2 - shared;
       }},
      {"activation_before_its_parts", "gelu(conv(a))",
       [](Sketch& s, Value a) {
         const Value x = conv3(s, a) + channels(s);
         return 0.5 * x * (1 + f(Fn::kErf, x / std::sqrt(2.0)));
       }},
      {"input_scale", "conv(a)", DRAW(conv3(s, a / 255))},
      {"extreme_input_scale", "conv(mul(a, 1e-05))", DRAW(conv3(s, a * 1e-5))},
      {"input_shift", "conv(add(a, 1))", DRAW(conv3(s, a + 1))},
      {"dequantized_weights", "conv(a)",
       [](Sketch& s, Value a) {
         const Value stored = s.weights({4, 1, 1, 4}, -100, 100, DType::kInt8);
         const Value zero = scalar_constant(s.graph(), DType::kInt8, 3);
         return conv(a, apply(op::Dequantize{}, {stored, channels(s), zero}), {}, Window::unit({1, 1})) * 2;
       }},
      {"dense_on_image", "relu(conv(a))", DRAW(relu(s.dense(a, 3))), kFree},
      {"dense_after_pool", "softmax(reshape(conv(relu(conv(reduce(a))))))",
       DRAW(softmax(s.dense(relu(s.dense(reduce(op::Reduce::Kind::kMean, a, {1, 2}, false), 5)), 3), 1))},
      {"dense_on_sequence", "reshape(swish(conv(reshape(a))))",
       [](Sketch& s, Value a) {
         const Value x = s.dense(reshape(a, {2, 36, 4}), 8);
         return x * f(Fn::kSigmoid, x);
       }},
      {"dense_with_branching_activation",
       "reshape(select(less(0, conv(reshape(b))), conv(reshape(b)), expm1(conv(reshape(b)))))",
       [](Sketch& s, Value /*a*/) {
         const Value x = s.dense(s.input({2, 5}), 4);
         return select(x > 0, x, f(Fn::kExpm1, x));
       }},
      {"dense_with_residual", "reshape(add(conv(reshape(b)), reshape(b)))",
       [](Sketch& s, Value /*a*/) {
         const Value x = s.input({2, 5, 4});
         return s.dense(x, 4) + x;
       }},
      {"bias_per_head", "reshape(conv(a))", DRAW(reshape(s.dense(a, 6), {2, 36, 2, 3}) + s.weights({2, 3}, 1, 2))},
      {"bias_across_heads", "add(reshape(conv(a)), k)",
       DRAW(reshape(s.dense(a, 6), {2, 6, 6, 6, 1}) + s.weights({6, 1, 1}, 1, 2))},
      {"dense_of_rank_five", "reshape(conv(reshape(b)))", DRAW(s.dense(s.input({2, 1, 3, 2, 4}), 3))},
      {"batched_matrices", "matmul(a)", DRAW(matmul(a, s.weights({6, 4, 3}, -1, 1)))},
      {"flatten_channels_first",
       "reshape(conv(reshape(a)))",
       DRAW(s.dense(reshape(channels_first(a), {-1, 144}), 3)),
       {0}},
  };
}

std::vector<Example> windows() {
  return {
      {"pad_into_conv", "conv(a)", DRAW(conv3(s, border(a))), kFree},
      {"pad_of_ones", "conv(pad(a))", DRAW(conv3(s, border(a, 1)))},
      {"pad_of_channels", "conv(pad(a))", DRAW(conv3(s, pad(a, {0, 0, 0, 1}, {0, 0, 0, 0})))},
      {"pad_that_crops", "conv(pad(a))", DRAW(conv3(s, pad(a, {0, -1, 0, 0}, {0, 0, 0, 0})))},
      {"pad_that_reflects", "conv(pad(a))",
       DRAW(conv3(s, pad(a, {0, 1, 1, 0}, {0, 1, 1, 0}, 0, op::Pad::Mode::kReflect)))},
      {"pad_before_unknown_same", "conv(pad(a))", DRAW(s.conv(border(a), {.size = {3}, .strides = {2}})), kFree},
      {"zeros_after_relu", "pool(relu(a))", DRAW(pool3(Kind::kMax, border(relu(a))))},
      {"zeros_could_win", "pool(pad(a))", DRAW(pool3(Kind::kMax, border(a)))},
      {"window_of_padding_only", "pool(pad(relu(a)))",
       DRAW(pool(Kind::kMax, border(relu(a)), {.size = {2}, .before = {0}}))},
      {"wide_maximum", "pool(pool(pool(a)))", DRAW(pool(Kind::kMax, a, {.size = {11}})), kFree},
      {"wide_strided_maximum", "pool(a)", DRAW(pool(Kind::kMax, a, {.size = {9}, .strides = {2}}))},
      {"minus_infinity", "pool(a)", DRAW(pool3(Kind::kMax, border(a, -INFINITY)))},
      {"zeros_into_mean", "pool(a)", DRAW(pool3(Kind::kMean, border(a)))},
      {"mean_with_own_padding", "pool(pad(a))", DRAW(pool(Kind::kMean, border(a), {.size = {5}}))},
      {"crop", "conv_transpose(a)", DRAW(slice(slice(up(s, a), 1, 0, -1), 2, 1, 12))},
      {"crop_of_free_size", "slice(conv_transpose(a))", DRAW(slice(up(s, a), 1, 0, -1) * channels(s) + 1), kFree},
      {"strided_crop", "slice(conv_transpose(a))", DRAW(slice(up(s, a), 1, 0, 12, 2))},
      {"crop_of_channels", "slice(conv_transpose(a))", DRAW(slice(up(s, a), 3, 0, 2))},
      {"transposed_without_stride", "conv(a)",
       DRAW(s.conv_transpose(a, {.size = {3, 2}, .dilations = {2}, .before = {1, 0}, .groups = 2})), kFree},
      {"transposed_that_crops", "conv_transpose(a)", DRAW(s.conv_transpose(a, {.size = {2}, .before = {2}}))},
      // As a Reduce, it would need another kernel at the one size where the window covers the image.
      {"global_pool", "pool(a)", DRAW(pool(Kind::kMean, a, {.size = {6}, .before = {0}})), {0}},
      {"one_axis", "reshape(pool(relu(conv(reshape(b)))))",
       DRAW(pool3(Kind::kMax, relu(conv3(s, s.input({2, 9, 4})) * channels(s))))},
  };
}

std::vector<Example> movement() {
  return {
      {"reshape_and_back", "a", DRAW(reshape(reshape(a, {-1, 4}), {-1, 6, 6, 4})), {0}},
      {"idle_slice", "a", DRAW(slice(slice(a, 1, 0, INT64_MAX), 3, -4, 9)), kFree},
      {"reversal", "slice(a)", DRAW(slice(a, 1, -1, INT64_MIN, -1))},
      {"idle_pad_and_broadcast", "a", DRAW(broadcast(pad(a, {0, 0, 0, 0}, {0, 0, 0, 0}), ints(s.graph(), {1, 4})))},
      {"idle_resize", "a", DRAW(resize(a, {6, 6}))},
      {"resize_by_scale", "resize(a)", DRAW(resize(a, {6, 6}, {}, {1.1, 1}))},
      {"nested_concat", "concat(a, neg(a), a)", DRAW(concat({concat({a, -a}, 3), concat({a}, 1)}, 3))},
      {"concat_on_other_axis", "concat(concat(a, a), b)", DRAW(concat({concat({a, a}, 1), s.input({2, 12, 6, 1})}, 3))},
      {"empty_part", "a", DRAW(concat({slice(a, 3, 2, 2), a}, 3))},
      {"transposed_product", "matmul(transpose(b), transpose(a))",
       DRAW(transpose(matmul(transpose(a, {0, 2, 1, 3}), transpose(s.input({2, 5, 6, 4}), {0, 2, 3, 1})),
                      {0, 1, 3, 2}))},
      {"one_index", "reshape(slice(a))", DRAW(gather(a, scalar_constant(s.graph(), DType::kInt32, -1), 1))},
  };
}

std::vector<Example> layout() {
  static const auto first = channels_first;
  static const auto last = channels_last;
  return {
      {"cancel", "relu(a)", DRAW(last(relu(first(a)))), kFree},
      {"batch_norm", "conv(a)", DRAW(last(first(conv3(s, a)) * s.weights({4, 1, 1}, 1, 2))), kFree},
      {"concat_pad_slice", "slice(pad(concat(a, neg(a))))",
       DRAW(last(slice(pad(concat({first(a), -first(a)}, 1), {0, 1, 2, 0}, {0, 0, 0, 3}), 2, 1, 5))), kFree},
      {"softmax_and_cast", "cast(softmax(a))", DRAW(last(cast(softmax(first(a), 1), DType::kFloat64)))},
      {"resize", "resize(a)", DRAW(last(resize(first(a), {12, 9}, {.axes = {2, 3}})))},
      {"global_pool", "reshape(reduce(a))", DRAW(reduce(op::Reduce::Kind::kMean, first(a), {2, 3}, false)), {0}},
      {"excitation", "mul(a, reshape(b))", DRAW(last(first(a) * reshape(s.input({2, 4}), {2, 4, 1, 1})))},
      {"only_unit_axes", "reshape(b)", DRAW(first(s.input({2, 5, 3, 1}))), {0}},
      {"tokens", "reshape(a)", DRAW(transpose(reshape(first(a), {-1, 4, 36}), {0, 2, 1})), {0}},
      {"sequence_first", "conv(a)", DRAW(transpose(s.dense(transpose(a, {2, 1, 0, 3}), 5), {2, 1, 0, 3})), kFree},
      {"dense_across_rows", "conv(transpose(a))", DRAW(s.dense(first(a), 5))},
      {"resize_for_conv", "conv(resize(transpose(a)))", DRAW(conv3(s, last(resize(a, {12, 8}, {.axes = {2, 3}}))))},
      {"needed", "transpose(relu(a))", DRAW(relu(first(a)))},
      {"moves_once", "add(transpose(a), b)", DRAW(first(a) + s.input({2, 4, 6, 6}))},
      {"channel_shuffle", "reshape(transpose(reshape(a)))",
       DRAW(last(reshape(transpose(reshape(first(a), {2, 2, 2, 6, 6}), {0, 2, 1, 3, 4}), {2, 4, 6, 6})))},
  };
}

INSTANTIATE_TEST_SUITE_P(Algebra, Rules, testing::ValuesIn(algebra()), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Weights, Rules, testing::ValuesIn(weights()), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Windows, Rules, testing::ValuesIn(windows()), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Movement, Rules, testing::ValuesIn(movement()), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Layout, Rules, testing::ValuesIn(layout()), testing::PrintToStringParamName());

}  // namespace
}  // namespace kiln::test
