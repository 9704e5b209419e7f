// The functions through which a tile kernel runs a stage's prologue and epilogue. A Cell is a pixel and a channel.
#pragma once

#include <string_view>

#include "cuda/generate/emitter.h"

namespace kiln::cuda {

inline Position cell_position(std::string channel = "at.c") { return {"at.n", "at.y", "at.x", std::move(channel)}; }

// The row of packed weights that makes a column part of a run of adjacent ones in a thread (kernels/fragments.cuh).
constexpr std::int64_t row_of_column(std::int64_t column, std::int64_t run) {
  const std::int64_t within = column % (4 * run);
  return column - within + within % run / 2 * 8 + within / run * 2 + within % 2;
}

// The stored values that the stage's epilogue reads at its own position, such as a residual.
std::vector<ValueId> side_operands(const StepPlan& plan, const Stage& stage, int width);

// Writes `struct Side`, which holds them, and `Side fetch(p, at)`.
void write_fetch(KernelWriter& out, const Stage& stage, const std::vector<ValueId>& sides, int width);

// Opens `finish(p, at, sums, side, watch)`.
void open_finish(KernelWriter& out, int width);

// Writes the body of a function that has `p`, `at`, `sums`, `side` and `watch`. It finishes the main node's result,
// stores it if the step writes it and `at.exists`, and returns it if it is of a floating type.
void write_finish(KernelWriter& out, const Step& step, const Stage& stage, const std::vector<ValueId>& sides,
                  const Position& at, int width);

}  // namespace kiln::cuda
