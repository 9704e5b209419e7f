#pragma once

#include "import/keras/call.h"

namespace kiln::keras {

// From the settings strides, dilation_rate and padding, for x, which is channels last.
Window window_of(const Object& config, Value x, const Ints& size);

}  // namespace kiln::keras
