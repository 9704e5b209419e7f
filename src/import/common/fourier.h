// The discrete Fourier transform as a matrix.
#pragma once

#include <numbers>
#include <utility>

#include "graph/builder.h"

namespace kiln {

inline constexpr double kTurn = 2 * std::numbers::pi;

// The cosines and sines of a transform of `length` points: [inputs, outputs]. Inputs past the length are left out.
std::pair<Value, Value> twiddles(Value inputs, Value outputs, Value length, DType dtype);

}  // namespace kiln
