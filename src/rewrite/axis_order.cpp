#include "rewrite/axis_order.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace kiln::rewrite {
namespace {

// The number of free sizes among some leading axes, and the product of the others.
using Volume = std::pair<int, std::int64_t>;

std::vector<Volume> running_volumes(const Shape& shape) {
  std::vector<Volume> volumes = {{0, 1}};
  for (const std::int64_t size : shape) {
    const auto [free, product] = volumes.back();
    volumes.push_back(size == kUnknown ? Volume{free + 1, product} : Volume{free, product * size});
  }
  return volumes;
}

// A run ends wherever the other shape has the same volume so far.
std::vector<Ints> runs_of(const Shape& shape, const std::vector<Volume>& own, const std::vector<Volume>& other) {
  std::vector<Ints> runs;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) continue;
    if (std::ranges::count(other, own[axis]) > 0) runs.emplace_back();
    runs.back().push_back(axis);
  }
  return runs;
}

}  // namespace

Order natural_order(int rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Ints inverse(const Ints& permutation) {
  Ints result(permutation.size());
  for (int i = 0; i < std::ssize(permutation); ++i) result[permutation[i]] = i;
  return result;
}

Ints picked(const Ints& values, const Ints& positions) {
  Ints result = positions;
  for (std::int64_t& entry : result) entry = values[entry];
  return result;
}

bool stores_alike(const Shape& shape, const Order& first, const Order& second) {
  const auto without_units = [&](Order order) {
    std::erase_if(order, [&](std::int64_t axis) { return shape[axis] == 1; });
    return order;
  };
  return first == second || without_units(first) == without_units(second);
}

std::optional<Regrouping> regrouping(const Shape& from, const Shape& to) {
  const std::vector<Volume> before = running_volumes(from);
  const std::vector<Volume> after = running_volumes(to);
  const auto [free, product] = before.back();
  if (before.back() != after.back() || free > 1 || product == 0) return std::nullopt;
  return Regrouping{runs_of(from, before, after), runs_of(to, after, before)};
}

Ints sequence_of_runs(const std::vector<Ints>& runs, const Order& order) {
  const Ints places = inverse(order);
  Ints sequence = natural_order(static_cast<int>(runs.size()));
  std::ranges::sort(sequence, {}, [&](std::int64_t run) { return std::ranges::min(picked(places, runs[run])); });
  return sequence;
}

Order order_of_runs(const std::vector<Ints>& runs, const Ints& sequence, const Shape& shape) {
  Order order;
  for (const std::int64_t run : sequence) order.insert(order.end(), runs[run].begin(), runs[run].end());
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) order.insert(order.begin() + axis, axis);
  }
  return order;
}

}  // namespace kiln::rewrite
