#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cuda/runtime/library.h"

namespace kiln::cuda {

// The bytes of a kernel's `Params`, as generate/writer.cpp declares them.
//
// `buffers` has an address for each of the plan's. `later` are weights to prefetch, or null.
std::vector<std::uint64_t> encode_arguments(const LoadedStep& step, std::span<const CUdeviceptr> buffers,
                                            CUdeviceptr fault, const Weights* later, bool backwards);

// The plan's buffers that a launch touches.
std::vector<int> buffers_of(const Launch& launch);

}  // namespace kiln::cuda
