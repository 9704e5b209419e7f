#pragma once

#include <memory>
#include <string>

#include "plan/backend.h"

namespace kiln::cuda {

// Whether the machine has an NVIDIA GPU, usable or not. One that CUDA_VISIBLE_DEVICES hides does not count.
bool gpu_present();

// These two throw Error, saying why, if that GPU cannot be used.
DeviceInfo device_info(int ordinal);
// `saved` may be null. Otherwise it was written on a device with the same target.
std::shared_ptr<Backend> make_backend(int ordinal, std::shared_ptr<const SectionReader> saved);

}  // namespace kiln::cuda
