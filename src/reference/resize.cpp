#include "reference/resize.h"

#include "graph/geometry.h"
#include "reference/routines.h"
#include "reference/wide.h"

namespace kiln::reference {
namespace {

using Tap = Interpolation::Tap;

// For each axis, where each output cell lies in the input. Empty for an axis that is not resized.
std::vector<std::vector<double>> positions(const op::Resize& resize, const Signature& signature) {
  const Shape& from = signature.shape(0);
  const Shape& to = signature.result().shape;
  const std::vector<double> scales = to_doubles(signature.operands[2]);
  std::vector<std::vector<double>> result(from.size());
  for (std::size_t i = 0; i < resize.axes.size(); ++i) {
    const std::int64_t axis = resize.axes[i];
    if (from[axis] == 0) throw Error("an axis with no elements cannot be resized to one that has some");
    const ResizeAxis map = resize_axis(resize.grid, from[axis], to[axis], static_cast<float>(scales[i]));
    for (std::int64_t cell = 0; cell < to[axis]; ++cell) {
      result[axis].push_back((static_cast<double>(cell) * map.scale + map.offset) / map.divisor);
    }
  }
  return result;
}

void add_taps(const op::Resize& resize, double position, std::int64_t extent, std::int64_t stride,
              std::vector<Tap>& table) {
  const bool cubic = resize.filter == op::Resize::Filter::kCubic;
  const std::int64_t width = cubic ? 4 : 2;
  const std::int64_t first = static_cast<std::int64_t>(scalar::floor(position)) - cubic;
  double total = 0;
  for (std::int64_t index = first; index < first + width; ++index) {
    const double distance = scalar::abs(position - static_cast<double>(index));
    double weight = cubic ? scalar::cubic_weight<double>(distance, resize.cubic_coefficient) : 1 - distance;
    if (resize.exclude_outside && (index < 0 || index >= extent)) weight = 0;
    table.push_back({std::clamp<std::int64_t>(index, 0, extent - 1) * stride, weight});
    total += weight;
  }
  if (!resize.exclude_outside || total == 0) return;
  for (Tap& tap : std::span(table).last(width)) tap.weight /= total;
}

Routine nearest(const op::Resize& resize, const Signature& signature) {
  std::vector<Ints> sources;
  for (const std::vector<double>& axis : positions(resize, signature)) {
    const std::int64_t extent = signature.shape(0)[sources.size()];
    Ints& table = sources.emplace_back();
    for (const double position : axis) {
      const auto index = scalar::nearest_index<std::int64_t>(static_cast<int>(resize.rounding), position);
      table.push_back(std::clamp<std::int64_t>(index, 0, extent - 1));
    }
  }
  return remap(std::move(sources), signature);
}

}  // namespace

Interpolation::Interpolation(const op::Resize& resize, const Signature& signature) : shape_(signature.result().shape) {
  std::vector<std::vector<double>> places = positions(resize, signature);
  for (; !places.empty() && places.back().empty(); places.pop_back(), shape_.pop_back()) cell_size_ *= shape_.back();

  const Ints strides = dense_strides(signature.shape(0));
  for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
    std::vector<Tap>& table = tables_.emplace_back();
    for (std::int64_t i = 0; i < shape_[axis]; ++i) {
      if (places[axis].empty()) {
        table.push_back({i * strides[axis], 1});
      } else {
        add_taps(resize, places[axis][i], signature.shape(0)[axis], strides[axis], table);
      }
    }
  }
}

std::int64_t Interpolation::taps_per_cell() const {
  Shape widths;
  for (std::size_t axis = 0; axis < shape_.size(); ++axis) widths.push_back(std::ssize(tables_[axis]) / shape_[axis]);
  return element_count(widths);
}

std::span<const Tap> Interpolation::taps(std::int64_t cell, Tap* room) const {
  room[0] = {0, 1};
  std::size_t count = 1;
  for (std::size_t axis = shape_.size(); axis-- > 0; cell /= shape_[axis]) {
    const std::size_t width = tables_[axis].size() / shape_[axis];
    const Tap* along = &tables_[axis][cell % shape_[axis] * width];
    // Backwards, so that the taps found so far are the last to be overwritten.
    for (std::size_t k = width; k-- > 0;) {
      for (std::size_t i = 0; i < count; ++i) {
        room[k * count + i] = {room[i].offset + along[k].offset, room[i].weight * along[k].weight};
      }
    }
    count *= width;
  }
  return {room, count};
}

Routine routine_for(const op::Resize& resize, const Signature& signature) {
  if (resize.filter == op::Resize::Filter::kNearest) return nearest(resize, signature);

  const Interpolation interpolation(resize, signature);
  const std::int64_t size = interpolation.cell_size();
  const std::int64_t tap_count = interpolation.taps_per_cell();
  return with_wide(signature.result().dtype, [&]<class W>(Wide<W> elements) {
    const auto output_cell = [=](const Buffers& buffers, std::int64_t cell) {
      const std::span<const Tap> taps = interpolation.taps(cell, static_cast<Tap*>(buffers.scratch));
      for (std::int64_t i = 0; i < size; ++i) {
        double sum = 0;
        for (const Tap& tap : taps) {
          sum += tap.weight * static_cast<double>(elements.load(buffers.operands[0], tap.offset + i));
        }
        // Integers round and saturate.
        const W value = scalar::cast<W>(scalar::kFloat<W> ? sum : scalar::round_even(sum));
        elements.store(buffers.results[0], cell * size + i, std::clamp(value, elements.lowest, elements.highest));
      }
    };
    return for_each_task(interpolation.cell_count(), size * tap_count, tap_count * sizeof(Tap), output_cell);
  });
}

}  // namespace kiln::reference
