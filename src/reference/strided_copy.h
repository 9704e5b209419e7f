// Copies between two strided views of one shape: all of transposing, slicing, broadcasting and concatenating.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "graph/elements.h"

namespace kiln::reference {

// In elements.
struct View {
  Ints strides;
  std::int64_t offset = 0;
};

// The strides with which a dense operand is read as if it had the larger shape `to`.
Ints broadcast_strides(const Shape& operand, const Shape& to);

class StridedCopy {
 public:
  struct Axis {
    std::int64_t size;
    std::int64_t from;  // Strides.
    std::int64_t to;
  };

  StridedCopy(const Shape& shape, const View& from, const View& to, std::size_t element_size);

  std::int64_t size() const { return size_; }
  // Copies elements [begin, end), shifting the destination by `shift` elements. They are numbered in row-major
  // order, unless the copy changes which axis is contiguous.
  void run(const void* from, void* to, std::int64_t begin, std::int64_t end, std::int64_t shift = 0) const;

 private:
  std::vector<Axis> axes_;  // At least two.
  std::int64_t size_;
  std::int64_t from_offset_;
  std::int64_t to_offset_;
  std::int64_t element_size_;
};

}  // namespace kiln::reference
