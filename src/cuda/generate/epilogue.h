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

// Opens a function of (p, at, sums, side, watch).
void open_finish(KernelWriter& out, std::string_view name = "finish");

// Writes such a function's body. It finishes the main node's result, and stores that if the step writes it and
// `at.exists`. Returns the variable that holds the result in its stored type.
std::string write_finish(KernelWriter& out, const Step& step, const Stage& stage, const std::vector<ValueId>& sides,
                         const Position& at, int width);

}  // namespace kiln::cuda
