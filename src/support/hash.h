#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace kiln {

// XXH3, 64 bits: for checksums. Stored in engine files, so it never changes.
uint64_t hash_bytes(std::span<const std::byte> bytes);

// XXH3, 128 bits, as 32 hex digits: for cache keys.
std::string digest(std::string_view text);

}  // namespace kiln
