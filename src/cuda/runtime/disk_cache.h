// Compiled kernels and tuning results, kept between builds. Any number of processes may share the folder.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace kiln::cuda {

// Nothing if the entry is missing or damaged.
std::optional<std::string> read_cached(const std::string& key);

// A cache that cannot be written only costs time, so that warns, once, and goes on.
void write_cached(const std::string& key, std::string_view contents);

// Removes the entries that were used longest ago, until the rest take at most `max_bytes`.
void trim_cache(std::uintmax_t max_bytes = std::uintmax_t{1} << 30);

}  // namespace kiln::cuda
