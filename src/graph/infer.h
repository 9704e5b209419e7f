// Checks a primitive's attributes and operands, and works out its results' types.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace kiln {

inline constexpr int kMaxRank = 32;
// No dimension, window, stride or padding is larger, so sums of them cannot overflow.
inline constexpr std::int64_t kMaxExtent = std::int64_t{1} << 40;
// Integer and bool tensors up to this size have their elements tracked.
inline constexpr std::int64_t kMaxPartialInts = 64;

// What is known of a value before the graph runs.
struct Facts {
  TensorType type;
  std::optional<PartialInts> ints;  // Row-major. Present if the tensor's elements are tracked.
};

Facts facts_of(const Tensor& tensor);

// Throws Error if the operands do not fit. The message says what was expected, and does not name a node.
std::vector<Facts> infer(const Op& op, std::span<const Facts> operands);

// The same for actual operands. The shapes are static, except for those of NonZero, If and Loop.
std::vector<TensorType> result_types(const Op& op, std::span<const Tensor> operands);

// Throws Error for a negative size, or a rank or size past the limits.
void check_type(const TensorType& type);

}  // namespace kiln
