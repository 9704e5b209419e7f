#include "import/common/normalisation.h"

#include "import/onnx/call.h"

namespace kiln::onnx {
namespace {

double epsilon(const Call& in) { return in.real("epsilon", 1e-5); }

Results batch_normalization(const Call& in) {
  const Value x = channels_last(in.input(0));
  const auto normalise = [&](Value centre, Value spread) {
    return channels_first(batch_norm(x, centre, spread, in.input(1), in.input(2), epsilon(in)));
  };
  require(in.input(3).rank() == 1, "statistics for each position (spatial=0) are not supported");
  if (!in.flag("training_mode")) return normalise(in.input(3), in.input(4));
  const Ints axes = axis_range(0, x.rank() - 1);
  const Value centre = mean(widened(x), axes, false);
  const Value spread = variance(widened(x), axes, false);
  const double momentum = in.real("momentum", 0.9);
  const auto running = [&](Value old, Value now) { return old * momentum + cast(now, old.dtype()) * (1 - momentum); };
  return std::vector{normalise(centre, spread), running(in.input(3), centre), running(in.input(4), spread)};
}

Results instance_normalization(const Call& in) {
  const Value x = channels_last(in.input(0));
  return channels_first(affine(standardise(x, axis_range(1, x.rank() - 1), epsilon(in)), in.input(1), in.input(2)));
}

Results group_normalization(const Call& in) {
  const Value x = channels_last(in.input(0));
  const std::int64_t groups = in.integer("num_groups");
  const Value normalised = group_norm(x, groups, epsilon(in));
  // Before opset 21, there is a scale and a bias for each group.
  const auto per_channel = [&](Value weights) {
    return gather(weights, count_to(size_of(x, -1)) / (size_of(x, -1) / size_of(weights, 0)), 0);
  };
  return channels_first(affine(normalised, per_channel(in.input(1)), per_channel(in.input(2))));
}

Ints trailing_axes(const Call& in) {
  const int rank = in.input(0).rank();
  return axis_range(normalise_axis(in.integer("axis", -1), rank), rank);
}

Results layer_normalization(const Call& in) {
  const Value x = in.input(0);
  const Ints axes = trailing_axes(in);
  const Value y = affine(standardise(x, axes, epsilon(in)), in.input(1), in.optional_input(2));
  if (in.output_count() == 1) return y;
  const Value wide = cast(x, dtype_from(in.integer("stash_type", 1)));
  return std::vector{y, mean(wide, axes), apply(Fn::kRsqrt, {variance(wide, axes) + epsilon(in)})};
}

Results lp_normalization(const Call& in) {
  const Value x = widened(in.input(0));
  const Ints axes{in.integer("axis", -1)};
  const std::int64_t p = in.integer("p", 2);
  require(p == 1 || p == 2, "p must be 1 or 2");
  const Value norm = p == 1 ? sum(apply(Fn::kAbs, {x}), axes) : apply(Fn::kSqrt, {sum(x * x, axes)});
  return cast(select(equal(norm, 0), 0, x / norm), in.input(0).dtype());
}

Results mean_variance_normalization(const Call& in) {
  const Value x = widened(in.input(0));
  const Ints axes = in.integers("axes", Ints{0, 2, 3});
  return cast((x - mean(x, axes)) / (apply(Fn::kSqrt, {variance(x, axes)}) + 1e-9), in.input(0).dtype());
}

Results lrn(const Call& in) {
  const std::int64_t size = in.integer("size");
  require(size >= 1, "size must be positive");
  const double alpha = in.real("alpha", 1e-4) / static_cast<double>(size);
  return channels_first(local_response_norm(channels_last(in.input(0)), (size - 1) / 2, size / 2, in.real("bias", 1),
                                            alpha, in.real("beta", 0.75)));
}

}  // namespace

Operators normalisation_operators() {
  return {
      {"BatchNormalization", batch_normalization},
      {"GroupNormalization", group_normalization},
      {"InstanceNormalization", instance_normalization},
      {"LayerNormalization", layer_normalization},
      {"LpNormalization", lp_normalization},
      {"LRN", lrn},
      {"MeanVarianceNormalization", mean_variance_normalization},
      {"RMSNormalization",
       [](const Call& in) {
         const Value scale = in.input(1);
         return cast(rms_normalise(in.input(0), trailing_axes(in), epsilon(in)), scale.dtype()) * scale;
       }},
  };
}

}  // namespace kiln::onnx
