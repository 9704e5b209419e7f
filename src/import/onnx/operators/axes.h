// Axes that are an input of an operator, and so may be known only when the model runs.
#pragma once

#include "graph/builder.h"

namespace kiln::onnx {

// `defaults`, with an entry per axis, after entry axes[i] has been set to values[i].
Value set_at_axes(Value defaults, Value axes, Value values);
// int64[rank]: 1 for each of `axes` and 0 for the rest.
Value axis_marks(Value axes, int rank);
// `shape` without the entries of `axes`.
Value without_axes(Value shape, Value axes);
// x as [before, axis, after], for a scalar `axis`.
Value around_axis(Value x, Value axis);

}  // namespace kiln::onnx
