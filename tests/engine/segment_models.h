// Models whose shapes or control flow depend on data. Each takes a matrix of kShape.
#pragma once

#include <array>

#include "tests/engine/fixtures.h"

namespace kiln::test {

inline const Shape kShape = {6, 4};
inline const TensorType kCounter = {DType::kInt64, {}};
inline const TensorType kMatrix = {DType::kFloat32, {kUnknown, 4}};

Value total(Value x);
Value number(Value beside, double value, DType dtype = DType::kInt64);
Value chosen_rows(Value x);

Value dense_on_chosen_rows(Sketch& s, Value x);
Value branch_on_sign(Sketch& s, Value x);
Value loop_until_small(Sketch& s, Value x);
Value growing_loop(Sketch& s, Value x);
Value top_by_count(Sketch& s, Value x);
Value positions(Sketch& s, Value x);
Value reshape_by_data(Sketch& s, Value x);

inline constexpr std::array kSegmentedModels = {dense_on_chosen_rows, branch_on_sign, loop_until_small, growing_loop,
                                                top_by_count,         positions,      reshape_by_data};

void expect_right_on_many_inputs(const Engine& engine, const Model& model);

}  // namespace kiln::test
