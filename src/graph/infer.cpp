#include "graph/infer.h"

#include <algorithm>

#include "graph/geometry.h"
#include "graph/infer_operands.h"
#include "graph/partial_ints.h"

namespace kiln::inference {
namespace {

Types types(const op::Input& /*op*/, const Operands& /*in*/) { throw Error("an input is not computed from operands"); }

Types types(const op::Constant& op, const Operands& in) {
  in.require_count(0);
  require(is_static(op.value.shape()), "a constant's shape must be fixed");
  return {op.value.type()};
}

Types types(const op::Elementwise& op, const Operands& in) {
  const FunctionInfo& function = info(op.fn);
  in.require_count(function.arity);
  const int first = op.fn == Fn::kSelect ? 1 : 0;
  require(first == 0 || in[0].dtype == DType::kBool, "the condition must be bool");
  const DType dtype = in.tensor(first, function.domain, "the operands").dtype;
  for (int i = first + 1; i < in.size(); ++i) in.require_same_dtype(first, i);
  return {{function.result == FunctionInfo::Result::kBool ? DType::kBool : dtype, in.broadcast_shape()}};
}

Types types(const op::Cast& op, const Operands& in) {
  in.require_count(1);
  return {{op.to, in[0].shape}};
}

Types types(const op::ShapeOf& /*op*/, const Operands& in) {
  in.require_count(1);
  return {{DType::kInt64, {in[0].rank()}}};
}

Shape sizes_of(const PartialInts& ints) {
  Shape shape;
  for (const auto& size : ints) {
    require_extent(size.value_or(0), "a size");
    shape.push_back(size.value_or(kUnknown));
  }
  return shape;
}

Types types(const op::Reshape& /*op*/, const Operands& in) {
  in.require_count(2);
  PartialInts wanted = in.shape(1);
  const auto wildcards = std::ranges::count(wanted, -1);
  require(wildcards <= 1, "at most one size may be -1");
  std::ranges::replace(wanted, std::optional<std::int64_t>(-1), std::nullopt);
  Shape shape = sizes_of(wanted);

  Shape fixed = shape;
  const auto free_axes = std::erase(fixed, kUnknown);
  const std::int64_t product = element_count(fixed);
  require(wildcards == 0 || product != 0, "a size of -1 is ambiguous beside a size of 0");
  const std::int64_t count = element_count(in[0].shape);
  if (count != kUnknown) {
    if (free_axes == 0 || product == 0 ? count != product : count % product != 0) {
      throw Error(fmt::format("{} elements do not fit the shape {}", count, to_string(shape)));
    }
    if (free_axes == 1 && product != 0) std::ranges::replace(shape, kUnknown, count / product);
  }
  return {{in[0].dtype, shape}};
}

Types types(const op::Broadcast& /*op*/, const Operands& in) {
  in.require_count(2);
  const Shape wanted = sizes_of(in.shape(1));
  const auto shape = broadcast_shapes(in[0].shape, wanted);
  if (!shape) throw Error(fmt::format("the input does not broadcast to {}", to_string(wanted)));
  return {{in[0].dtype, *shape}};
}

Types types(const op::Transpose& op, const Operands& in) {
  in.require_count(1);
  require(std::ssize(op.permutation) == in[0].rank(), "the permutation has {} axes, but the input has {}",
          op.permutation.size(), in[0].rank());
  require_distinct_axes(op.permutation, in[0].rank());
  Shape shape;
  for (const std::int64_t axis : op.permutation) shape.push_back(in[0].shape[axis]);
  return {{in[0].dtype, shape}};
}

Types types(const op::Slice& op, const Operands& in) {
  in.require_count(4);
  TensorType result = in[0];
  require_distinct_axes(op.axes, result.rank());
  const std::int64_t count = std::ssize(op.axes);
  const PartialInts starts = in.ints(1, count, "the starts");
  const PartialInts ends = in.ints(2, count, "the ends");
  const PartialInts steps = in.ints(3, count, "the steps");
  for (std::int64_t i = 0; i < count; ++i) {
    require(steps[i] != 0, "a step cannot be 0");
    std::int64_t& size = result.shape[op.axes[i]];
    const bool known = size != kUnknown && starts[i] && ends[i] && steps[i];
    size = known ? slice_range(size, *starts[i], *ends[i], *steps[i]).count : kUnknown;
  }
  return {result};
}

Types types(const op::Concat& op, const Operands& in) {
  require(in.size() >= 1, "expected at least one part");
  TensorType result = in[0];
  require_axis(op.axis, result.rank());
  for (int i = 1; i < in.size(); ++i) {
    in.require_same_dtype(0, i);
    require(in[i].rank() == result.rank(), "the parts must have one rank");
    for (int axis = 0; axis < result.rank(); ++axis) {
      std::int64_t& size = result.shape[axis];
      const std::int64_t other = in[i].shape[axis];
      if (axis != op.axis) {
        size = common_size(size, other, "the parts' sizes along the other axes");
      } else if (size == kUnknown || other == kUnknown) {
        size = kUnknown;
      } else {
        require_extent(size += other, "the joined size");
      }
    }
  }
  return {result};
}

Types types(const op::Pad& op, const Operands& in) {
  in.require_count(4);
  require_enum(op.mode, op::Pad::Mode::kWrap, "padding mode");
  TensorType result = in[0];
  const PartialInts before = in.ints(1, result.rank(), "the amounts before");
  const PartialInts after = in.ints(2, result.rank(), "the amounts after");
  in.scalar(3, result.dtype, "the fill");
  for (int axis = 0; axis < result.rank(); ++axis) {
    for (const std::int64_t amount : {before[axis].value_or(0), after[axis].value_or(0)}) {
      require(amount >= -kMaxExtent && amount <= kMaxExtent, "the amount {} is too large", amount);
    }
    std::int64_t& size = result.shape[axis];
    if (size == kUnknown || !before[axis] || !after[axis]) {
      size = kUnknown;
      continue;
    }
    const std::int64_t kept = size + std::min<std::int64_t>(*before[axis], 0) + std::min<std::int64_t>(*after[axis], 0);
    size += *before[axis] + *after[axis];
    require_extent(size, "the padded size");
    require(op.mode == op::Pad::Mode::kConstant || kept > 0 || size == 0, "an empty axis has no cells to pad with");
  }
  return {result};
}

Types types(const op::Iota& op, const Operands& in) {
  in.require_count(1);
  const TensorType result = {DType::kInt64, sizes_of(in.shape(0))};
  require_axis(op.axis, result.rank());
  return {result};
}

Types types(const op::Gather& op, const Operands& in) {
  in.require_count(2);
  TensorType result = in[0];
  require_axis(op.axis, result.rank());
  const Shape& indices = in.tensor(1, Domain::kIntegers, "the indices").shape;
  result.shape.insert(result.shape.erase(result.shape.begin() + op.axis), indices.begin(), indices.end());
  return {result};
}

TensorType picked_by_rows(const Operands& in) {
  Shape shape = in.tensor(1, Domain::kIntegers, "the indices").shape;
  require(!shape.empty() && shape.back() != kUnknown && shape.back() <= in[0].rank(),
          "the indices' last axis must have a fixed size, at most the input's rank");
  const std::int64_t depth = shape.back();
  shape.pop_back();
  shape.insert(shape.end(), in[0].shape.begin() + depth, in[0].shape.end());
  return {in[0].dtype, shape};
}

Types types(const op::GatherNd& /*op*/, const Operands& in) {
  in.require_count(2);
  return {picked_by_rows(in)};
}

Types types(const op::ScatterNd& op, const Operands& in) {
  in.require_count(3);
  require_enum(op.combine, op::ScatterNd::Combine::kMax, "way to combine");
  const TensorType updates = picked_by_rows(in);
  if (!may_equal(in[2], updates)) throw Error(fmt::format("the updates must be {}", to_string(updates)));
  return {in[0]};
}

Types types(const op::MatMul& /*op*/, const Operands& in) {
  in.require_count(2);
  const Shape& a = in.tensor(0, Domain::kNumbers, "the operands").shape;
  const Shape& b = in[1].shape;
  in.require_same_dtype(0, 1);
  require(a.size() >= 2 && b.size() >= 2, "the operands must have at least two axes");
  common_size(a.back(), b.end()[-2], "the numbers of columns on the left and rows on the right");
  auto shape = broadcast_shapes({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  require(shape.has_value(), "the leading axes do not broadcast");
  shape->insert(shape->end(), {a.end()[-2], b.back()});
  return {{in[0].dtype, *shape}};
}

Types types(const op::Reduce& op, const Operands& in) {
  using Kind = op::Reduce::Kind;
  in.require_count(1);
  require_enum(op.kind, Kind::kArgMax, "kind of reduction");
  TensorType result = in.tensor(0, op.kind < Kind::kMin ? Domain::kNumbers : Domain::kAll, "the input");
  require_distinct_axes(op.axes, result.rank());
  require(std::ranges::is_sorted(op.axes), "the axes must be in rising order");
  if (op.kind >= Kind::kArgMin) {
    require(op.axes.size() == 1, "expected one axis");
    require(result.shape[op.axes[0]] != 0, "an empty axis has no least or greatest element");
    result.dtype = DType::kInt64;
  }
  for (const std::int64_t axis : op.axes) result.shape[axis] = 1;
  return {result};
}

Types along_axis(int axis, Domain domain, const Operands& in) {
  in.require_count(1);
  require_axis(axis, in[0].rank());
  return {in.tensor(0, domain, "the input")};
}

Types types(const op::Softmax& op, const Operands& in) { return along_axis(op.axis, Domain::kFloats, in); }

Types types(const op::Cumulate& op, const Operands& in) { return along_axis(op.axis, Domain::kNumbers, in); }

Types types(const op::TopK& /*op*/, const Operands& in) {
  in.require_count(2);
  TensorType values = in.tensor(0, Domain::kNumbers, "the input");
  require(values.rank() >= 1, "the input needs an axis");
  const auto k = in.scalar(1, DType::kInt64, "k");
  std::int64_t& size = values.shape.back();
  require_extent(k.value_or(0), "k");
  require(size == kUnknown || k.value_or(0) <= size, "k is {}, but there are only {} elements", k.value_or(0), size);
  size = k.value_or(kUnknown);
  return {values, {DType::kInt64, values.shape}};
}

Types types(const op::NonMaxSuppression& /*op*/, const Operands& in) {
  in.require_count(5);
  const Shape& boxes = in.tensor(0, Domain::kFloats, "the boxes").shape;
  const Shape& scores = in.tensor(1, Domain::kFloats, "the scores").shape;
  require(boxes.size() == 4 && may_equal(boxes[3], 4), "the boxes must be [batch, 1 or classes, boxes, 4]");
  require(scores.size() == 3, "the scores must be [batch, classes, boxes]");
  require(boxes[1] == 1 || may_equal(boxes[1], scores[1]), "the boxes and scores must have the same classes");
  const std::int64_t batch = common_size(boxes[0], scores[0], "the batch sizes");
  const std::int64_t count = common_size(boxes[2], scores[2], "the numbers of boxes and scores");
  const auto limit = in.scalar(2, DType::kInt64, "the limit");
  require(limit.value_or(0) >= 0, "the limit cannot be negative");
  for (const int i : {3, 4})
    require(in.tensor(i, Domain::kFloats, "a threshold").rank() == 0, "a threshold must be a scalar");
  return {{DType::kInt64, {batch, scores[1], limit && count != kUnknown ? std::min(*limit, count) : kUnknown}}};
}

Types types(const op::NonZero& /*op*/, const Operands& in) {
  in.require_count(1);
  return {{DType::kInt64, {kUnknown, in[0].rank()}}};
}

Types types(const op::Quantize& /*op*/, const Operands& in) {
  in.require_count(3);
  in.tensor(0, Domain::kFloats, "the input");
  in.tensor(1, Domain::kFloats, "the scale");
  return {{in.tensor(2, Domain::kIntegers, "the zero point").dtype, in.broadcast_shape()}};
}

Types types(const op::Dequantize& /*op*/, const Operands& in) {
  in.require_count(3);
  in.tensor(0, Domain::kIntegers, "the input");
  in.require_same_dtype(0, 2);
  return {{in.tensor(1, Domain::kFloats, "the scale").dtype, in.broadcast_shape()}};
}

Types checked_types(const Op& op, std::span<const Facts> operands) {
  Types results = std::visit([in = Operands(operands)](const auto& primitive) { return types(primitive, in); }, op);
  for (const TensorType& type : results) check_type(type);
  return results;
}

}  // namespace
}  // namespace kiln::inference

namespace kiln {

void check_type(const TensorType& type) {
  inference::require_enum(type.dtype, DType::kFloat64, "element type");
  inference::require(type.rank() <= kMaxRank, "the rank is {}, but must be at most {}", type.rank(), kMaxRank);
  for (const std::int64_t size : type.shape) {
    if (size != kUnknown) inference::require_extent(size, "a size");
  }
  element_count(type.shape);
}

Facts facts_of(const Tensor& tensor) {
  Facts facts{tensor.type()};
  if (!has_tracked_elements(tensor.type())) return facts;
  facts.ints.emplace();
  for (const std::int64_t value : to_ints(tensor)) {
    const bool wrapped = value < 0 && tensor.dtype() == DType::kUInt64;
    facts.ints->push_back(wrapped ? std::nullopt : std::optional(value));
  }
  return facts;
}

std::vector<Facts> infer(const Op& op, std::span<const Facts> operands) {
  std::vector<Facts> results;
  for (TensorType& type : inference::checked_types(op, operands)) {
    Facts& result = results.emplace_back(Facts{std::move(type)});
    if (!has_tracked_elements(result.type)) continue;
    const auto* constant = std::get_if<op::Constant>(&op);
    result.ints = constant ? facts_of(constant->value).ints : propagate_ints(op, operands, result.type);
  }
  return results;
}

std::vector<TensorType> result_types(const Op& op, std::span<const Tensor> operands) {
  std::vector<Facts> facts;
  facts.reserve(operands.size());
  for (const Tensor& operand : operands) {
    check_type(operand.type());
    facts.push_back(facts_of(operand));
  }
  return inference::checked_types(op, facts);
}

}  // namespace kiln
