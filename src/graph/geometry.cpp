#include "graph/geometry.h"

#include <algorithm>
#include <cstdlib>

namespace kiln {

Window explicit_window(const Window& window, const Shape& input) {
  Window result = window;
  result.padding = Window::Padding::kExplicit;
  if (window.padding == Window::Padding::kExplicit) return result;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const std::int64_t extent = input[axis + 1];
    const std::int64_t stride = window.strides[axis];
    const std::int64_t covered = (ceil_div(extent, stride) - 1) * stride + window.span(axis);
    const std::int64_t total = std::max<std::int64_t>(covered - extent, 0);
    result.before[axis] = window.padding == Window::Padding::kSameUpper ? total / 2 : total - total / 2;
    result.after[axis] = total - result.before[axis];
  }
  return result;
}

SliceRange slice_range(std::int64_t extent, std::int64_t start, std::int64_t end, std::int64_t step) {
  if (step == 0) throw Error("a slice's step cannot be 0");
  // A longer step picks the same cell, and could overflow once multiplied by a stride.
  step = std::clamp(step, -extent - 1, extent + 1);
  const std::int64_t first = step > 0 ? 0 : -1;
  const auto place = [&](std::int64_t bound) {
    return std::clamp(bound < 0 ? bound + extent : bound, first, first + extent);
  };
  start = place(start);
  end = place(end);
  const std::int64_t distance = step > 0 ? end - start : start - end;
  if (distance <= 0) return {.step = step};
  return {.start = start, .step = step, .count = ceil_div(distance, std::abs(step))};
}

std::vector<SliceRange> slice_ranges(const Graph& graph, const Node& slice) {
  const auto bounds = [&](int operand) {
    const Tensor* constant = graph.constant(slice.inputs[operand]);
    ensure(constant != nullptr, "the slice's bounds are not constant");
    return constant->elements<std::int64_t>();
  };
  std::vector<SliceRange> ranges;
  for (const std::int64_t extent : graph.shape(slice.inputs[0])) ranges.push_back({.count = extent});
  const Ints& axes = slice.as<op::Slice>()->axes;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    ranges[axes[i]] = slice_range(ranges[axes[i]].count, bounds(1)[i], bounds(2)[i], bounds(3)[i]);
  }
  return ranges;
}

ResizeAxis resize_axis(op::Resize::Grid grid, std::int64_t input, std::int64_t output, float scale) {
  using Grid = op::Resize::Grid;
  if (output == 0) return {};
  const auto in = static_cast<double>(input);
  const auto out = static_cast<double>(output);
  // `from` cells of the input become `to` cells of the output.
  const double from = scale == 0 ? in : 1;
  const double to = scale == 0 ? out : scale;
  const ResizeAxis half_pixel = {2 * from, from - to, 2 * to};
  const ResizeAxis first_cell = {0, 0, 1};
  switch (grid) {
    case Grid::kAsymmetric:
      return {from, 0, to};
    case Grid::kHalfPixel:
      return half_pixel;
    case Grid::kPytorchHalfPixel:
      return output > 1 ? half_pixel : first_cell;
    case Grid::kAlignCorners:
      return output > 1 ? ResizeAxis{in - 1, 0, out - 1} : first_cell;
    case Grid::kHalfPixelSymmetric:
      return {2 * from, from - to + in * to - out * from, 2 * to};
    case Grid::kTfHalfPixelForNearest:
      return {2 * from, from, 2 * to};
  }
  bug("unknown resize grid");
}

bool shape_fits(const Shape& given, const Shape& declared) {
  return is_static(given) && std::ranges::equal(given, declared, [](std::int64_t size, std::int64_t fixed) {
           return fixed == kUnknown || size == fixed;
         });
}

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  auto size = result.end() - std::ssize(shorter);
  for (const std::int64_t other : shorter) {
    if (*size == 1 || (*size == kUnknown && other != 1)) {
      *size = other;
    } else if (other != *size && other != 1 && other != kUnknown) {
      return std::nullopt;
    }
    ++size;
  }
  return result;
}

}  // namespace kiln
