// Compiled kernels and tuning results, kept between builds. Any number of processes may share the folder.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace kiln::cuda {

// Nothing if the entry is missing or damaged.
std::optional<std::string> read_cached(const std::string& key);

// A cache that cannot be written only costs time, so that warns, once, and goes on. The entries that were used
// longest ago make room, so that the folder stays within $KILN_CACHE_MIB.
void write_cached(const std::string& key, std::string_view contents);

}  // namespace kiln::cuda
