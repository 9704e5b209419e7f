#include "graph/partial_ints.h"

#include <algorithm>
#include <utility>

#include "graph/geometry.h"

namespace kiln {
namespace {

using Element = std::optional<std::int64_t>;

// The elements at `offset` plus each index of `shape` times `strides`.
PartialInts view(const PartialInts& source, const Shape& shape, const Ints& strides, std::int64_t offset = 0) {
  PartialInts result(element_count(shape));
  for (std::int64_t i = 0; i < std::ssize(result); ++i) {
    std::int64_t at = offset;
    std::int64_t rest = i;
    for (auto axis = std::ssize(shape) - 1; axis >= 0; rest /= shape[axis--]) at += rest % shape[axis] * strides[axis];
    result[i] = source[at];
  }
  return result;
}

PartialInts broadcast(const Facts& x, const Shape& shape) {
  Ints strides = dense_strides(x.type.shape);
  for (int axis = 0; axis < x.type.rank(); ++axis) {
    if (x.type.shape[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), shape.size() - strides.size(), 0);
  return view(*x.ints, shape, strides);
}

// A result that wraps is left unknown, for the evaluator to fold.
bool fits(std::int64_t value, DType dtype) {
  return dispatch(dtype, [value]<class T>(std::type_identity<T>) {
    if constexpr (std::is_integral_v<T>) {
      return static_cast<std::int64_t>(static_cast<T>(value)) == value && (value >= 0 || std::is_signed_v<T>);
    }
    return false;
  });
}

Element unary(Fn fn, std::int64_t x, DType dtype) {
  if (x == INT64_MIN) return std::nullopt;
  if (fn == Fn::kNeg) return -x;
  if (fn == Fn::kAbs) return std::max(x, -x);
  if (fn == Fn::kRelu) return std::max<std::int64_t>(x, 0);
  if (fn == Fn::kBitNot && dtype == DType::kBool) return 1 - x;
  return std::nullopt;
}

Element binary(Fn fn, std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  switch (fn) {
    case Fn::kAdd:
      return __builtin_add_overflow(a, b, &result) ? Element() : result;
    case Fn::kSub:
      return __builtin_sub_overflow(a, b, &result) ? Element() : result;
    case Fn::kMul:
      return __builtin_mul_overflow(a, b, &result) ? Element() : result;
    case Fn::kDiv:
      return b > 0 ? a / b : Element();
    case Fn::kFloorDiv:
      return b > 0 ? a / b - (a % b < 0 ? 1 : 0) : Element();
    case Fn::kRem:
      return b > 0 ? a % b : Element();
    case Fn::kMod:
      return b > 0 ? a % b + (a % b < 0 ? b : 0) : Element();
    case Fn::kMin:
      return std::min(a, b);
    case Fn::kMax:
      return std::max(a, b);
    case Fn::kBitAnd:
      return a & b;
    case Fn::kBitOr:
      return a | b;
    case Fn::kEqual:
      return a == b;
    case Fn::kLess:
      return a < b;
    case Fn::kLessEqual:
      return a <= b;
    default:
      return std::nullopt;
  }
}

// Each call gives the result's elements, or none if it knows none.
struct Propagation {
  std::span<const Facts> in;
  const TensorType& result;

  const Shape& shape() const { return in[0].type.shape; }
  const PartialInts& ints() const { return *in[0].ints; }

  PartialInts operator()(const auto& /*other*/) const { return {}; }
  PartialInts operator()(const op::Reshape& /*op*/) const { return ints(); }
  PartialInts operator()(const op::Broadcast& /*op*/) const { return broadcast(in[0], result.shape); }

  PartialInts operator()(const op::Cast& op) const {
    PartialInts out = ints();
    for (Element& element : out) {
      if (element && op.to == DType::kBool) element = *element != 0;
    }
    return out;
  }

  PartialInts operator()(const op::Elementwise& op) const {
    PartialInts out = broadcast(in[0], result.shape);
    const PartialInts second = in.size() > 1 ? broadcast(in[1], result.shape) : out;
    const PartialInts third = in.size() > 2 ? broadcast(in[2], result.shape) : out;
    for (std::size_t i = 0; i < out.size(); ++i) {
      if (!out[i]) continue;
      if (op.fn == Fn::kSelect) {
        out[i] = *out[i] != 0 ? second[i] : third[i];
      } else if (in.size() == 1) {
        out[i] = unary(op.fn, *out[i], result.dtype);
      } else {
        out[i] = second[i] ? binary(op.fn, *out[i], *second[i]) : Element();
      }
    }
    return out;
  }

  PartialInts operator()(const op::Transpose& op) const {
    const Ints dense = dense_strides(shape());
    Ints strides;
    for (const std::int64_t axis : op.permutation) strides.push_back(dense[axis]);
    return view(ints(), result.shape, strides);
  }

  PartialInts operator()(const op::Slice& op) const {
    const auto starts = all_known(in[1].ints);
    const auto ends = all_known(in[2].ints);
    const auto steps = all_known(in[3].ints);
    if (!starts || !ends || !steps) return {};
    Ints strides = dense_strides(shape());
    std::int64_t offset = 0;
    for (std::size_t i = 0; i < op.axes.size(); ++i) {
      const SliceRange range = slice_range(shape()[op.axes[i]], (*starts)[i], (*ends)[i], (*steps)[i]);
      offset += range.start * strides[op.axes[i]];
      strides[op.axes[i]] *= range.step;
    }
    return view(ints(), result.shape, strides, offset);
  }

  PartialInts operator()(const op::Concat& op) const {
    const std::int64_t rows = element_count({shape().begin(), shape().begin() + op.axis});
    PartialInts out;
    for (std::int64_t row = 0; row < rows; ++row) {
      for (const Facts& part : in) {
        const std::int64_t length = std::ssize(*part.ints) / rows;
        out.insert(out.end(), part.ints->begin() + row * length, part.ints->begin() + (row + 1) * length);
      }
    }
    return out;
  }

  PartialInts operator()(const op::Gather& op) const {
    const std::int64_t rows = element_count({shape().begin(), shape().begin() + op.axis});
    const std::int64_t extent = shape()[op.axis];
    const std::int64_t length = dense_strides(shape())[op.axis];
    PartialInts out;
    for (std::int64_t row = 0; row < rows; ++row) {
      for (const Element& index : *in[1].ints) {
        if (!index || *index < -extent || *index >= extent) return {};
        const auto first = ints().begin() + (row * extent + (*index + extent) % extent) * length;
        out.insert(out.end(), first, first + length);
      }
    }
    return out;
  }

  PartialInts operator()(const op::Reduce& op) const {
    const bool product = op.kind == op::Reduce::Kind::kProduct;
    if (element_count(result.shape) != 1 || !(product || op.kind == op::Reduce::Kind::kSum)) return {};
    Element total = product ? 1 : 0;
    for (const Element& element : ints()) {
      total = total && element ? binary(product ? Fn::kMul : Fn::kAdd, *total, *element) : Element();
    }
    return {total};
  }
};

}  // namespace

bool has_tracked_elements(const TensorType& type) {
  return !is_float(type.dtype) && is_static(type.shape) && element_count(type.shape) <= kMaxPartialInts;
}

PartialInts propagate_ints(const Op& op, std::span<const Facts> operands, const TensorType& result) {
  const std::int64_t count = element_count(result.shape);
  PartialInts out;
  if (std::holds_alternative<op::ShapeOf>(op)) {
    for (const std::int64_t size : operands[0].type.shape) out.push_back(size == kUnknown ? Element() : size);
  } else if (count > 0 && std::ranges::all_of(operands, [](const Facts& x) { return x.ints.has_value(); })) {
    out = std::visit(Propagation{operands, result}, op);
  }
  out.resize(count);
  for (Element& element : out) {
    if (element && !fits(*element, result.dtype)) element.reset();
  }
  return out;
}

std::optional<Ints> all_known(const std::optional<PartialInts>& ints) {
  if (!ints) return std::nullopt;
  Ints values;
  for (const Element& element : *ints) {
    if (!element) return std::nullopt;
    values.push_back(*element);
  }
  return values;
}

}  // namespace kiln
