#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

// Engine files store these numbers: add to the end only.
enum class DType : std::uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat16,
  kFloat32,
  kFloat64,
};

std::size_t size_of(DType dtype);
std::string_view name_of(DType dtype);  // As NumPy spells it: "float32".
constexpr bool is_float(DType dtype) { return dtype >= DType::kFloat16; }

using Shape = std::vector<std::int64_t>;
inline constexpr std::int64_t kUnknown = -1;  // The size of a free dimension.

bool is_static(const Shape& shape);
std::int64_t element_count(const Shape& shape);  // kUnknown if a dimension is. Throws Error on overflow.

struct TensorType {
  DType dtype = DType::kFloat32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  std::size_t byte_size() const;  // Needs a static shape.
  bool operator==(const TensorType&) const = default;
};

std::string to_string(const Shape& shape);      // "[1,?,40]"
std::string to_string(const TensorType& type);  // "float32[1,?,40]"

// A dense row-major array in host memory. Copies share the elements.
class Tensor {
 public:
  Tensor() = default;
  // Uninitialised, and aligned to 64 bytes.
  explicit Tensor(TensorType type);
  // Wraps memory without copying it. `owner`, which may be null, keeps it alive.
  Tensor(TensorType type, void* data, std::shared_ptr<const void> owner);

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  std::int64_t size() const { return element_count(type_.shape); }

  void* data() { return data_; }
  const void* data() const { return data_; }
  std::span<std::byte> bytes() { return {static_cast<std::byte*>(data_), type_.byte_size()}; }
  std::span<const std::byte> bytes() const { return {static_cast<const std::byte*>(data_), type_.byte_size()}; }

  // T must be the element type.
  template <class T>
  std::span<T> elements() {
    return {static_cast<T*>(data_), static_cast<std::size_t>(size())};
  }
  template <class T>
  std::span<const T> elements() const {
    return {static_cast<const T*>(data_), static_cast<std::size_t>(size())};
  }

  Tensor reshaped(Shape shape) const;  // Shares the elements.

 private:
  TensorType type_{DType::kFloat32, {0}};
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

}  // namespace kiln
