// What an importer refuses to go past, so that a damaged file fails quickly. docs/formats.md lists these.
#pragma once

#include <cstdint>

namespace kiln {

inline constexpr std::int64_t kMaxSourceNodes = 1'000'000;    // Operators or layers in one graph of a file.
inline constexpr std::int64_t kMaxImportedNodes = 1'000'000;  // Primitives, once functions and loops are expanded.
inline constexpr int kMaxNesting = 32;                        // Subgraphs, functions and models inside one another.
inline constexpr int kMaxJsonDepth = 256;
inline constexpr std::int64_t kMaxJsonValues = 10'000'000;
inline constexpr std::int64_t kMaxJsonBytes = std::int64_t{256} << 20;
inline constexpr std::int64_t kMaxInflation = 1100;  // Unpacked size over stored size. Deflate stops short of this.
inline constexpr std::int64_t kMaxFoldedElements = std::int64_t{1} << 24;  // In a constant computed while importing.
inline constexpr std::int64_t kMaxFoldedTotal = 4 * kMaxFoldedElements;    // In its steps, or all sparse tensors.
inline constexpr std::int64_t kMaxProblems = 10'000;                       // Unsupported nodes that are looked for.
inline constexpr std::int64_t kMaxParts = 65'536;                          // From one split or unstack.

}  // namespace kiln
