#pragma once

#include <string>
#include <vector>

namespace kiln::cli {

// Throws Error if a path in `written` cannot be written, is there twice, or is, under any name, among or inside `read`.
// Commands call this first, so that a long build is not lost to a mistyped path.
void check_destinations(const std::vector<std::string>& written, const std::vector<std::string>& read);

}  // namespace kiln::cli
