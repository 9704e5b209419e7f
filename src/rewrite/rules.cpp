#include "rewrite/rules.h"

#include <algorithm>

#include "graph/partial_ints.h"

namespace kiln::rewrite {

std::optional<Ints> known_ints(Value value) { return all_known(value.graph->partial_ints(value.id)); }

std::optional<Ints> known_operand(const Match& m, const Node& node, int operand) {
  return known_ints({&m.graph(), node.inputs[operand]});
}

int free_dimensions(Value value) { return static_cast<int>(std::ranges::count(value.shape(), kUnknown)); }

const Node& producer(Value value) { return value.graph->producer(value.id); }

bool broadcasts_within(const Shape& small, const Shape& large) {
  const auto fits = [](std::int64_t from, std::int64_t to) { return from == 1 || (from == to && from != kUnknown); };
  return small.size() <= large.size() && std::equal(small.rbegin(), small.rend(), large.rbegin(), fits);
}

bool is_per_channel(Value value, Value against) {
  return broadcasts_within(value.shape(), against.shape()) &&
         (value.rank() == 0 || element_count(value.shape()) == value.dim(-1));
}

}  // namespace kiln::rewrite
