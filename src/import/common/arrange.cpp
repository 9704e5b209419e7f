#include "import/common/arrange.h"

#include <fmt/format.h>

#include <algorithm>

#include "import/common/constants.h"
#include "import/common/limits.h"
#include "import/common/problems.h"

namespace kiln {
namespace {

void check_part_count(std::int64_t count) {
  require(count != kUnknown, "the number of parts must be known when the model is imported");
  if (count < 0 || count > kMaxParts) throw Error(fmt::format("{} parts; the limit is {}", count, kMaxParts));
}

void check_block(Value x, std::int64_t block) {
  require(x.rank() == 4, "the input must have 4 axes");
  require(block >= 1 && block <= kMaxParts, "the block size is out of range");
}

}  // namespace

Ints axis_range(std::int64_t first, std::int64_t end) {
  Ints axes;
  for (std::int64_t axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

Ints normalise_axes(Ints axes, int rank) {
  for (std::int64_t& axis : axes) axis = normalise_axis(axis, rank);
  return axes;
}

Value size_of(Value x, std::int64_t axis) {
  if (x.dim(axis) != kUnknown) return scalar_constant(*x.graph, DType::kInt64, static_cast<double>(x.dim(axis)));
  return as_scalar(dims_of(x, {axis}));
}

Value sizes_of(Value x, std::int64_t first, std::int64_t end) {
  return first < end ? dims_of(x, axis_range(first, end)) : ints(*x.graph, {});
}

Value product_of_sizes(Value x, std::int64_t first, std::int64_t end) {
  if (first >= end) return scalar_constant(*x.graph, DType::kInt64, 1);
  Value product = size_of(x, first);
  for (std::int64_t axis = first + 1; axis < end; ++axis) product = product * size_of(x, axis);
  return folded(product);
}

Value as_scalar(Value x) { return x.rank() == 0 ? x : reshape(x, Shape{}); }

Value int_list(Graph& graph, const std::vector<Operand>& parts) {
  std::vector<Value> vectors;
  for (const Operand& part : parts) {
    if (!part.value) {
      vectors.push_back(floats(graph, {1}, {part.number}, DType::kInt64));
    } else if (part.value->shape() != Shape{0}) {
      const Value numbers = cast(*part.value, DType::kInt64);
      vectors.push_back(numbers.rank() == 1 ? numbers : reshape(numbers, Shape{-1}));
    }
  }
  if (vectors.empty()) return ints(graph, {});
  return folded(vectors.size() == 1 ? vectors[0] : concat(vectors, 0));
}

Value reshape_to(Value x, const std::vector<Operand>& sizes) { return reshape(x, int_list(*x.graph, sizes)); }

Value fill(Value shape, DType dtype, double number) {
  return broadcast(scalar_constant(*shape.graph, dtype, number), cast(shape, DType::kInt64));
}

Value iota(Value shape, std::int64_t axis) {
  require(shape.rank() == 1 && shape.dim(0) != kUnknown, "the rank must be known when the model is imported");
  return apply(op::Iota{normalise_axis(axis, static_cast<int>(shape.dim(0)))}, {shape});
}

Value count_to(Value count) { return iota(int_list(*count.graph, {count}), 0); }

Value range(Value start, Value limit, Value delta) {
  const Value steps = is_float(start.dtype()) ? apply(Fn::kCeil, {(limit - start) / delta})
                                              : -apply(Fn::kFloorDiv, {start - limit, delta});
  return start + cast(count_to(apply(Fn::kMax, {steps, 0})), start.dtype()) * delta;
}

Value merge_axes(Value x, std::int64_t first, std::int64_t end) {
  require(first >= 0 && first <= end && end <= x.rank(), "the input has too few axes");
  if (end == first + 1) return x;
  return reshape_to(x, {sizes_of(x, 0, first), product_of_sizes(x, first, end), sizes_of(x, end, x.rank())});
}

Value split_axis(Value x, std::int64_t axis, const std::vector<Operand>& sizes) {
  axis = normalise_axis(axis, x.rank());
  return reshape_to(x, {sizes_of(x, 0, axis), int_list(*x.graph, sizes), sizes_of(x, axis + 1, x.rank())});
}

Value move_axis(Value x, std::int64_t from, std::int64_t to) {
  from = normalise_axis(from, x.rank());
  to = normalise_axis(to, x.rank());
  if (from == to) return x;
  Ints permutation = axis_range(0, x.rank());
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + to, from);
  return transpose(x, permutation);
}

Value squeeze_all(Value x) {
  if (!is_static(x.shape())) {
    throw Unsupported("without axes, the result's rank depends on the input's free sizes", "",
                      "fix the sizes with --shapes, or export the model with the axes named");
  }
  Shape shape = x.shape();
  std::erase(shape, 1);
  return reshape(x, shape);
}

Value swap_last_axes(Value x) { return move_axis(x, -1, -2); }

Value with_rank(Value x, int rank) { return x.rank() < rank ? unsqueeze(x, axis_range(0, rank - x.rank())) : x; }

Value along_axis(Value vector, std::int64_t axis, int rank) {
  Shape shape(rank - normalise_axis(axis, rank), 1);
  shape[0] = -1;
  return vector.rank() == 0 || (vector.rank() == 1 && shape.size() == 1) ? vector : reshape(vector, shape);
}

Value slice_between(Value x, std::int64_t axis, const Operand& start, const Operand& end) {
  Graph& graph = *x.graph;
  return apply(op::Slice{{normalise_axis(axis, x.rank())}},
               {x, int_list(graph, {start}), int_list(graph, {end}), ints(graph, {1})});
}

Value pick(Value x, std::int64_t axis, std::int64_t index) {
  return squeeze(slice(x, axis, index, index == -1 || index == kToEnd ? kToEnd : index + 1), {axis});
}

Value reverse(Value x, std::int64_t axis) { return slice(x, axis, -1, kToStart, -1); }

std::vector<Value> split_sizes(Value x, std::int64_t axis, Value sizes) {
  require(sizes.rank() == 1, "the sizes of the parts must be a vector");
  check_part_count(sizes.dim(0));
  sizes = cast(sizes, DType::kInt64);
  const Value spare = folded(size_of(x, axis) - reduce(op::Reduce::Kind::kSum, sizes, {0}, false));
  if (const std::optional<Tensor> stated = known(sizes); stated && spare.constant() != nullptr) {
    const bool has_free_part = std::ranges::count(to_ints(*stated), -1) == 1;
    const std::int64_t left = to_ints(*spare.constant())[0];
    require(has_free_part ? left >= 1 : left == 0, "the sizes of the parts do not add up to the size of the axis");
  }
  std::vector<Value> parts;
  Value start = scalar_like(sizes, 0);
  for (std::int64_t i = 0; i < sizes.dim(0); ++i) {
    Value size = folded(pick(sizes, 0, i));
    if (size.constant() != nullptr && to_ints(*size.constant())[0] == -1) size = spare - 1;
    const Value end = folded(start + size);
    parts.push_back(slice_between(x, axis, start, end));
    start = end;
  }
  return parts;
}

std::vector<Value> split_evenly(Value x, std::int64_t axis, std::int64_t parts) {
  require(parts >= 1, "the number of parts must be positive");
  check_part_count(parts);
  const Value size = folded((size_of(x, axis) + (parts - 1)) / parts);
  std::vector<Value> results;
  results.reserve(parts);
  for (std::int64_t i = 0; i < parts; ++i) results.push_back(slice_between(x, axis, size * i, size * (i + 1)));
  return results;
}

std::vector<Value> unstack(Value x, std::int64_t axis) {
  check_part_count(x.dim(axis));
  std::vector<Value> parts;
  parts.reserve(x.dim(axis));
  for (std::int64_t i = 0; i < x.dim(axis); ++i) parts.push_back(pick(x, axis, i));
  return parts;
}

Value stack(const std::vector<Value>& parts, std::int64_t axis) {
  require(!parts.empty(), "there is nothing to stack");
  std::vector<Value> rows;
  rows.reserve(parts.size());
  for (const Value part : parts) rows.push_back(unsqueeze(part, {axis}));
  return concat(rows, axis);
}

Value tile(Value x, Value repeats) {
  require(repeats.shape() == Shape{x.rank()}, "there must be one repeat count for each axis");
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Value times = folded(pick(repeats, 0, axis));
    if (times.constant() != nullptr && to_ints(*times.constant())[0] == 1) continue;
    const Value copies = int_list(*x.graph, {times, ints(*x.graph, Ints(x.rank() - axis, 1))});
    x = merge_axes(broadcast(unsqueeze(x, {axis}), copies), axis, axis + 2);
  }
  return x;
}

Value repeat_elements(Value x, std::int64_t axis, std::int64_t times) {
  axis = normalise_axis(axis, x.rank());
  Ints copies(x.rank() - axis, 1);
  copies[0] = times;
  return merge_axes(broadcast(unsqueeze(x, {axis + 1}), ints(*x.graph, copies)), axis, axis + 2);
}

Value depth_to_space(Value x, std::int64_t block, bool channel_major) {
  check_block(x, block);
  const Value depth = size_of(x, 3) / (block * block);
  const Value blocks = channel_major ? transpose(split_axis(x, 3, {depth, block, block}), {0, 1, 4, 2, 5, 3})
                                     : transpose(split_axis(x, 3, {block, block, depth}), {0, 1, 3, 2, 4, 5});
  return reshape_to(blocks, {size_of(x, 0), size_of(x, 1) * block, size_of(x, 2) * block, depth});
}

Value space_to_depth(Value x, std::int64_t block) {
  check_block(x, block);
  const Value blocks =
      reshape_to(x, {size_of(x, 0), size_of(x, 1) / block, block, size_of(x, 2) / block, block, size_of(x, 3)});
  return merge_axes(transpose(blocks, {0, 1, 3, 2, 4, 5}), 3, 6);
}

Value one_hot(Value indices, Value depth, std::int64_t axis) {
  const Value classes = along_axis(count_to(depth), axis, indices.rank() + 1);
  return apply(Fn::kEqual, {unsqueeze(cast(indices, DType::kInt64), {axis}), classes});
}

Value element_positions(Value indices, std::int64_t axis) {
  axis = normalise_axis(axis, indices.rank());
  std::vector<Value> coordinates;
  coordinates.reserve(indices.rank());
  for (int i = 0; i < indices.rank(); ++i) {
    coordinates.push_back(i == axis ? cast(indices, DType::kInt64) : iota(shape_of(indices), i));
  }
  return stack(coordinates, -1);
}

Value gather_elements(Value x, Value indices, std::int64_t axis) {
  require(x.rank() == indices.rank(), "the data and the indices must have the same rank");
  return apply(op::GatherNd{}, {x, element_positions(indices, axis)});
}

Value gather_nd(Value x, Value indices, int batch_axes) {
  require(batch_axes >= 0 && batch_axes < indices.rank(), "the number of batch axes is out of range");
  if (batch_axes == 0) return apply(op::GatherNd{}, {x, indices});
  const Value shape = int_list(*x.graph, {sizes_of(indices, 0, indices.rank() - 1), 1});
  std::vector<Value> columns;
  columns.reserve(batch_axes + 1);
  for (int axis = 0; axis < batch_axes; ++axis) columns.push_back(iota(shape, axis));
  columns.push_back(cast(indices, DType::kInt64));
  return apply(op::GatherNd{}, {x, concat(columns, -1)});
}

Value reverse_sequences(Value x, Value lengths, std::int64_t time_axis, std::int64_t batch_axis) {
  const Value time = iota(shape_of(x), time_axis);
  const Value length = along_axis(cast(lengths, DType::kInt64), batch_axis, x.rank());
  return gather_elements(x, select(time < length, length - 1 - time, time), time_axis);
}

std::vector<Value> top_k(Value x, Value k, std::int64_t axis, bool largest) {
  std::vector<Value> results =
      apply_all(op::TopK{largest}, {move_axis(x, axis, -1), folded(as_scalar(cast(k, DType::kInt64)))});
  for (Value& result : results) result = move_axis(result, -1, axis);
  return results;
}

}  // namespace kiln
