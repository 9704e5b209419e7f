// The arithmetic of the layout pass.
#pragma once

#include <optional>
#include <vector>

#include "graph/elements.h"

namespace kiln::rewrite {

// A value's axes in the order in which they are stored, outermost first. An NCHW image kept channels last has
// {0,2,3,1}.
using Order = Ints;

Order natural_order(int rank);
Ints inverse(const Ints& permutation);
Ints picked(const Ints& values, const Ints& positions);  // values[positions[i]]

// Whether both put the elements in the same sequence: they differ only in axes of size 1.
bool stores_alike(const Shape& shape, const Order& first, const Order& second);

// A Reshape, as runs of axes that hold the same elements before and after it. Axes of size 1 belong to no run.
struct Regrouping {
  std::vector<Ints> from;
  std::vector<Ints> to;
};

// Nothing if free sizes hide the runs.
std::optional<Regrouping> regrouping(const Shape& from, const Shape& to);

// The sequence in which `order` comes to each of the runs.
Ints sequence_of_runs(const std::vector<Ints>& runs, const Order& order);

// The order that stores the runs whole, in that sequence. Axes of size 1 stay in their places.
Order order_of_runs(const std::vector<Ints>& runs, const Ints& sequence, const Shape& shape);

}  // namespace kiln::rewrite
