#pragma once

#include "import/onnx/call.h"

namespace kiln::onnx {

Results resize(const Call& in);  // Resize, and Upsample before it.

}  // namespace kiln::onnx
