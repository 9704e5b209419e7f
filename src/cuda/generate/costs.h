// What the families' cost models share. The rates are an H100's; on other GPUs they still rank the tactics.
#pragma once

#include <algorithm>

#include "cuda/generate/context.h"

namespace kiln::cuda {

inline constexpr double kClocksPerMicrosecond = 1755;
// From the end of one step to the end of the next, if that does no more than load and store.
inline constexpr double kStepMicroseconds = 1.1;
// The driver's, in each block.
inline constexpr int kReservedSharedBytes = 1024;

inline std::int64_t blocks_that_fit(const Target& target, std::int64_t shared_bytes) {
  return std::max<std::int64_t>(target.shared_bytes_per_multiprocessor / (shared_bytes + kReservedSharedBytes), 1);
}

// Small tensors stay in L2 from one step to the next.
inline double memory_microseconds(double bytes) { return std::max(bytes / 4.5e6, (bytes - 12e6) / 2.7e6); }

// The time of two activities that mostly hide each other.
inline double overlapped(double a, double b) { return std::max(a, b) + 0.15 * std::min(a, b); }

// For each element that a stage's light nodes finish.
inline double epilogue_instructions(const Graph& graph, const Stage& stage) {
  double count = 0;
  for (const NodeId id : stage.nodes) {
    const Node& node = graph.node(id);
    const bool is_cheap = node.is(Fn::kRelu) || node.is(Fn::kMin) || node.is(Fn::kMax) || node.is(Fn::kMul);
    if (id > stage.main.value_or(-1)) count += is_cheap ? 0.5 : node.is(Fn::kAdd) || node.is(Fn::kLeakyRelu) ? 2 : 14;
  }
  return count;
}

}  // namespace kiln::cuda
