#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "plan/plan.h"

namespace kiln {

// For each step, the earlier steps that write what it reads.
std::vector<std::vector<int>> data_dependencies(const StepPlan& plan);

enum class Concurrency : std::uint8_t { kInSequence, kBranches };

struct Schedule {
  // For each step, the steps that must finish before it starts. None follows from the others.
  std::vector<std::vector<int>> waits;
  std::vector<std::size_t> offsets;  // By buffer: where in the arena it lies.
  std::vector<bool> used;            // By buffer: whether any step touches it.
  std::size_t arena_bytes = 0;
};

// Buffers share memory only if the waits keep all their steps apart.
Schedule schedule(const StepPlan& plan, Concurrency concurrency);

}  // namespace kiln
