// Compares tensors by the rule of bench/check_cases.py.
#pragma once

#include <gtest/gtest.h>

#include <span>

#include "kiln/tensor.h"

namespace kiln::test {

// The types must be the same, and so must integers, bools, infinities and NaNs. Other floats may have a relative L2
// error of `tolerance` (at least 2e-3 for float16), and no element may be off by more than 4 * tolerance of the
// largest.
testing::AssertionResult is_close(const Tensor& got, const Tensor& want, double tolerance = 1e-5);
testing::AssertionResult is_close(std::span<const Tensor> got, std::span<const Tensor> want, double tolerance = 1e-5);

}  // namespace kiln::test
