#include "reference/strided_copy.h"

#include <algorithm>
#include <cstring>

namespace kiln::reference {
namespace {

using Axis = StridedCopy::Axis;

template <class T>
void copy_plane(const void* source, void* destination, Axis rows, Axis columns) {
  using Element [[gnu::may_alias]] = T;
  const auto* from = static_cast<const Element*>(source);
  auto* to = static_cast<Element*>(destination);
  constexpr std::int64_t kTile = 64 / sizeof(T);  // A cache line.

  if (columns.size >= kTile && columns.to == 1 && (columns.from == 0 || columns.from == 1)) {
    for (std::int64_t row = 0; row < rows.size; ++row, from += rows.from, to += rows.to) {
      if (columns.from == 1) {
        std::memcpy(to, from, columns.size * sizeof(T));
        continue;
      }
      const T value = *from;
#pragma omp simd
      for (std::int64_t column = 0; column < columns.size; ++column) to[column] = value;
    }
    return;
  }
  // Tile by tile, so that a transposition uses up each cache line before it is evicted.
  for (std::int64_t top = 0; top < rows.size; top += 4 * kTile) {
    const std::int64_t bottom = std::min(top + 4 * kTile, rows.size);
    for (std::int64_t left = 0; left < columns.size; left += kTile) {
      const std::int64_t right = std::min(left + kTile, columns.size);
      for (std::int64_t row = top; row < bottom; ++row) {
        for (std::int64_t column = left; column < right; ++column) {
          to[row * rows.to + column * columns.to] = from[row * rows.from + column * columns.from];
        }
      }
    }
  }
}

}  // namespace

Ints broadcast_strides(const Shape& operand, const Shape& to) {
  Ints strides = dense_strides(operand);
  for (std::size_t axis = 0; axis < operand.size(); ++axis) {
    if (operand[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), to.size() - operand.size(), 0);
  return strides;
}

StridedCopy::StridedCopy(const Shape& shape, const View& from, const View& to, std::size_t element_size)
    : size_(element_count(shape)),
      from_offset_(from.offset),
      to_offset_(to.offset),
      element_size_(static_cast<std::int64_t>(element_size)) {
  for (std::size_t i = 0; i < shape.size(); ++i) {
    Axis axis{shape[i], from.strides[i], to.strides[i]};
    if (axis.size == 1) continue;
    if (!axes_.empty() && axes_.back().from == axis.from * axis.size && axes_.back().to == axis.to * axis.size) {
      axis.size *= axes_.back().size;
      axes_.pop_back();
    }
    axes_.push_back(axis);
  }
  while (axes_.size() < 2) axes_.insert(axes_.begin(), {1, 0, 0});

  // A transposition's plane is made of the two axes that are contiguous on either side.
  const auto last = axes_.end() - 1;
  const auto contiguous = std::find_if(axes_.begin(), last, [](const Axis& axis) { return axis.from == 1; });
  if (last->from > 1 && contiguous != last) std::rotate(contiguous, contiguous + 1, last);
}

void StridedCopy::run(const void* from, void* to, std::int64_t begin, std::int64_t end, std::int64_t shift) const {
  const auto copy = element_size_ == 1   ? copy_plane<std::uint8_t>
                    : element_size_ == 2 ? copy_plane<std::uint16_t>
                    : element_size_ == 4 ? copy_plane<std::uint32_t>
                                         : copy_plane<std::uint64_t>;
  while (begin < end) {
    std::int64_t source = from_offset_;
    std::int64_t destination = to_offset_ + shift;
    std::int64_t rest = begin;
    for (auto axis = axes_.rbegin(); rest != 0; rest /= axis->size, ++axis) {
      source += rest % axis->size * axis->from;
      destination += rest % axis->size * axis->to;
    }
    // As many whole rows as the plane and the range have left, or else part of one.
    Axis rows = axes_[axes_.size() - 2];
    Axis columns = axes_.back();
    const std::int64_t column = begin % columns.size;
    if (column == 0 && end - begin >= columns.size) {
      rows.size = std::min(rows.size - begin / columns.size % rows.size, (end - begin) / columns.size);
    } else {
      rows.size = 1;
      columns.size = std::min(columns.size - column, end - begin);
    }
    copy(static_cast<const std::byte*>(from) + source * element_size_,
         static_cast<std::byte*>(to) + destination * element_size_, rows, columns);
    begin += rows.size * columns.size;
  }
}

}  // namespace kiln::reference
