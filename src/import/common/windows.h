// Filters and padding as frameworks state them, in the IR's terms.
#pragma once

#include "graph/builder.h"

namespace kiln {

// Throws Error unless every list has an entry for each of x's spatial axes, within the IR's limits.
void check_window(const Window& window, Value x);

// Sets the padding of a transposed convolution that loses `total` cells along an axis, the odd one at the end. With a
// negative total, it gains cells at the end.
void crop_transposed(Window& window, int axis, std::int64_t total);
// "same": the output is the input times the stride, whatever the input's size.
void pad_transposed_same(Window& window);

// From TensorFlow's layouts to the IR's [O, size..., C / groups].
Value filter_from_hwio(Value filter);       // [size..., C / groups, O]
Value filter_from_depthwise(Value filter);  // [size..., C, multiplier], for C groups
Value filter_from_hwoi(Value filter);       // [size..., O, C], as transposed convolutions have it

// Resizes to `sizes`, an integer for each of how.axes, with the scales that follow from them.
Value resize_to(Value x, const op::Resize& how, Value sizes);

}  // namespace kiln
