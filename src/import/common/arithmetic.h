// Small formulas that several frameworks have as operators.
#pragma once

#include <string_view>
#include <vector>

#include "graph/builder.h"

namespace kiln {

Value equal(const Operand& a, const Operand& b);
Value minimum(const Operand& a, const Operand& b);
Value maximum(const Operand& a, const Operand& b);
Value logical_not(Value x);
Value logical_and(Value a, Value b);
Value logical_or(Value a, Value b);
Value is_nan(Value x);
Value is_infinite(Value x);
Value combine(Fn fn, const std::vector<Value>& operands);  // fn(fn(a, b), c) ...

// These keep the axes, with size 1, unless told otherwise.
Value sum(Value x, const Ints& axes, bool keep_axes = true);
Value mean(Value x, const Ints& axes, bool keep_axes = true);
Value variance(Value x, const Ints& axes, bool keep_axes = true);
Value log_sum_exp(Value x, const Ints& axes, bool keep_axes = true);
Value any_of(Value x, const Ints& axes, bool keep_axes = true);  // Of bool.
Value all_of(Value x, const Ints& axes, bool keep_axes = true);

Value widened(Value x);  // float16 as float32, for sums of squares that would overflow it.

// As numpy.einsum, in transposes, sums and matrix products.
Value einsum(std::string_view equation, const std::vector<Value>& operands);

}  // namespace kiln
