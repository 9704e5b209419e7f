// Reading an image between its cells, where op::Resize is not enough.
#pragma once

#include <vector>

#include "graph/builder.h"

namespace kiln {

// float32[new_size]: where each output cell lies in the input. The sizes and the scale are float32 scalars.
Value sample_centres(op::Resize::Grid grid, Value old_size, Value new_size, Value scale);

// Samples x at `centres` along one axis, with a linear or cubic filter widened by 1 / sharpness, which antialiases.
Value resample_axis(Value x, std::int64_t axis, Value centres, Value sharpness, const op::Resize& how);

// A cell that contributes to a sample along one axis.
struct Tap {
  Value index;  // int64
  Value weight;
};

// The cells around `position`, with their indices not yet brought into range. Nearest rounds to even.
std::vector<Tap> taps_around(Value position, op::Resize::Filter filter);
Tap zero_outside(const Tap& tap, Value size);

// x: [N, spatial..., C]. The weighted sum over every combination of one tap for each spatial axis, in image `batch`.
// Those broadcast to one shape, and the result has that shape and then C.
Value interpolate(Value x, Value batch, const std::vector<std::vector<Tap>>& taps);

}  // namespace kiln
