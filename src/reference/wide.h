// Reads and writes elements of any type as double, int64 or uint64, so that an evaluator is compiled three times
// rather than twelve, and floats accumulate in double.
#pragma once

#include <cstdint>
#include <type_traits>

#include "graph/elements.h"
#include "graph/scalar.h"

namespace kiln::reference {

template <class T>
using WideOf = std::conditional_t<scalar::kFloat<T>, double,
                                  std::conditional_t<std::is_same_v<T, std::uint64_t>, std::uint64_t, std::int64_t>>;

template <class W>
struct Wide {
  using Type = W;
  W (*load)(const void* data, std::int64_t index);
  void (*store)(void* data, std::int64_t index, W value);
  // The sum of a[i + k] * b[j + k * step] for k below count.
  W (*dot)(const void* a, std::int64_t i, const void* b, std::int64_t j, std::int64_t step, std::int64_t count);
  W lowest;  // Of the element type.
  W highest;
};

// W must be WideOf the element type.
template <class W>
Wide<W> wide(DType dtype);

// Calls `visit` with the Wide that suits `dtype`.
template <class Visitor>
auto with_wide(DType dtype, Visitor&& visit) {
  if (is_float(dtype)) return visit(wide<double>(dtype));
  if (dtype == DType::kUInt64) return visit(wide<std::uint64_t>(dtype));
  return visit(wide<std::int64_t>(dtype));
}

}  // namespace kiln::reference
