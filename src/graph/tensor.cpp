#include "kiln/tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "graph/elements.h"

namespace kiln {
namespace {

constexpr std::size_t kAlignment = 64;
// Leaves room to count bytes, or bits, in an int64.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 56;

}  // namespace

std::size_t size_of(DType dtype) {
  return dispatch(dtype, []<class T>(std::type_identity<T>) { return sizeof(T); });
}

std::string_view name_of(DType dtype) {
  static constexpr std::array<std::string_view, 12> kNames = {"bool",   "int8",    "int16",   "int32",
                                                              "int64",  "uint8",   "uint16",  "uint32",
                                                              "uint64", "float16", "float32", "float64"};
  const auto index = static_cast<std::size_t>(dtype);
  return index < kNames.size() ? kNames[index] : "invalid";
}

bool is_static(const Shape& shape) {
  return std::ranges::all_of(shape, [](std::int64_t size) { return size >= 0; });
}

std::int64_t element_count(const Shape& shape) {
  // Zeros stay out of the product, so that the strides of an empty tensor cannot overflow either.
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t size : shape) {
    empty |= size == 0;
    if (size > 0 && (__builtin_mul_overflow(count, size, &count) || count > kMaxElements)) {
      throw Error(fmt::format("the shape {} has too many elements", to_string(shape)));
    }
  }
  if (!is_static(shape)) return kUnknown;
  return empty ? 0 : count;
}

std::size_t TensorType::byte_size() const {
  const std::int64_t count = element_count(shape);
  ensure(count != kUnknown, "only a static shape has a size in bytes");
  return static_cast<std::size_t>(count) * size_of(dtype);
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const std::int64_t size : shape) {
    if (text.size() > 1) text += ',';
    text += size == kUnknown ? "?" : std::to_string(size);
  }
  return text + ']';
}

std::string to_string(const TensorType& type) { return std::string(name_of(type.dtype)) + to_string(type.shape); }

Tensor::Tensor(TensorType type) : type_(std::move(type)) {
  if (!is_static(type_.shape)) throw Error(fmt::format("a tensor cannot have the shape {}", to_string(type_.shape)));
  const std::size_t bytes = std::max<std::size_t>(type_.byte_size(), 1);
  if (posix_memalign(&data_, kAlignment, bytes) != 0) {
    throw Error(fmt::format("not enough memory for {} ({} bytes)", to_string(type_), bytes));
  }
  owner_ = std::shared_ptr<void>(data_, std::free);
}

Tensor::Tensor(TensorType type, void* data, std::shared_ptr<const void> owner)
    : type_(std::move(type)), data_(data), owner_(std::move(owner)) {}

Tensor Tensor::reshaped(Shape shape) const {
  if (element_count(shape) != size()) {
    throw Error(fmt::format("cannot reshape {} to {}", to_string(type_), to_string(shape)));
  }
  return {{dtype(), std::move(shape)}, data_, owner_};
}

}  // namespace kiln
