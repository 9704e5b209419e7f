// Typed access to the elements of a Tensor.
#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <vector>

#include "graph/check.h"
#include "kiln/tensor.h"

namespace kiln {

using Half = _Float16;
using Ints = std::vector<std::int64_t>;

// Calls `visit(std::type_identity<T>{})` with the C++ type of `dtype`.
template <class Visitor>
decltype(auto) dispatch(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::kBool:
      return visit(std::type_identity<bool>{});
    case DType::kInt8:
      return visit(std::type_identity<std::int8_t>{});
    case DType::kInt16:
      return visit(std::type_identity<std::int16_t>{});
    case DType::kInt32:
      return visit(std::type_identity<std::int32_t>{});
    case DType::kInt64:
      return visit(std::type_identity<std::int64_t>{});
    case DType::kUInt8:
      return visit(std::type_identity<std::uint8_t>{});
    case DType::kUInt16:
      return visit(std::type_identity<std::uint16_t>{});
    case DType::kUInt32:
      return visit(std::type_identity<std::uint32_t>{});
    case DType::kUInt64:
      return visit(std::type_identity<std::uint64_t>{});
    case DType::kFloat16:
      return visit(std::type_identity<Half>{});
    case DType::kFloat32:
      return visit(std::type_identity<float>{});
    case DType::kFloat64:
      return visit(std::type_identity<double>{});
  }
  bug("unknown element type");
}

Tensor converted(const Tensor& tensor, DType dtype);  // As op::Cast. Shares the elements if the type is the same.
Ints to_ints(const Tensor& tensor);
std::vector<double> to_doubles(const Tensor& tensor);
Tensor tensor_of(const Ints& values);  // int64[n]
Tensor tensor_of(const TensorType& type, const std::vector<double>& values);
Tensor filled(const TensorType& type, double value);
std::optional<double> uniform_value(const Tensor& tensor);  // The value that all elements have, if there is one.

Ints dense_strides(const Shape& shape);  // Row-major, in elements.

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

}  // namespace kiln
