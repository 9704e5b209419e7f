#pragma once

#include <span>

#include "support/embedded.h"

namespace kiln::cuda {

// kernels/*.cuh and graph/scalar.h, embedded by the build.
std::span<const EmbeddedFile> kernel_headers();

}  // namespace kiln::cuda
