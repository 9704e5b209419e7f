#include "import/common/interpolation.h"
#include "import/onnx/call.h"
#include "import/onnx/operators/convolution.h"
#include "import/onnx/operators/resize.h"

namespace kiln::onnx {
namespace {

using Filter = op::Resize::Filter;

// Mirrors `position` into [low, high].
Value reflect(Value position, Value low, Value high) {
  const Value span = maximum(high - low, 1e-30);
  return low + span - apply(Fn::kAbs, {apply(Fn::kMod, {position - low, 2 * span}) - span});
}

Results grid_sample(const Call& in) {
  enum class Outside : std::uint8_t { kZeros, kBorder, kReflection };
  const Value x = channels_last(widened(in.input(0)));
  const Value grid = widened(in.input(1));
  const auto filter = choose<Filter>("mode", in.text("mode", "linear"),
                                     {{"nearest", Filter::kNearest},
                                      {"linear", Filter::kLinear},
                                      {"bilinear", Filter::kLinear},
                                      {"cubic", Filter::kCubic},
                                      {"bicubic", Filter::kCubic}});
  const auto outside =
      choose<Outside>("padding_mode", in.text("padding_mode", "zeros"),
                      {{"zeros", Outside::kZeros}, {"border", Outside::kBorder}, {"reflection", Outside::kReflection}});
  std::vector<std::vector<Tap>> taps;
  for (int axis = 1; axis < x.rank() - 1; ++axis) {
    const Value size = size_of(x, axis);
    const Value low = scalar_like(grid, in.flag("align_corners") ? 0 : -0.5);
    const Value high = cast(size, grid.dtype()) - 1 - low;
    Value position = low + (pick(grid, -1, x.rank() - 2 - axis) + 1) / 2 * (high - low);
    if (outside == Outside::kReflection && filter == Filter::kNearest) position = reflect(position, low, high);
    for (Tap& tap : taps.emplace_back(taps_around(position, filter))) {
      if (outside == Outside::kReflection && filter != Filter::kNearest) {
        tap.index = cast(reflect(cast(tap.index, grid.dtype()), low, high) + 0.5, DType::kInt64);
      }
      tap = outside == Outside::kZeros ? zero_outside(tap, size) : Tap{clamp(tap.index, 0, size - 1), tap.weight};
    }
  }
  const Value batch = along_axis(count_to(size_of(x, 0)), 0, grid.rank() - 1);
  return cast(channels_first(interpolate(x, batch, taps)), in.input(0).dtype());
}

Results affine_grid(const Call& in) {
  const Value theta = in.input(0);
  const Value shape = slice(in.input(1), 0, 2, kToEnd);
  require(shape.dim(0) == 2 || shape.dim(0) == 3, "size must have 4 or 5 entries");
  std::vector<Value> coordinates;
  for (std::int64_t axis = shape.dim(0) - 1; axis >= 0; --axis) {
    const Value cell = cast(iota(shape, axis), theta.dtype());
    const Value size = cast(pick(shape, 0, axis), theta.dtype());
    coordinates.push_back((in.flag("align_corners") ? 2 * cell / maximum(size - 1, 1) : (2 * cell + 1) / size) - 1);
  }
  coordinates.push_back(fill(shape, theta.dtype(), 1));
  const Value points = merge_axes(stack(coordinates, -1), 0, shape.dim(0));
  return split_axis(matmul(points, swap_last_axes(theta)), 1, {shape});
}

// The samples of every region along one axis, on axes `bin_axis` and `bin_axis + 2` of [region, y, x, y step, x step].
struct RegionSamples {
  std::vector<Tap> taps;
  Value count;  // In each bin.
  Value used;   // Regions that need fewer samples than the largest leave the rest out.
};

RegionSamples sample_regions(const Call& in, Value x, int bin_axis, std::int64_t bins) {
  const bool half_pixel =
      choose<bool>("coordinate_transformation_mode",
                   in.text("coordinate_transformation_mode", in.opset() < 16 ? "output_half_pixel" : "half_pixel"),
                   {{"half_pixel", true}, {"output_half_pixel", false}});
  const Value regions = widened(in.input(1)) * in.real("spatial_scale", 1) - (half_pixel ? 0.5 : 0);
  const Value start = along_axis(pick(regions, 1, 2 - bin_axis), 0, 5);
  const Value extent = along_axis(pick(regions, 1, 4 - bin_axis), 0, 5) - start;
  const Value bin_size = (half_pixel ? extent : maximum(extent, 1)) / bins;
  const std::int64_t ratio = in.integer("sampling_ratio", 0);
  const Value count = ratio > 0 ? scalar_like(start, ratio) : apply(Fn::kCeil, {bin_size});
  const Value most = maximum(reduce(op::Reduce::Kind::kMax, count, axis_range(0, count.rank()), false), 1);
  const Value bin = along_axis(cast(count_to(scalar_like(start, bins)), start.dtype()), bin_axis, 5);
  const Value step = along_axis(cast(count_to(most), start.dtype()), bin_axis + 2, 5);
  const Value position = start + (bin + (step + 0.5) / maximum(count, 1)) * bin_size;

  const Value size = cast(size_of(x, bin_axis), start.dtype());
  RegionSamples samples{taps_around(clamp(position, 0, size - 1), Filter::kLinear), maximum(count, 1), step < count};
  const Value counted = logical_and(samples.used, logical_and(position >= -1, position <= size));
  for (Tap& tap : samples.taps) tap = zero_outside({tap.index, select(counted, tap.weight, 0)}, size_of(x, bin_axis));
  return samples;
}

Results roi_align(const Call& in) {
  const Value x = channels_last(widened(in.input(0)));
  const RegionSamples rows = sample_regions(in, x, 1, in.integer("output_height", 1));
  const RegionSamples columns = sample_regions(in, x, 2, in.integer("output_width", 1));
  const Value batch = along_axis(in.input(2), 0, 5);
  Value pooled;
  if (choose<bool>("mode", in.text("mode", "avg"), {{"avg", true}, {"max", false}})) {
    const Value samples = interpolate(x, batch, {rows.taps, columns.taps});
    pooled = sum(samples / unsqueeze(rows.count * columns.count, {-1}), {3, 4}, false);
  } else {
    // ONNX takes the largest weighted corner, not the largest sample.
    std::vector<Value> corners;
    for (const Tap& row : rows.taps) {
      for (const Tap& column : columns.taps) corners.push_back(interpolate(x, batch, {{row}, {column}}));
    }
    const Value used = unsqueeze(logical_and(rows.used, columns.used), {-1});
    pooled = reduce(op::Reduce::Kind::kMax, select(used, combine(Fn::kMax, corners), lowest_like(x)), {3, 4}, false);
    pooled = select(equal(pooled, lowest_like(x)), 0, pooled);
  }
  return cast(channels_first(pooled), in.input(0).dtype());
}

// Samples the cell under every tap, then applies the weights as a 1x1 convolution.
Results deform_conv(const Call& in) {
  const Value x = in.input(0);
  const Value weights = in.input(1);
  const Value offsets = in.input(2);
  require(x.rank() == 4 && weights.rank() == 4 && offsets.rank() == 4, "only two spatial axes are supported");
  const Window window = window_of(in, x, {weights.dim(2), weights.dim(3)});
  const std::int64_t groups = in.integer("offset_group", 1);
  const Value images = size_of(x, 0) * groups;
  const Value shape = int_list(in.graph(), {images, ints(in.graph(), window.size), sizes_of(offsets, 2, 4)});
  const Value shifts = reshape_to(offsets, {slice(shape, 0, 0, 3), 2, sizes_of(offsets, 2, 4)});
  std::vector<std::vector<Tap>> taps;
  for (int axis = 0; axis < 2; ++axis) {
    const Value cell = iota(shape, axis + 3) * window.strides[axis] + iota(shape, axis + 1) * window.dilations[axis] -
                       window.before[axis];
    for (Tap& tap : taps.emplace_back(taps_around(cast(cell, x.dtype()) + pick(shifts, 3, axis), Filter::kLinear))) {
      tap = zero_outside(tap, size_of(x, axis + 2));
    }
  }
  const Value grouped = channels_last(reshape_to(x, {images, size_of(x, 1) / groups, sizes_of(x, 2, 4)}));
  Value samples = interpolate(grouped, iota(shape, 0), taps);
  if (in.has_input(4)) samples = samples * reshape_to(in.input(4), {shape, 1});
  // [N, offset group, tap y, tap x, y, x, channel] to [N, y, x, (offset group, channel, tap y, tap x)]
  samples = merge_axes(transpose(split_axis(samples, 0, {size_of(x, 0), groups}), {0, 4, 5, 1, 6, 2, 3}), 3, 7);
  const Value filter = unsqueeze(merge_axes(weights, 1, 4), {1, 2});
  return channels_first(conv(samples, filter, in.optional_input(3), Window::unit({1, 1}), in.integer("group", 1)));
}

}  // namespace

Operators sampling_operators() {
  return {
      {"AffineGrid", affine_grid},
      {"DeformConv", deform_conv, "Two spatial axes."},
      {"GridSample", grid_sample},
      {"Resize", resize, "`tf_crop_and_resize` needs `sizes`, and linear or cubic interpolation."},
      {"RoiAlign", roi_align},
      {"Upsample", resize},
  };
}

}  // namespace kiln::onnx
