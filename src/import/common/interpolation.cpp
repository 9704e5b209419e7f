#include "import/common/interpolation.h"

#include "import/common/arithmetic.h"
#include "import/common/arrange.h"
#include "import/common/constants.h"
#include "import/common/problems.h"

namespace kiln {
namespace {

using Filter = op::Resize::Filter;
using Grid = op::Resize::Grid;

Value filter_weight(const op::Resize& how, Value distance) {
  const Value d = apply(Fn::kAbs, {distance});
  if (how.filter == Filter::kLinear) return maximum(1 - d, 0);
  const double a = how.cubic_coefficient;
  return select(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, select(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0));
}

}  // namespace

Value sample_centres(Grid grid, Value old_size, Value new_size, Value scale) {
  const Value cell = cast(count_to(new_size), DType::kFloat32);
  const Value half_pixel = (cell + 0.5) / scale - 0.5;
  switch (grid) {
    case Grid::kAsymmetric:
      return cell / scale;
    case Grid::kHalfPixel:
      return half_pixel;
    case Grid::kPytorchHalfPixel:
      return select(new_size > 1, half_pixel, 0);
    case Grid::kAlignCorners:
      return cell * (old_size - 1) / maximum(old_size * scale - 1, 1);
    case Grid::kHalfPixelSymmetric:
      return half_pixel + (old_size - new_size / scale) / 2;
    case Grid::kTfHalfPixelForNearest:
      return half_pixel + 0.5;
  }
  bug("unknown grid");
}

Value resample_axis(Value x, std::int64_t axis, Value centres, Value sharpness, const op::Resize& how) {
  const Value size = size_of(x, axis);
  const Value margin = how.exclude_outside ? scalar_like(size, 0) : cast(2 / sharpness + 2, DType::kInt64);
  const Value cells = count_to(size + 2 * margin) - margin;
  Value weights = filter_weight(how, (unsqueeze(cast(cells, DType::kFloat32), {1}) - centres) * sharpness);
  const Value total = sum(weights, {0});
  weights = weights / select(equal(total, 0), 1, total);
  if (!how.exclude_outside) {
    // Cells past the edge hold the edge's value.
    weights = matmul(cast(one_hot(clamp(cells, 0, size - 1), size, 0), DType::kFloat32), weights);
  }
  return move_axis(matmul(move_axis(x, axis, -1), cast(weights, x.dtype())), -1, axis);
}

std::vector<Tap> taps_around(Value position, Filter filter) {
  if (filter == Filter::kNearest)
    return {{cast(apply(Fn::kRound, {position}), DType::kInt64), scalar_like(position, 1)}};
  const int radius = filter == Filter::kLinear ? 1 : 2;
  const Value below = apply(Fn::kFloor, {position});
  std::vector<Tap> taps;
  for (int offset = 1 - radius; offset <= radius; ++offset) {
    const Value cell = below + offset;
    taps.push_back({cast(cell, DType::kInt64), filter_weight({.filter = filter}, cell - position)});
  }
  return taps;
}

Tap zero_outside(const Tap& tap, Value size) {
  const Value index = clamp(tap.index, 0, size - 1);
  return {index, select(equal(index, tap.index), tap.weight, 0)};
}

Value interpolate(Value x, Value batch, const std::vector<std::vector<Tap>>& taps) {
  require(x.rank() == std::ssize(taps) + 2 && taps.size() <= 4, "the input has the wrong rank");
  std::vector<Tap> corners{{cast(batch, DType::kInt64), scalar_like(x, 1)}};
  for (std::size_t axis = 0; axis < taps.size(); ++axis) {
    const Value size = size_of(x, static_cast<std::int64_t>(axis) + 1);
    std::vector<Tap> next;
    for (const Tap& corner : corners) {
      for (const Tap& tap : taps[axis]) {
        next.push_back({corner.index * size + tap.index, corner.weight * cast(tap.weight, x.dtype())});
      }
    }
    corners = std::move(next);
  }
  const Value cells = merge_axes(x, 0, x.rank() - 1);
  std::vector<Value> terms;
  terms.reserve(corners.size());
  for (const Tap& corner : corners) terms.push_back(gather(cells, corner.index, 0) * unsqueeze(corner.weight, {-1}));
  return combine(Fn::kAdd, terms);
}

}  // namespace kiln
