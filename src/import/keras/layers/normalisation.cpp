#include "import/common/normalisation.h"

#include <algorithm>

#include "import/keras/call.h"

namespace kiln::keras {
namespace {

Ints axes_of(const Call& in, Value x) {
  Ints axes = normalise_axes(in["axis"].is_none() ? Ints{-1} : in["axis"].integers(), x.rank());
  std::ranges::sort(axes);
  return axes;
}

// Shapes weights that have the sizes of `axes` to broadcast against x.
Value spread(Value weights, Value x, const Ints& axes) {
  if (axes.size() == 1) return along_axis(weights, axes[0], x.rank());
  if (axes.empty() || weights.rank() == x.rank() || weights.rank() == 0) return weights;
  Ints others = axis_range(0, x.rank());
  std::erase_if(others, [&](std::int64_t axis) { return std::ranges::count(axes, axis) > 0; });
  return unsqueeze(weights, others);
}

std::optional<Value> spread_weight(Call& in, bool present, Value x, const Ints& axes) {
  return present ? std::optional(spread(in.weight(), x, axes)) : std::nullopt;
}

bool has_gamma(const Object& config) { return config["scale"].flag(true) || config["rms_scaling"].flag(); }
bool has_beta(const Object& config) { return config["center"].flag(true) && !config["rms_scaling"].flag(); }

WeightGroups gamma_and_beta(const Object& config) {
  return {{"", (has_gamma(config) ? 1 : 0) + (has_beta(config) ? 1 : 0)}};
}

WeightGroups batch_norm_weights(const Object& config) {
  return {{"", gamma_and_beta(config)[0].trainable, config["renorm"].flag() ? 5 : 2}};
}

Value scale_and_centre(Call& in, Value y, const Ints& axes) {
  const std::optional<Value> gamma = spread_weight(in, has_gamma(*in.layer().config), y, axes);
  return affine(y, gamma, spread_weight(in, has_beta(*in.layer().config), y, axes));
}

Object batch_normalization(Call& in) {
  const Value x = in.real_input();
  const Ints axes = axes_of(in, x);
  const double epsilon = in["epsilon"].real(1e-3);
  if (in.is_training() && in["trainable"].flag(true)) {
    Ints others = axis_range(0, x.rank());
    std::erase_if(others, [&](std::int64_t axis) { return std::ranges::count(axes, axis) > 0; });
    return scale_and_centre(in, standardise(x, others, epsilon), axes);
  }
  const std::optional<Value> gamma = spread_weight(in, has_gamma(*in.layer().config), x, axes);
  const std::optional<Value> beta = spread_weight(in, has_beta(*in.layer().config), x, axes);
  const Value centre = spread(in.weight(), x, axes);
  return batch_norm(x, centre, spread(in.weight(), x, axes), gamma, beta, epsilon);
}

Object layer_normalization(Call& in) {
  const Value x = in.real_input();
  const Ints axes = axes_of(in, x);
  const double epsilon = in["epsilon"].real(1e-3);
  // Despite its name, rms_scaling divides by the standard deviation.
  const Value y =
      in["rms_scaling"].flag() ? x * apply(Fn::kRsqrt, {variance(x, axes) + epsilon}) : standardise(x, axes, epsilon);
  return scale_and_centre(in, y, axes);
}

Object group_normalization(Call& in) {
  const Value x = in.real_input();
  const std::int64_t axis = in["axis"].integer(-1);
  const std::int64_t groups = in["groups"].integer() == -1 ? x.dim(axis) : in["groups"].integer();
  const Value y = group_norm(move_axis(x, axis, -1), groups, in["epsilon"].real(1e-3));
  return move_axis(scale_and_centre(in, y, {x.rank() - 1}), -1, axis);
}

Object rms_normalization(Call& in) {
  const Value x = in.real_input();
  const Ints axes = axes_of(in, x);
  return rms_normalise(x, axes, in["epsilon"].real(1e-6)) * spread(in.weight(), x, axes);
}

// The statistics are settings, or weights that adapt() has set.
Object normalization(Call& in) {
  const Value x = in.real_input();
  const Ints axes = in["axis"].is_none() ? Ints() : axes_of(in, x);
  const auto statistic = [&](std::string_view name) {
    return spread(in[name].is_none() ? in.weight() : in.tensor(in[name], x.dtype()), x, axes);
  };
  const Value centre = statistic("mean");
  const Value deviation = maximum(apply(Fn::kSqrt, {statistic("variance")}), 1e-7);
  return in["invert"].flag() ? x * deviation + centre : (x - centre) / deviation;
}

}  // namespace

Rules normalisation_layers() {
  return {
      {"BatchNormalization BatchNormalizationV1 SyncBatchNormalization", batch_normalization, Mask::kPassed,
       batch_norm_weights},
      {"GroupNormalization", group_normalization, Mask::kPassed, gamma_and_beta},
      {"LayerNormalization", layer_normalization, Mask::kPassed, gamma_and_beta},
      {"RMSNormalization", rms_normalization, Mask::kOwn, weight_count<1>},
      {"UnitNormalization", [](Call& in) { return l2_normalise(in.real_input(), axes_of(in, in.input()), 1e-12); },
       Mask::kPassed},
      {"Normalization", normalization, Mask::kPassed,
       [](const Object& config) { return WeightGroups{{"", 0, config["mean"].is_none() ? 3 : 0}}; }},
      {"Rescaling",
       [](Call& in) {
         const Value x = in.real_input();
         return x * in.tensor(in["scale"], x.dtype()) + in.tensor(in["offset"], x.dtype());
       },
       Mask::kPassed},
  };
}

}  // namespace kiln::keras
