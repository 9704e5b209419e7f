#pragma once

#include <cstddef>
#include <functional>

namespace kiln {

// The cores that this process may use: its affinity mask, capped by its container's CPU quota.
int available_cores();

// Calls body(0) .. body(count - 1) on up to `threads` threads (0: available_cores()), the caller's among them, each
// taking the next index as it becomes free. After an exception no further index starts, and the first is rethrown.
// Threads are started per call, so this suits coarse work such as compiling kernels.
void parallel_for(size_t count, int threads, const std::function<void(size_t)>& body);

}  // namespace kiln
