#include "import/onnx/operators/resize.h"

#include <algorithm>

#include "import/common/interpolation.h"

namespace kiln::onnx {
namespace {

using Filter = op::Resize::Filter;
using Grid = op::Resize::Grid;
using Rounding = op::Resize::Rounding;

// The new size and the scale of one axis. A scale of 0 stands for the ratio of the sizes.
struct Target {
  std::int64_t axis = 0;
  Value size;
  Value scale;
};

std::string grid_name(const Call& in) {
  return in.text("coordinate_transformation_mode", in.opset() < 11 ? "asymmetric" : "half_pixel");
}

op::Resize method_of(const Call& in) {
  op::Resize how;
  how.filter = choose<Filter>("mode", in.text("mode", "nearest"),
                              {{"nearest", Filter::kNearest},
                               {"linear", Filter::kLinear},
                               {"bilinear", Filter::kLinear},
                               {"cubic", Filter::kCubic}});
  how.grid = choose<Grid>("coordinate_transformation_mode", grid_name(in),
                          {{"asymmetric", Grid::kAsymmetric},
                           {"half_pixel", Grid::kHalfPixel},
                           {"half_pixel_symmetric", Grid::kHalfPixelSymmetric},
                           {"pytorch_half_pixel", Grid::kPytorchHalfPixel},
                           {"align_corners", Grid::kAlignCorners},
                           {"tf_half_pixel_for_nn", Grid::kTfHalfPixelForNearest},
                           {"tf_crop_and_resize", Grid::kAlignCorners}});
  how.rounding =
      choose<Rounding>("nearest_mode", in.text("nearest_mode", in.opset() < 11 ? "floor" : "round_prefer_floor"),
                       {{"floor", Rounding::kFloor},
                        {"ceil", Rounding::kCeil},
                        {"round_prefer_floor", Rounding::kHalfDown},
                        {"round_prefer_ceil", Rounding::kHalfUp}});
  how.cubic_coefficient = static_cast<float>(in.real("cubic_coeff_a", -0.75));
  how.exclude_outside = in.flag("exclude_outside");
  return how;
}

Value real_size(Value x, std::int64_t axis) { return cast(size_of(x, axis), DType::kFloat32); }

std::vector<Target> targets_from_scales(Value x, const Ints& axes, Value scales) {
  std::vector<Target> targets;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Value scale = folded(cast(pick(scales, 0, static_cast<std::int64_t>(i)), DType::kFloat32));
    const double factor = scale.constant() != nullptr ? to_doubles(*scale.constant())[0] : 0;
    if (factor == 1) continue;
    if (factor > 1 && factor < 1e6 && factor == static_cast<int>(factor)) {
      targets.push_back({axes[i], size_of(x, axes[i]) * factor, scalar_like(scale, 0)});
    } else {
      targets.push_back({axes[i], cast(real_size(x, axes[i]) * scale, DType::kInt64), scale});
    }
  }
  return targets;
}

std::vector<Target> targets_from_sizes(const Call& in, Value x, const Ints& axes, Value sizes) {
  const std::string policy = in.text("keep_aspect_ratio_policy", "stretch");
  std::vector<Target> targets;
  std::vector<Value> ratios;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Value size = folded(pick(sizes, 0, static_cast<std::int64_t>(i)));
    targets.push_back({axes[i], size, scalar_constant(in.graph(), DType::kFloat32, 0)});
    if (policy != "stretch") ratios.push_back(cast(size, DType::kFloat32) / real_size(x, axes[i]));
  }
  if (policy == "stretch") return targets;
  const Value scale = combine(
      choose<Fn>("keep_aspect_ratio_policy", policy, {{"not_larger", Fn::kMin}, {"not_smaller", Fn::kMax}}), ratios);
  for (Target& target : targets)
    target = {target.axis, cast(real_size(x, target.axis) * scale + 0.5, DType::kInt64), scale};
  return targets;
}

std::vector<Target> targets_of(const Call& in, const Ints& axes) {
  const Value x = in.input(0);
  const auto per_axis = [&](Value list) {
    require(list.rank() == 1 && (list.dim(0) == kUnknown || list.dim(0) == std::ssize(axes)),
            "there must be a scale or a size for each axis");
    return list;
  };
  if (in.has("scales")) {
    return targets_from_scales(x, axes,
                               per_axis(floats(in.graph(), {std::ssize(in.reals("scales"))}, in.reals("scales"))));
  }
  if (in.has_input(3) && in.input(3).shape() != Shape{0}) return targets_from_sizes(in, x, axes, per_axis(in.input(3)));
  return targets_from_scales(x, axes, per_axis(in.input(in.opset() < 11 ? 1 : 2)));
}

bool changes_nothing(Value x, const Target& target) {
  const std::optional<Tensor> size = known(target.size);
  const std::optional<Tensor> scale = known(target.scale);
  return size && scale && to_ints(*size)[0] == x.dim(target.axis) && uniform_value(*scale) == 0;
}

// Antialiasing and regions of interest are beyond the primitive, so they are products with a matrix of weights.
Value resize_by_matrices(const Call& in, const op::Resize& how, const Ints& axes, const std::vector<Target>& targets) {
  const bool crops = grid_name(in) == "tf_crop_and_resize";
  require(how.filter != Filter::kNearest, "tf_crop_and_resize needs linear or cubic interpolation");
  Value x = cast(in.input(0), DType::kFloat32);
  Value outside = scalar_constant(in.graph(), DType::kBool, 0);
  for (const Target& target : targets) {
    const Value old_size = real_size(x, target.axis);
    const Value new_size = cast(target.size, DType::kFloat32);
    const Value scale = select(equal(target.scale, 0), new_size / old_size, target.scale);
    Value centres = sample_centres(how.grid, old_size, new_size, scale);
    if (crops) {
      const std::int64_t i = std::ranges::find(axes, target.axis) - axes.begin();
      const Value start = cast(pick(in.input(1), 0, i), DType::kFloat32);
      const Value end = cast(pick(in.input(1), 0, i + std::ssize(axes)), DType::kFloat32);
      centres = start * (old_size - 1) + (end - start) * select(new_size > 1, centres, (old_size - 1) / 2);
      outside = logical_or(outside, along_axis(logical_or(centres<0, centres> old_size - 1), target.axis, x.rank()));
    }
    x = resample_axis(x, target.axis, centres, in.flag("antialias") ? minimum(scale, 1) : scalar_like(scale, 1), how);
  }
  if (crops) x = select(outside, in.real("extrapolation_value", 0), x);
  return cast(is_float(in.input(0).dtype()) ? x : apply(Fn::kRound, {x}), in.input(0).dtype());
}

}  // namespace

Results resize(const Call& in) {
  const Value x = in.input(0);
  op::Resize how = method_of(in);
  const Ints axes = normalise_axes(in.integers("axes", axis_range(0, x.rank())), x.rank());
  std::vector<Target> targets = targets_of(in, axes);
  if (grid_name(in) == "tf_crop_and_resize") {
    require(in.has_input(3), "tf_crop_and_resize needs sizes, not scales");
    return resize_by_matrices(in, how, axes, targets);
  }
  std::erase_if(targets, [&](const Target& target) { return changes_nothing(x, target); });
  if (targets.empty()) return x;
  // ONNX aligns corners to the size before it is rounded, and exporters and ONNX Runtime to the rounded one. Fixed
  // scales come from an exporter, so only the others follow ONNX.
  const bool aligns_unrounded = how.grid == Grid::kAlignCorners &&
                                std::ranges::any_of(targets, [](const Target& target) { return !known(target.scale); });
  if ((in.flag("antialias") || aligns_unrounded) && how.filter != Filter::kNearest)
    return resize_by_matrices(in, how, axes, targets);

  // Before opset 11, nearest rounds up when it shrinks.
  const auto shrinks = [](const Target& target) {
    const std::optional<Tensor> scale = known(target.scale);
    return scale && to_doubles(*scale)[0] > 0 && to_doubles(*scale)[0] < 1;
  };
  if (in.opset() < 11 && how.filter == Filter::kNearest && std::ranges::any_of(targets, shrinks)) {
    require(std::ranges::all_of(targets, shrinks), "before opset 11, nearest cannot shrink one axis and grow another");
    how.rounding = Rounding::kCeil;
  }

  std::vector<Value> sizes;
  std::vector<Value> scales;
  for (const Target& target : targets) {
    how.axes.push_back(target.axis);
    sizes.push_back(target.size);
    scales.push_back(target.scale);
  }
  return apply(how, {x, folded(stack(sizes, 0)), folded(stack(scales, 0))});
}

}  // namespace kiln::onnx
