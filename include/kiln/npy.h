#pragma once

#include <string>

#include "kiln/tensor.h"

namespace kiln {

// NumPy's .npy format. Reading converts from Fortran order and from big-endian; writing is atomic.
Tensor read_npy(const std::string& path);
void write_npy(const std::string& path, const Tensor& tensor);

}  // namespace kiln
