#pragma once

#include "import/onnx/call.h"

namespace kiln::onnx {

// From the attributes strides, dilations, pads and auto_pad, for the input x.
Window window_of(const Call& in, Value x, Ints size);
// As the operator Conv, channels first, with these operands in place of the node's own.
Value convolve(const Call& in, Value x, Value weights, std::optional<Value> bias);

}  // namespace kiln::onnx
