#include "import/common/tf_resize.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "import/common/windows.h"

namespace kiln::tf {
namespace {

using Kind = op::Reduce::Kind;

Value to_float(Value x) { return cast(x, DType::kFloat32); }
Value round_down(Value x) { return apply(Fn::kFloor, {x}); }

Value checked_size(Value images, Value size) {
  if (images.rank() != 4) {
    throw Error(fmt::format("the images must be [batch, height, width, channels], not {}", to_string(images.type())));
  }
  if (is_float(size.dtype()) || size.rank() != 1 || (size.dim(0) != 2 && size.dim(0) != kUnknown)) {
    throw Error(fmt::format("the new size must be two integers, not {}", to_string(size.type())));
  }
  return size.dim(0) == 2 ? cast(size, DType::kInt64) : reshape(cast(size, DType::kInt64), Shape{2});
}

// One spatial axis of a resize. Positions are worked out in float32, as TensorFlow does.
struct Axis {
  Axis(Value images, Value size, int axis)
      : index(axis), input(dims_of(images, {axis})), output(slice(size, 0, axis - 1, axis)) {}

  // Each cell's number, as a column [output, 1] or a row [input].
  Value output_cells() const { return unsqueeze(to_float(apply(op::Iota{0}, {output})), {1}); }
  Value input_cells() const { return to_float(apply(op::Iota{0}, {input})); }

  Value ratio(ResizeGrid grid) const {
    const Value plain = to_float(input) / to_float(output);
    if (grid != ResizeGrid::kAlignCorners) return plain;
    return select(output > 1, to_float(input - 1) / to_float(apply(Fn::kMax, {output - 1, 1})), plain);
  }

  int index;
  Value input;   // int64[1]
  Value output;  // int64[1]
};

// Mixes the cells along an axis by weights [output, input].
Value mix(Value images, int axis, Value weights) {
  if (axis == 2) return matmul(weights, images);
  return transpose(matmul(weights, transpose(images, {0, 2, 1, 3})), {0, 2, 1, 3});
}

// Rows that add up to nothing stay as they are.
Value normalise_rows(Value weights) {
  const Value total = reduce(Kind::kSum, weights, {1}, true);
  return weights / select(apply(Fn::kAbs, {total}) > 1e-35, total, 1);
}

Value keys_cubic(Value distance, double a) {
  const Value near = ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  const Value far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
  return select(distance <= 1, near, select(distance < 2, far, 0));
}

Value kernel_weights(std::string_view kernel, Value x) {
  if (kernel == "triangle") return apply(Fn::kRelu, {1 - x});
  if (kernel == "keyscubic") return keys_cubic(x, -0.5);
  if (kernel == "box") return select(x < 0.5, 1, select(x <= 0.5, 0.5, 0));
  if (kernel == "gaussian") return select(x < 1.5, apply(Fn::kExp, {x * x * -2}), 0);
  if (kernel == "mitchellcubic") {
    const Value near = (7.0 / 6 * x - 2) * x * x + 8.0 / 9;
    const Value far = ((-7.0 / 18 * x + 2) * x - 10.0 / 3) * x + 16.0 / 9;
    return select(x < 1, near, select(x < 2, far, 0));
  }
  if (kernel == "lanczos1" || kernel == "lanczos3" || kernel == "lanczos5") {
    const double radius = kernel.back() - '0';
    const Value angle = x * std::numbers::pi;
    const Value lobes = radius * apply(Fn::kSin, {angle}) * apply(Fn::kSin, {angle / radius}) / (angle * angle);
    return select(x > radius, 0, select(x <= 1e-3, 1, lobes));
  }
  throw Error(fmt::format("the resize method \"{}\" is not supported", kernel));
}

// The cells that TensorFlow's nearest resize picks, if its float32 arithmetic makes them differ from the exact ones.
std::optional<Ints> inexact_nearest_cells(std::int64_t input, std::int64_t output, ResizeGrid grid) {
  constexpr std::int64_t kLargestChecked = 1 << 16;
  if (std::min(input, output) < 1 || std::max(input, output) > kLargestChecked) return std::nullopt;
  const bool aligned = grid == ResizeGrid::kAlignCorners && output > 1;
  const std::int64_t from = input - aligned;
  const std::int64_t to = output - aligned;
  const float ratio = static_cast<float>(from) / static_cast<float>(to);
  const bool centred = grid == ResizeGrid::kHalfPixel;
  Ints cells;
  bool differs = false;
  for (std::int64_t cell = 0; cell < output; ++cell) {
    const float position = (static_cast<float>(cell) + (centred ? 0.5F : 0.0F)) * ratio;
    cells.push_back(std::min<std::int64_t>(aligned ? std::lround(position) : std::floor(position), input - 1));
    differs |= cells.back() != ((2 * cell + centred) * from + aligned * to) / (2 * to);
  }
  return differs ? std::optional(cells) : std::nullopt;
}

// Where the cells of each crop lie along one axis of the image: [n, cells].
Value crop_positions(const Axis& axis, Value boxes) {
  const Value low = slice(boxes, 1, axis.index - 1, axis.index);
  const Value high = slice(boxes, 1, axis.index + 1, axis.index + 2);
  const Value last = to_float(axis.input - 1);
  const Value step = (high - low) * last / to_float(apply(Fn::kMax, {axis.output - 1, 1}));
  return select(axis.output > 1, low * last + squeeze(axis.output_cells(), {1}) * step, 0.5 * (low + high) * last);
}

}  // namespace

Value resize_nearest(Value images, Value size, ResizeGrid grid) {
  size = checked_size(images, size);
  op::Resize resize{.axes = {1, 2}};
  if (grid == ResizeGrid::kHalfPixel) resize.grid = op::Resize::Grid::kTfHalfPixelForNearest;
  if (grid == ResizeGrid::kAlignCorners) {
    resize.grid = op::Resize::Grid::kAlignCorners;
    resize.rounding = op::Resize::Rounding::kHalfUp;
  }
  const PartialInts sizes = *images.graph->partial_ints(size.id);
  for (const int axis : {1, 2}) {
    if (const auto cells = inexact_nearest_cells(images.dim(axis), sizes[axis - 1].value_or(kUnknown), grid)) {
      images = gather(images, ints(*images.graph, *cells), axis);
    }
  }
  return resize_to(images, resize, size);
}

Value resize_bilinear(Value images, Value size, ResizeGrid grid) {
  size = checked_size(images, size);
  op::Resize resize{.axes = {1, 2}, .filter = op::Resize::Filter::kLinear};
  if (grid == ResizeGrid::kHalfPixel) resize.grid = op::Resize::Grid::kHalfPixel;
  if (grid == ResizeGrid::kAlignCorners) resize.grid = op::Resize::Grid::kAlignCorners;
  return resize_to(to_float(images), resize, size);
}

// Not op::Resize's cubic filter: TensorFlow rounds each position to 1/1024 of a cell, which moves the third digit.
Value resize_bicubic(Value images, Value size, ResizeGrid grid) {
  constexpr double kSteps = 1024;
  size = checked_size(images, size);
  Value result = to_float(images);
  const bool centred = grid == ResizeGrid::kHalfPixel;
  const Value offsets = constant(*images.graph, tensor_of({DType::kFloat32, {4}}, {-1, 0, 1, 2}));
  for (const Axis& axis : {Axis(images, size, 1), Axis(images, size, 2)}) {
    const Value cells = axis.output_cells();
    const Value position = centred ? (cells + 0.5) * axis.ratio(grid) - 0.5 : cells * axis.ratio(grid);
    const Value fraction = apply(Fn::kRound, {(position - round_down(position)) * kSteps}) / kSteps;
    const Value taps = cast(round_down(position) + offsets, DType::kInt64);
    const Value inside = clamp(taps, 0, axis.input - 1);
    Value weights = keys_cubic(apply(Fn::kAbs, {fraction - offsets}), centred ? -0.5 : -0.75);
    if (centred) weights = normalise_rows(select(apply(Fn::kEqual, {taps, inside}), weights, 0));
    weights = unsqueeze(weights, axis.index == 1 ? Ints{2, 3} : Ints{2});
    result = reduce(Kind::kSum, gather(result, inside, axis.index) * weights, {axis.index + 1}, false);
  }
  return result;
}

Value resize_area(Value images, Value size, ResizeGrid grid) {
  size = checked_size(images, size);
  Value result = to_float(images);
  for (const Axis& axis : {Axis(images, size, 1), Axis(images, size, 2)}) {
    const Value ratio = axis.ratio(grid);
    const Value start = axis.output_cells() * ratio;
    const Value end = (axis.output_cells() + 1) * ratio;
    const Value cells = axis.input_cells();
    // The last cell stands for everything past the edge.
    const Value covered_end = select(cells + 1 < to_float(axis.input), apply(Fn::kMin, {end, cells + 1}), end);
    result = mix(result, axis.index, apply(Fn::kRelu, {covered_end - apply(Fn::kMax, {start, cells})}) / ratio);
  }
  return result;
}

Value scale_and_translate(Value images, Value size, Value scale, Value translation, std::string_view kernel,
                          bool antialias) {
  size = checked_size(images, size);
  Value result = to_float(images);
  for (const Axis& axis : {Axis(images, size, 1), Axis(images, size, 2)}) {
    const Value ratio = 1 / slice(scale, 0, axis.index - 1, axis.index);
    const Value position =
        (axis.output_cells() + 0.5) * ratio - ratio * slice(translation, 0, axis.index - 1, axis.index);
    Value distance = axis.input_cells() + 0.5 - position;
    if (antialias) distance = distance * (1 / apply(Fn::kMax, {ratio, 1}));
    const Value weights = normalise_rows(kernel_weights(kernel, apply(Fn::kAbs, {distance})));
    const Value inside = apply(Fn::kBitAnd, {position >= 0, position <= to_float(axis.input)});
    result = mix(result, axis.index, select(inside, weights, 0));
  }
  return result;
}

Value resize(Value images, Value size, std::string_view method, bool antialias) {
  if (images.rank() == 3) return squeeze(resize(unsqueeze(images, {0}), size, method, antialias), {0});
  if (method == "nearest") return resize_nearest(images, size, ResizeGrid::kHalfPixel);
  if (method == "area") return resize_area(images, size, ResizeGrid::kLegacy);
  if (method == "bilinear" && !antialias) return resize_bilinear(images, size, ResizeGrid::kHalfPixel);
  if (method == "bicubic" && !antialias) return resize_bicubic(images, size, ResizeGrid::kHalfPixel);
  const std::string_view kernel = method == "bilinear" ? "triangle" : method == "bicubic" ? "keyscubic" : method;
  const Value scale = to_float(checked_size(images, size)) / to_float(dims_of(images, {1, 2}));
  const Value still = constant(*images.graph, filled({DType::kFloat32, {2}}, 0));
  return scale_and_translate(images, size, scale, still, kernel, antialias);
}

Value crop_and_resize(Value images, Value boxes, Value owners, Value size, bool nearest, float outside) {
  size = checked_size(images, size);
  const Axis rows(images, size, 1);
  const Axis columns(images, size, 2);
  const Value y = unsqueeze(crop_positions(rows, boxes), {2, 3});
  const Value x = unsqueeze(crop_positions(columns, boxes), {1, 3});
  const Value column_shape = concat({dims_of(boxes, {0}), size, ints(*images.graph, {1})}, 0);
  const Value owner = broadcast(unsqueeze(cast(owners, DType::kInt64), {1, 2, 3}), column_shape);
  const auto pixels = [&](Value row, Value column) {
    const auto index = [&](Value cell, const Axis& axis) {
      return broadcast(clamp(cast(cell, DType::kInt64), 0, axis.input - 1), column_shape);
    };
    return to_float(apply(op::GatherNd{}, {images, concat({owner, index(row, rows), index(column, columns)}, 3)}));
  };
  const auto between = [](Value position, const auto& at) {
    const Value low = at(round_down(position));
    return low + (at(apply(Fn::kCeil, {position})) - low) * (position - round_down(position));
  };
  const auto along_row = [&](Value row) { return between(x, [&](Value column) { return pixels(row, column); }); };
  const Value crops = nearest ? pixels(round_down(y + 0.5), round_down(x + 0.5)) : between(y, along_row);
  const auto within = [](Value position, const Axis& axis) {
    return apply(Fn::kBitAnd, {position >= 0, position <= to_float(axis.input - 1)});
  };
  return select(apply(Fn::kBitAnd, {within(y, rows), within(x, columns)}), crops, outside);
}

}  // namespace kiln::tf
