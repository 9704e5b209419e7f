// Chooses and opens the device that an engine runs on.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "kiln/engine.h"
#include "plan/backend.h"

namespace kiln {

// `saved` is given to the back end only if `saved_target` is the device's own.
std::shared_ptr<Backend> open_backend(const RuntimeOptions& options, std::shared_ptr<const SectionReader> saved,
                                      const std::string& saved_target);
using BackendOpener = std::function<decltype(open_backend)>;

// The limit in bytes. Without one, it is all of the device's memory.
std::size_t bytes_allowed(const MemoryLimit& limit, const DeviceInfo& device);

// Throws Error in a process that was forked after open_backend(): neither CUDA nor OpenMP survives that.
void check_not_forked();

}  // namespace kiln
