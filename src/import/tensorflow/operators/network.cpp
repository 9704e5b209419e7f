// Activations, normalisation and the quantisation that training simulates.
#include <cmath>

#include "import/common/activations.h"
#include "import/common/arithmetic.h"
#include "import/common/arrange.h"
#include "import/common/constants.h"
#include "import/common/normalisation.h"
#include "import/common/problems.h"
#include "import/tensorflow/operators.h"
#include "import/tensorflow/operators/layout.h"

namespace kiln::tensorflow {
namespace {

int channel_axis(const Call& c, Value x) { return normalise_axis(Layout(c).is_channels_first() ? 1 : -1, x.rank()); }

Results add_bias(Call& c) {
  const Value x = c.input(0);
  const int axis = channel_axis(c, x);
  const auto step = [bias = along_axis(c.input(1), axis, x.rank())](Value whole) { return whole + bias; };
  const Ints block = block_of(c);
  return {block[axis] == 1 ? keep_blocks(c, step(x), block, step) : step(x)};
}

// Keras also normalises layers with this, through its training form, which uses the input's own statistics.
Results fused_batch_norm(Call& c) {
  const Value x = c.input(0);
  const int channels = channel_axis(c, x);
  const auto spread = [&](std::size_t i) { return along_axis(c.input(i), channels, x.rank()); };
  const double epsilon = c.attributes.real("epsilon", 1e-4F);
  if (!c.attributes.flag("is_training", true)) {
    return {batch_norm(x, spread(3), spread(4), spread(1), spread(2), epsilon), c.input(3), c.input(4)};
  }
  Ints axes = axis_range(0, x.rank());
  std::erase(axes, channels);
  const Value wide = widened(x);
  const Value y = cast(affine(standardise(wide, axes, epsilon), spread(1), spread(2)), x.dtype());
  if (!c.is_read(1) && !c.is_read(2)) return y;
  const Value count = cast(product_of_sizes(x, 0, x.rank()) / size_of(x, channels), wide.dtype());
  const double weight = c.attributes.real("exponential_avg_factor", 1);
  const auto running = [&](std::size_t i, Value now) {
    return weight == 1 ? now : (1 - weight) * c.input(i) + weight * now;
  };
  return {y, running(3, mean(wide, axes, false)),
          running(4, variance(wide, axes, false) * count / maximum(count - 1, 1))};
}

Results global_batch_norm(Call& c) {
  const auto gamma = c.attributes.flag("scale_after_normalization") ? std::optional(c.input(4)) : std::nullopt;
  return batch_norm(c.input(0), c.input(1), c.input(2), gamma, c.input(3), c.attributes.real("variance_epsilon"));
}

Results response_norm(Call& c) {
  const std::int64_t radius = c.attributes.integer("depth_radius", 5);
  return local_response_norm(c.input(0), radius, radius, c.attributes.real("bias", 1), c.attributes.real("alpha", 1),
                             c.attributes.real("beta", 0.5));
}

Results cross_entropy(Value logits, Value labels) {
  return {-sum(labels * softmax(logits, -1, true), {-1}, false), softmax(logits, -1) - labels};
}

Results sparse_cross_entropy(Call& c) {
  const Value logits = c.input(0);
  const Value chosen = gather_elements(softmax(logits, -1, true), unsqueeze(c.input(1), {1}), 1);
  return {-squeeze(chosen, {1}),
          softmax(logits, -1) - cast(one_hot(c.input(1), size_of(logits, 1), 1), logits.dtype())};
}

Value round_half_up(Value x) { return apply(Fn::kFloor, {x + 0.5}); }

// An end of a range, for all of x if the axis is -1, and otherwise for each place along it.
Value spread_along(Value bound, std::int64_t axis, Value x) {
  return axis == -1 ? as_scalar(bound) : along_axis(bound, axis, x.rank());
}

double level_count(std::int64_t bits) {
  require(bits >= 2 && bits <= 32, "the number of bits is out of range");
  return std::ldexp(1, static_cast<int>(bits));
}

// The range moves so that zero is one of its levels.
Results fake_quantise(Call& c) {
  const Value x = c.input(0);
  const auto bound = [&](std::size_t i, const char* name, double fallback) {
    return i < c.items.size() ? c.input(i) : scalar_like(x, c.attributes.real(name, fallback));
  };
  const Value low = bound(1, "min", -6);
  const Value high = bound(2, "max", 6);
  const double first = c.attributes.flag("narrow_range") ? 1 : 0;
  const double last = level_count(c.attributes.integer("num_bits", 8)) - 1;
  const Value step = (high - low) / (last - first);
  const Value zero = round_half_up(clamp(first - low / step, first, last));
  const Value start = folded((first - zero) * step);
  const Value shifted = clamp(x, start, folded((last - zero) * step)) - start;
  const Value levels = round_half_up(shifted * folded((last - first) / (high - low)) - folded(zero - first));
  const Value is_empty = folded(logical_and(equal(low, 0), equal(high, 0)));
  return select(is_empty, 0, levels * folded(step));
}

// The side of the range that needs the larger step sets it.
Results quantise_and_dequantise(Call& c) {
  const Value x = c.input(0);
  const bool has_bits_input = c.items.size() > 3;
  const double levels =
      level_count(has_bits_input ? c.fixed_integer(3, "the number of bits") : c.attributes.integer("num_bits", 8));
  const bool is_signed = c.attributes.flag("signed_input", true);
  const double first = is_signed ? (c.attributes.flag("narrow_range") ? 1 : 0) - levels / 2 : 0;
  const double last = (is_signed ? levels / 2 : levels) - 1;
  const std::int64_t axis = c.attributes.integer("axis", -1);
  Ints others = axis_range(0, x.rank());
  std::erase(others, axis);
  const bool has_range = c.attributes.flag("range_given", has_bits_input);
  const auto bound = [&](std::size_t i, op::Reduce::Kind kind) {
    if (!has_range) return reduce(kind, x, others, true);
    return spread_along(c.input(i), axis, x);
  };
  const auto scale_for = [](double level, Value edge) {
    return select(level * edge > 0, level / edge, std::numeric_limits<float>::max());
  };
  const Value scale = folded(
      minimum(scale_for(first, bound(1, op::Reduce::Kind::kMin)), scale_for(last, bound(2, op::Reduce::Kind::kMax))));
  const Value scaled = has_range ? clamp(x * scale, first, last) : x * scale;
  const bool to_even = choose<bool>("round_mode", c.attributes.text("round_mode", "HALF_TO_EVEN"),
                                    {{"HALF_TO_EVEN", true}, {"HALF_UP", false}});
  return (to_even ? apply(Fn::kRound, {scaled}) : round_half_up(scaled)) / scale;
}

// Weights that a tool has shrunk to bytes come with the range that they stand for.
Results dequantise(Call& c) {
  const DType stored = c.input(0).dtype();
  require(stored == DType::kInt8 || stored == DType::kUInt8, "only 8-bit tensors are supported");
  const Value x = cast(c.input(0), c.attributes.dtype("dtype", DType::kFloat32));
  const std::int64_t axis = c.attributes.integer("axis", -1);
  const Value low = spread_along(c.input(1), axis, x);
  const Value high = spread_along(c.input(2), axis, x);
  const double first = stored == DType::kInt8 ? -128 : 0;
  enum class Mode : std::uint8_t { kCombined, kFirst, kScaled };
  const Mode mode =
      choose<Mode>("mode", c.attributes.text("mode", "MIN_COMBINED"),
                   {{"MIN_COMBINED", Mode::kCombined}, {"MIN_FIRST", Mode::kFirst}, {"SCALED", Mode::kScaled}});
  if (mode == Mode::kScaled) {
    return x * (first == 0 ? high / 255 : maximum(low / (c.attributes.flag("narrow_range") ? -127 : -128), high / 127));
  }
  const Value step = (high - low) / 255;
  const Value whole_steps = apply(Fn::kSign, {low}) * round_half_up(apply(Fn::kAbs, {low / step}));
  return (x - first) * step + (mode == Mode::kFirst ? select(step > 0, whole_steps * step, low) : low);
}

constexpr Operator kOperators[] = {
    {"BatchNormWithGlobalNormalization", global_batch_norm},
    {"BiasAdd BiasAddV1", add_bias},
    {"Dequantize", dequantise, "", "From 8 bits"},
    {"Elu", [](Call& c) -> Results { return elu(c.input(0)); }},
    {"FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel", fake_quantise},
    {"FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", fused_batch_norm, "y batch_mean batch_variance"},
    {"LRN", response_norm},
    {"LeakyRelu",
     [](Call& c) -> Results { return apply(Fn::kLeakyRelu, {c.input(0), c.attributes.real("alpha", 0.2F)}); }},
    {"LogSoftmax", [](Call& c) -> Results { return softmax(c.input(0), -1, true); }},
    {"QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4", quantise_and_dequantise},
    {"Relu", [](Call& c) -> Results { return apply(Fn::kRelu, {c.input(0)}); }},
    {"Relu6", [](Call& c) -> Results { return clamp(c.input(0), 0, 6); }},
    {"Selu", [](Call& c) -> Results { return selu(c.input(0)); }},
    {"Softmax", [](Call& c) -> Results { return softmax(c.input(0), -1); }},
    {"SoftmaxCrossEntropyWithLogits", [](Call& c) { return cross_entropy(c.input(0), c.input(1)); }, "loss backprop"},
    {"Softplus", [](Call& c) -> Results { return apply(Fn::kSoftplus, {c.input(0)}); }},
    {"Softsign", [](Call& c) -> Results { return softsign(c.input(0)); }},
    {"SparseSoftmaxCrossEntropyWithLogits", sparse_cross_entropy, "loss backprop"},
};

}  // namespace

std::span<const Operator> network_operators() { return kOperators; }

}  // namespace kiln::tensorflow
