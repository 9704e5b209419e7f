// The checks that the type rules in infer*.cpp share.
#pragma once

#include <fmt/format.h>

#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/infer.h"

namespace kiln::inference {

using Types = std::vector<TensorType>;
using Domain = FunctionInfo::Domain;

template <class... Arguments>
void require(bool holds, fmt::format_string<Arguments...> expected, Arguments&&... arguments) {
  if (!holds) throw Error(fmt::format(expected, std::forward<Arguments>(arguments)...));
}

// An engine file may hold any number in an enumeration.
template <class Enum>
void require_enum(Enum value, Enum last, std::string_view what) {
  require(value <= last, "unknown {} {}", what, static_cast<int>(value));
}

void require_axis(std::int64_t axis, int rank);
void require_distinct_axes(const Ints& axes, int rank);
void require_extent(std::int64_t size, std::string_view what);

inline bool may_equal(std::int64_t a, std::int64_t b) { return a == b || a == kUnknown || b == kUnknown; }
std::int64_t common_size(std::int64_t a, std::int64_t b, std::string_view what);  // Of two that must be equal.
bool may_equal(const TensorType& a, const TensorType& b);

// A node's operands. Each accessor checks what it returns; `what` names the operand in an error.
class Operands {
 public:
  explicit Operands(std::span<const Facts> facts) : facts_(facts) {}

  int size() const { return static_cast<int>(facts_.size()); }
  const TensorType& operator[](int i) const { return facts_[i].type; }

  void require_count(int count) const;
  void require_same_dtype(int i, int j) const;
  const TensorType& tensor(int i, Domain domain, std::string_view what) const;
  std::optional<std::int64_t> scalar(int i, DType dtype, std::string_view what) const;
  PartialInts ints(int i, std::int64_t length, std::string_view what) const;  // int64[length]
  PartialInts shape(int i) const;                                             // int64[n], for a known n
  Shape broadcast_shape() const;                                              // Of them all.

 private:
  std::span<const Facts> facts_;
};

Types types(const op::Conv& op, const Operands& in);
Types types(const op::ConvTranspose& op, const Operands& in);
Types types(const op::Pool& op, const Operands& in);
Types types(const op::Resize& op, const Operands& in);
Types types(const op::If& op, const Operands& in);
Types types(const op::Loop& op, const Operands& in);

}  // namespace kiln::inference
