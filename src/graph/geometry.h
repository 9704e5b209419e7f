// Where the cells of a window, slice or resize lie, once sizes are known. Inference and every back end share these.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace kiln {

// `window` with explicit padding, for an input of shape [N, spatial..., C] whose spatial sizes are known.
Window explicit_window(const Window& window, const Shape& input);

struct SliceRange {
  std::int64_t start = 0;
  std::int64_t step = 1;
  std::int64_t count = 0;
};

SliceRange slice_range(std::int64_t extent, std::int64_t start, std::int64_t end, std::int64_t step);
// One range per axis of the operand, for an op::Slice with a static operand and constant bounds.
std::vector<SliceRange> slice_ranges(const Graph& graph, const Node& slice);

// Output cell o lies at (o * scale + offset) / divisor in the input. The three are whole numbers wherever the ratio
// of the sizes sets the scale, so that a cell which lands exactly on a rounding boundary is seen to.
struct ResizeAxis {
  double scale = 1;
  double offset = 0;
  double divisor = 1;
};

ResizeAxis resize_axis(op::Resize::Grid grid, std::int64_t input, std::int64_t output, float scale);

// Whether `given` is static, with the rank of `declared` and its fixed sizes.
bool shape_fits(const Shape& given, const Shape& declared);

// The shape that two shapes broadcast to, or nothing if they cannot.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);

}  // namespace kiln
