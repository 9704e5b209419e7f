#pragma once

#include "cli/arguments.h"

namespace kiln::cli {

// Does what the arguments ask. Throws UsageError, Error or InternalError.
void execute(const Arguments& arguments);

}  // namespace kiln::cli
