// The functions of scalar.h, each applied along a contiguous row.
#pragma once

#include <cstdint>

#include "graph/functions.h"
#include "kiln/tensor.h"

namespace kiln::reference {

// The result may be the same memory as an operand of its type.
using RowFunction = void (*)(const void* const* operands, void* result, std::int64_t count);

// The type that elements of `dtype` are computed in: bool, int64, uint64, float32 or float64.
DType computed_as(DType dtype);

RowFunction function_row(Fn fn, DType computed);
RowFunction cast_row(DType from, DType to);
RowFunction quantize_row(DType computed, DType integer);
RowFunction dequantize_row(DType integer, DType computed);

// Where a formula finds its rows. A back end may put faster ones in.
struct RowTable {
  RowFunction (*function)(Fn fn, DType computed) = function_row;
  RowFunction (*quantize)(DType computed, DType integer) = quantize_row;
};

}  // namespace kiln::reference
