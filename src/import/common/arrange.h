// Operators that move elements about, written over the primitives. All work on free dimensions and take negative axes.
#pragma once

#include <limits>
#include <vector>

#include "graph/builder.h"

namespace kiln {

inline constexpr std::int64_t kToEnd = std::numeric_limits<std::int64_t>::max();    // As the end of a slice.
inline constexpr std::int64_t kToStart = std::numeric_limits<std::int64_t>::min();  // The same, going backwards.

Ints axis_range(std::int64_t first, std::int64_t end);  // first, first + 1, ..., end - 1
Ints normalise_axes(Ints axes, int rank);

Value size_of(Value x, std::int64_t axis);                              // int64 scalar
Value sizes_of(Value x, std::int64_t first, std::int64_t end);          // int64[end - first]
Value product_of_sizes(Value x, std::int64_t first, std::int64_t end);  // int64 scalar
Value as_scalar(Value x);                                               // Of a tensor with one element.
// int64[n], from numbers, integer scalars and integer vectors laid end to end.
Value int_list(Graph& graph, const std::vector<Operand>& parts);
Value reshape_to(Value x, const std::vector<Operand>& sizes);  // reshape(x, int_list(sizes))
Value fill(Value shape, DType dtype, double number);
Value iota(Value shape, std::int64_t axis);
Value count_to(Value count);                         // int64[count]: 0, 1, ...
Value range(Value start, Value limit, Value delta);  // Of scalars, as numpy.arange.

Value merge_axes(Value x, std::int64_t first, std::int64_t end);  // Axes first to end - 1 become one.
Value split_axis(Value x, std::int64_t axis, const std::vector<Operand>& sizes);
Value move_axis(Value x, std::int64_t from, std::int64_t to);
Value squeeze_all(Value x);  // Drops every axis of size 1, so the shape must be fixed.
Value swap_last_axes(Value x);
Value with_rank(Value x, int rank);                           // Adds leading axes of size 1.
Value along_axis(Value vector, std::int64_t axis, int rank);  // Shapes a vector to broadcast along one axis.

Value slice_between(Value x, std::int64_t axis, const Operand& start, const Operand& end);
Value pick(Value x, std::int64_t axis, std::int64_t index);  // Drops the axis.
Value reverse(Value x, std::int64_t axis);
std::vector<Value> split_sizes(Value x, std::int64_t axis, Value sizes);          // One size may be -1.
std::vector<Value> split_evenly(Value x, std::int64_t axis, std::int64_t parts);  // The last may be smaller.
std::vector<Value> unstack(Value x, std::int64_t axis);
Value stack(const std::vector<Value>& parts, std::int64_t axis);
Value tile(Value x, Value repeats);
Value repeat_elements(Value x, std::int64_t axis, std::int64_t times);

// Channels last, two spatial axes. By default the block's position varies slower than the channel, as in TensorFlow.
Value depth_to_space(Value x, std::int64_t block, bool channel_major = false);
Value space_to_depth(Value x, std::int64_t block);

Value one_hot(Value indices, Value depth, std::int64_t axis);  // bool. An index out of range sets nothing.
// int64[indices..., rank]: each element's own position, with `indices` in place of the one along `axis`.
Value element_positions(Value indices, std::int64_t axis);
Value gather_elements(Value x, Value indices, std::int64_t axis);  // As numpy.take_along_axis, without broadcasting.
Value gather_nd(Value x, Value indices, int batch_axes);
// Reverses the first lengths[b] steps of each sequence.
Value reverse_sequences(Value x, Value lengths, std::int64_t time_axis, std::int64_t batch_axis);
// (values, indices) along any axis.
std::vector<Value> top_k(Value x, Value k, std::int64_t axis, bool largest = true);

}  // namespace kiln
