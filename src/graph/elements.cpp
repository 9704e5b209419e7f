#include "graph/elements.h"

#include <algorithm>

#include "graph/scalar.h"

namespace kiln {
namespace {

template <class To, class From>
To convert(From x) {
  using Wide = std::conditional_t<std::is_same_v<From, Half>, float, From>;
  if constexpr (std::is_same_v<To, Half>) {
    return static_cast<Half>(x);
  } else {
    return scalar::cast<To>(static_cast<Wide>(x));
  }
}

template <class To>
void convert_into(const Tensor& tensor, To* out) {
  dispatch(tensor.dtype(), [&]<class From>(std::type_identity<From>) {
    std::ranges::transform(tensor.elements<From>(), out, [](From x) { return convert<To>(x); });
  });
}

template <class T>
std::vector<T> to_vector(const Tensor& tensor) {
  std::vector<T> values(tensor.size());
  convert_into(tensor, values.data());
  return values;
}

}  // namespace

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result({dtype, tensor.shape()});
  dispatch(dtype, [&]<class To>(std::type_identity<To>) { convert_into(tensor, result.elements<To>().data()); });
  return result;
}

Ints to_ints(const Tensor& tensor) { return to_vector<std::int64_t>(tensor); }

std::vector<double> to_doubles(const Tensor& tensor) { return to_vector<double>(tensor); }

Tensor tensor_of(const Ints& values) {
  Tensor result({DType::kInt64, {std::ssize(values)}});
  std::ranges::copy(values, result.elements<std::int64_t>().begin());
  return result;
}

Tensor tensor_of(const TensorType& type, const std::vector<double>& values) {
  ensure(std::ssize(values) == element_count(type.shape), "the values do not fill the shape");
  Tensor wide({DType::kFloat64, type.shape});
  std::ranges::copy(values, wide.elements<double>().begin());
  return converted(wide, type.dtype);
}

Tensor filled(const TensorType& type, double value) {
  Tensor result(type);
  dispatch(type.dtype,
           [&]<class T>(std::type_identity<T>) { std::ranges::fill(result.elements<T>(), convert<T>(value)); });
  return result;
}

std::optional<double> uniform_value(const Tensor& tensor) {
  if (tensor.size() == 0) return std::nullopt;
  return dispatch(tensor.dtype(), [&]<class T>(std::type_identity<T>) -> std::optional<double> {
    const auto elements = tensor.elements<T>();
    const T first = elements.front();
    if (!std::ranges::all_of(elements.subspan(1), [first](T x) { return x == first; })) return std::nullopt;
    return static_cast<double>(first);
  });
}

Ints dense_strides(const Shape& shape) {
  Ints strides(shape.size(), 1);
  for (auto axis = std::ssize(shape) - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

}  // namespace kiln
