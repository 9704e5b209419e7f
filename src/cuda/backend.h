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
std::shared_ptr<Backend> make_backend(int ordinal, const std::shared_ptr<const SectionReader>& saved);

// Compiles and saves for an architecture such as "sm_86", with no GPU or driver. Its programs cannot run.
std::shared_ptr<Backend> make_backend_for(const std::string& architecture);

// Whether the device is a GPU so old that it computes in FP32 whatever is asked.
bool lacks_fp16(const DeviceInfo& device);

}  // namespace kiln::cuda
