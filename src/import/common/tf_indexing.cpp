#include "import/common/tf_indexing.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "graph/infer.h"
#include "import/common/arrange.h"

namespace kiln::tf {
namespace {

std::optional<std::int64_t> known_entry(Value vector, std::int64_t i) {
  const auto& entries = vector.graph->partial_ints(vector.id);
  return entries ? (*entries)[i] : std::nullopt;
}

// int64[1]
Value entry(Value vector, std::int64_t i) {
  if (const auto known = known_entry(vector, i)) return ints(*vector.graph, {*known});
  return slice(cast(vector, DType::kInt64), 0, i, i + 1);
}

void require_bounds(Value bounds, std::int64_t count) {
  if (is_float(bounds.dtype()) || bounds.shape() != Shape{count} || count < 0 || count > kMaxPartialInts) {
    throw Error(fmt::format("the bounds of a slice must be integer vectors of one fixed length, not {}",
                            to_string(bounds.type())));
  }
}

// The ranges of an op::Slice, gathered an axis at a time.
struct Ranges {
  Ints axes;
  std::vector<Value> starts;
  std::vector<Value> ends;
  std::vector<Value> steps;

  void add(std::int64_t axis, Value start, Value end, Value step) {
    axes.push_back(axis);
    starts.push_back(start);
    ends.push_back(end);
    steps.push_back(step);
  }

  Value cut(Value x) const {
    return axes.empty() ? x : apply(op::Slice{axes}, {x, concat(starts, 0), concat(ends, 0), concat(steps, 0)});
  }
};

}  // namespace

Value strided_slice(Value x, Value begin, Value end, Value strides, const SliceMasks& masks) {
  const std::int64_t count = begin.rank() == 1 ? begin.dim(0) : kUnknown;
  for (const Value bounds : {begin, end, strides}) require_bounds(bounds, count);
  const auto has = [](std::int64_t mask, std::int64_t i) { return (mask >> i & 1) != 0; };
  if (std::popcount(static_cast<std::uint64_t>(masks.ellipsis)) > 1) throw Error("a slice may have only one ellipsis");
  std::int64_t named_axes = 0;
  for (std::int64_t i = 0; i < count; ++i) named_axes += !has(masks.ellipsis, i) && !has(masks.new_axis, i);
  if (named_axes > x.rank()) {
    throw Error(fmt::format("the slice has {} indices, but its input is {}", named_axes, to_string(x.type())));
  }

  Graph& graph = *x.graph;
  Ranges ranges;
  Ints removed;
  Ints added;
  std::int64_t axis = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    if (has(masks.ellipsis, i)) {
      axis += x.rank() - named_axes;
      continue;
    }
    if (has(masks.new_axis, i)) {
      added.push_back(axis - std::ssize(removed) + std::ssize(added));
      continue;
    }
    if (has(masks.shrink_axis, i)) {
      removed.push_back(axis);
      if (const auto index = known_entry(begin, i)) {
        const bool last = *index == -1 || *index == kToEnd;
        ranges.add(axis, ints(graph, {*index}), ints(graph, {last ? kToEnd : *index + 1}), ints(graph, {1}));
      } else {
        x = gather(x, entry(begin, i), axis);  // Keeps the result's shape independent of the index.
      }
    } else if (!has(masks.begin, i) || !has(masks.end, i) || known_entry(strides, i) != 1) {
      const Value step = entry(strides, i);
      const auto edge = [&](std::int64_t forward, std::int64_t backward) {
        if (const auto known = known_entry(strides, i)) return ints(graph, {*known > 0 ? forward : backward});
        return select(step > 0, ints(graph, {forward}), ints(graph, {backward}));
      };
      ranges.add(axis, has(masks.begin, i) ? edge(0, -1) : entry(begin, i),
                 has(masks.end, i) ? edge(kToEnd, kToStart) : entry(end, i), step);
    }
    ++axis;
  }
  return unsqueeze(squeeze(ranges.cut(x), removed), added);
}

Value sized_slice(Value x, Value begin, Value size) {
  for (const Value bounds : {begin, size}) require_bounds(bounds, x.rank());
  Graph& graph = *x.graph;
  Ranges ranges;
  Ints fixed_axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto first = known_entry(begin, axis);
    const auto length = known_entry(size, axis);
    if (first == 0 && length == -1) continue;
    const std::int64_t extent = x.dim(axis);
    if (first.value_or(0) < 0 || length.value_or(0) < -1 ||
        (extent != kUnknown && std::max<std::int64_t>(length.value_or(0), 0) > extent - first.value_or(0))) {
      throw Error(fmt::format("the slice does not lie within axis {} of {}", axis, to_string(x.type())));
    }
    const Value start = entry(begin, axis);
    const Value rest = ints(graph, {kToEnd});
    const Value wanted = entry(size, axis);
    ranges.add(axis, start, select(wanted < 0, rest, start + wanted), ints(graph, {1}));
    if (length >= 0) fixed_axes.push_back(axis);
  }
  const Value part = ranges.cut(x);
  if (fixed_axes.empty() || is_static(part.shape())) return part;
  // Restating the sizes keeps them known, and fails where op::Slice would quietly stop at the edge.
  std::vector<Value> sizes;
  sizes.reserve(x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool fixed = std::ranges::binary_search(fixed_axes, axis);
    sizes.push_back(fixed ? entry(size, axis) : dims_of(part, {axis}));
  }
  return reshape(part, concat(sizes, 0));
}

Value batched_gather(Value x, Value indices, std::int64_t axis, std::int64_t batch_dims) {
  axis = normalise_axis(axis, x.rank());
  if (batch_dims < 0) batch_dims += indices.rank();
  if (batch_dims == 0) return gather(x, indices, axis);
  if (batch_dims < 0 || batch_dims > axis || batch_dims > indices.rank()) {
    throw Error(fmt::format("{} batch axes do not fit a gather along axis {}", batch_dims, axis));
  }
  if (axis == batch_dims) return gather_nd(x, unsqueeze(indices, {-1}), batch_dims);

  // The gathered axis goes next to the batch axes, and those that replace it go back to its place.
  Ints forth = axis_range(0, x.rank());
  std::rotate(forth.begin() + batch_dims, forth.begin() + axis, forth.begin() + axis + 1);
  const Value picked = gather_nd(transpose(x, forth), unsqueeze(indices, {-1}), batch_dims);
  Ints back = axis_range(0, picked.rank());
  std::rotate(back.begin() + batch_dims, back.begin() + indices.rank(),
              back.begin() + indices.rank() + axis - batch_dims);
  return transpose(picked, back);
}

}  // namespace kiln::tf
