// What Kiln knows of each GPU generation without asking a driver.
#pragma once

#include <string>
#include <string_view>

#include "cuda/generate/kernel.h"

namespace kiln::cuda {

inline constexpr int kOldestArch = 60;

// For "sm_86", a typical card of that architecture. Throws Error, listing the names, for any other text.
Target typical_target(std::string_view name);

// DeviceInfo::target. Cards of one architecture have the same shared memory, and a launch is valid for any number of
// multiprocessors, so they all run each other's plans.
std::string plan_target(int arch);

}  // namespace kiln::cuda
