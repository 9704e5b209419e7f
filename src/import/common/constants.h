// Values that can be worked out while importing.
#pragma once

#include <optional>
#include <string_view>

#include "graph/builder.h"

namespace kiln {

// The elements of `value`, if they follow from constants and known sizes alone.
std::optional<Tensor> known(Value value);

// As known(), for an operand that has to be. `what` names it in the Error.
Tensor fixed(Value value, std::string_view what);
Ints fixed_ints(Value value, std::string_view what);
double fixed_number(Value value, std::string_view what);

// A constant in place of a small known value, so that the shapes made from it are known too. Otherwise `value`.
Value folded(Value value);

Value scalar_like(Value x, double number);  // Of x's type.
Value floats(Graph& graph, const Shape& shape, const std::vector<double>& numbers, DType dtype = DType::kFloat32);

// The ends of a type's range: infinities for floating point.
Value lowest_like(Value x);
Value highest_like(Value x);

}  // namespace kiln
