#include "graph/infer_operands.h"

#include <array>
#include <bitset>

#include "graph/geometry.h"

namespace kiln::inference {
namespace {

bool is_in(DType dtype, Domain domain) {
  switch (domain) {
    case Domain::kFloats:
      return is_float(dtype);
    case Domain::kIntegers:
      return !is_float(dtype) && dtype != DType::kBool;
    case Domain::kNumbers:
      return dtype != DType::kBool;
    case Domain::kBits:
      return !is_float(dtype);
    case Domain::kAll:
      return true;
  }
  bug("unknown domain");
}

}  // namespace

void require_axis(std::int64_t axis, int rank) {
  require(axis >= 0 && axis < rank, "axis {} is out of range for rank {}", axis, rank);
}

void require_distinct_axes(const Ints& axes, int rank) {
  std::bitset<kMaxRank> seen;
  for (const std::int64_t axis : axes) {
    require_axis(axis, rank);
    require(!seen[axis], "axis {} is given twice", axis);
    seen.set(axis);
  }
}

void require_extent(std::int64_t size, std::string_view what) {
  require(size >= 0 && size <= kMaxExtent, "{} is {}, but must be from 0 to {}", what, size, kMaxExtent);
}

std::int64_t common_size(std::int64_t a, std::int64_t b, std::string_view what) {
  require(may_equal(a, b), "{} must be equal, but are {} and {}", what, a, b);
  return a == kUnknown ? b : a;
}

bool may_equal(const TensorType& a, const TensorType& b) {
  if (a.dtype != b.dtype || a.rank() != b.rank()) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (!may_equal(a.shape[axis], b.shape[axis])) return false;
  }
  return true;
}

void Operands::require_count(int count) const {
  require(size() == count, "expected {} operands, not {}", count, size());
}

void Operands::require_same_dtype(int i, int j) const {
  const DType a = facts_[i].type.dtype;
  const DType b = facts_[j].type.dtype;
  require(a == b, "the operands must have one element type, but have {} and {}", name_of(a), name_of(b));
}

const TensorType& Operands::tensor(int i, Domain domain, std::string_view what) const {
  static constexpr std::array kNames = {"floating-point numbers", "integers", "numbers", "integers or bools", "any"};
  const TensorType& type = facts_[i].type;
  require(is_in(type.dtype, domain), "{} must hold {}, not {}", what, kNames[static_cast<int>(domain)],
          name_of(type.dtype));
  return type;
}

std::optional<std::int64_t> Operands::scalar(int i, DType dtype, std::string_view what) const {
  const Facts& facts = facts_[i];
  require(facts.type == TensorType{dtype, {}}, "{} must be a scalar of type {}", what, name_of(dtype));
  return facts.ints ? facts.ints->front() : std::nullopt;
}

PartialInts Operands::ints(int i, std::int64_t length, std::string_view what) const {
  require(may_equal(facts_[i].type, {DType::kInt64, {length}}), "{} must be int64[{}]", what, length);
  return facts_[i].ints.value_or(PartialInts(length));
}

PartialInts Operands::shape(int i) const {
  const TensorType& type = facts_[i].type;
  require(type.dtype == DType::kInt64 && type.rank() == 1, "the shape must be a vector of int64");
  require(type.shape[0] != kUnknown, "the shape's length must be fixed, since it gives the result's rank");
  require(type.shape[0] <= kMaxRank, "the rank must be at most {}", kMaxRank);
  return ints(i, type.shape[0], "the shape");
}

Shape Operands::broadcast_shape() const {
  std::optional<Shape> shape = facts_[0].type.shape;
  for (const Facts& operand : facts_.subspan(1)) {
    shape = broadcast_shapes(*shape, operand.type.shape);
    require(shape.has_value(), "the shapes do not broadcast: along each axis, sizes must be equal or 1");
  }
  return *std::move(shape);
}

}  // namespace kiln::inference
