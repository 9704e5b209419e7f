#pragma once

#include <memory>

#include "plan/backend.h"

namespace kiln::cpu {

// With `threads` 0, uses every core that the process may.
std::shared_ptr<Backend> make_backend(int threads);

}  // namespace kiln::cpu
