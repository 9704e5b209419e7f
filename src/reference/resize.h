// The input cells, and their weights, that a linear or cubic op::Resize blends into each output cell.
#pragma once

#include <span>
#include <vector>

#include "reference/routine.h"

namespace kiln::reference {

class Interpolation {
 public:
  struct Tap {
    std::int64_t offset;  // In elements of the input.
    double weight;
  };

  Interpolation(const op::Resize& resize, const Signature& signature);

  // A cell holds the elements of the axes after the last resized one, which share their weights.
  std::int64_t cell_size() const { return cell_size_; }
  std::int64_t cell_count() const { return element_count(shape_); }
  std::int64_t taps_per_cell() const;
  // `room` has space for taps_per_cell().
  std::span<const Tap> taps(std::int64_t cell, Tap* room) const;

 private:
  Shape shape_;                           // Of the result, in cells.
  std::vector<std::vector<Tap>> tables_;  // For each axis, the same number of taps for each output index.
  std::int64_t cell_size_ = 1;
};

}  // namespace kiln::reference
