#pragma once

#include "import/keras/call.h"

namespace kiln::keras {

// As the layer Resizing and the function keras.ops.image.resize, which have the same settings.
Value resize_images(const Call& in, const Ints& size);

}  // namespace kiln::keras
