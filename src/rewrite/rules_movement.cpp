// Primitives that move elements: those that do nothing go, and neighbours merge.
#include <algorithm>

#include "graph/infer.h"
#include "rewrite/axis_order.h"
#include "rewrite/rules.h"

namespace kiln::rewrite {
namespace {

constexpr std::size_t kMaxMergedParts = 64;  // Keeps the merging of a long chain linear.

bool has_wildcard(const Match& m) { return std::ranges::count(*m.graph().partial_ints(m[y].id), -1) > 0; }

// One free size is settled by the number of elements.
bool keeps_shape(const Match& m) {
  return m[x].shape() == m.result().shape() && free_dimensions(m[x]) <= 1 && std::ranges::count(m[x].shape(), 0) == 0;
}

// The positions, in the root's list of axes, of those that it changes: in the order of the axes.
template <class IsIdle>
Ints active_entries(const Ints& axes, IsIdle is_idle) {
  Ints entries = natural_order(static_cast<int>(axes.size()));
  std::erase_if(entries, is_idle);
  std::ranges::sort(entries, {}, [&](std::int64_t entry) { return axes[entry]; });
  return entries;
}

Ints sliced_entries(const Match& m) {
  const Ints& axes = m.op<op::Slice>().axes;
  return active_entries(axes, [&](std::int64_t i) {
    const auto bound = [&](int operand) {
      const auto& ints = m.graph().partial_ints(m.root().inputs[operand]);
      return ints ? (*ints)[i] : std::nullopt;
    };
    const std::int64_t extent = m[x].dim(axes[i]);
    if (bound(3) != 1) return false;
    return extent == kUnknown ? bound(1) == 0 && bound(2) >= kMaxExtent : extent == m.result().dim(axes[i]);
  });
}

Ints resized_entries(const Match& m) {
  const auto& resize = m.op<op::Resize>();
  const bool rounds_down =
      resize.rounding == op::Resize::Rounding::kFloor || resize.rounding == op::Resize::Rounding::kHalfDown;
  const bool shifts = resize.grid == op::Resize::Grid::kTfHalfPixelForNearest &&
                      !(resize.filter == op::Resize::Filter::kNearest && rounds_down);
  return active_entries(resize.axes, [&](std::int64_t i) {
    const float scale = m[k].constant()->elements<float>()[i];
    const std::int64_t extent = m[x].dim(resize.axes[i]);
    return !shifts && (scale == 0 || scale == 1) && extent != kUnknown && extent == m.result().dim(resize.axes[i]);
  });
}

// For a primitive whose operands, after the first, have an entry for each of its axes.
template <class Primitive>
Rule without_idle_axes(std::string_view name, const Pattern& pattern, Ints (*find_entries)(const Match&)) {
  return rule(name, pattern)
      .when([=](const Match& m) {
        const Ints& axes = m.op<Primitive>().axes;
        return axes.empty() || !std::ranges::is_sorted(axes) || find_entries(m).size() < axes.size();
      })
      .to([=](const Match& m) {
        const Ints entries = find_entries(m);
        if (entries.empty()) return m[x];
        Primitive primitive = m.op<Primitive>();
        primitive.axes = picked(primitive.axes, entries);
        std::vector<Value> operands = m.operands();
        for (Value& list : std::span(operands).subspan(1)) list = gather(list, ints(m.graph(), entries), 0);
        return apply(primitive, operands);
      });
}

// The root's parts without the empty ones, and with those of a nested Concat in its place.
std::vector<Value> flat_parts(const Match& m) {
  const int axis = m.op<op::Concat>().axis;
  std::vector<Value> parts;
  for (const Value& part : m.operands()) {
    const Node& nested = producer(part);
    if (nested.is<op::Concat>() && nested.as<op::Concat>()->axis == axis && m.usage(part).uses <= 1 &&
        m.root().inputs.size() + nested.inputs.size() <= kMaxMergedParts) {
      for (const ValueId input : nested.inputs) parts.push_back({part.graph, input});
    } else if (part.dim(axis) != 0) {
      parts.push_back(part);
    }
  }
  if (parts.empty()) parts.push_back(m.operands().front());
  return parts;
}

Ints last_two_swapped(int rank) {
  Ints permutation = natural_order(rank);
  std::swap(permutation[rank - 2], permutation[rank - 1]);
  return permutation;
}

Value unreshaped(Value value) { return {value.graph, producer(value).inputs[0]}; }

// Whether `value` has the last axes of `against` whole, and no others, so that it simply repeats along its elements.
bool spans_last_axes(Value value, Value against) {
  const Shape& shape = value.shape();
  const auto first = std::ranges::find_if(shape, [](std::int64_t size) { return size != 1; });
  return broadcasts_within(shape, against.shape()) &&
         std::equal(first, shape.end(), against.shape().end() - (shape.end() - first));
}

bool is_shared(const Match& m, Value operand) {
  return m.usage(operand).uses > std::ranges::count(m.root().inputs, operand.id);
}

// Whether another operand of the root can be brought to the shape that `reshaped` had before.
bool can_follow(const Match& m, Value other, Value reshaped) {
  const Value source = unreshaped(reshaped);
  if (other.id == reshaped.id || other.rank() == 0) return true;
  if (m.usage(other).fixed && spans_last_axes(other, reshaped)) {
    const std::int64_t period = element_count(other.shape());
    if (period == 1 || period == source.dim(-1)) return true;
  }
  if (!is_static(source.shape()) || other.shape() != reshaped.shape() || !is_static(other.shape())) return false;
  if (producer(other).is<op::Reshape>() && unreshaped(other).shape() == source.shape()) return true;
  // A residual is reshaped to match. If it were a convolution itself, the two would swap roles for ever.
  return producer(source).is<op::Conv>() && !producer(other).is<op::Conv>() && !is_shared(m, reshaped);
}

// The operand of the root that is a Reshape of a convolution, or of what follows one, and can be done last instead.
std::optional<Value> sinkable_reshape(const Match& m) {
  const std::vector<Value> operands = m.operands();
  for (const Value& reshaped : operands) {
    if (!producer(reshaped).is<op::Reshape>() || m.usage(reshaped).fixed || !is_float(reshaped.dtype())) continue;
    const Value source = unreshaped(reshaped);
    if (!producer(source).is<op::Conv, op::ConvTranspose, op::Elementwise>() || source.rank() == 0) continue;
    // The branches of an activation such as ELU can only be joined again once the sizes are known.
    if (is_shared(m, reshaped) && !is_static(source.shape())) continue;
    if (std::ranges::all_of(operands, [&](Value other) { return can_follow(m, other, reshaped); })) return reshaped;
  }
  return std::nullopt;
}

Value with_reshape_last(const Match& m) {
  const Value reshaped = *sinkable_reshape(m);
  const Value source = unreshaped(reshaped);
  std::vector<Value> operands = m.operands();
  for (Value& operand : operands) {
    if (operand.id == reshaped.id) {
      operand = source;
    } else if (operand.rank() > 0) {
      const bool whole = operand.shape() == reshaped.shape() && is_static(source.shape());
      operand = reshape(operand, whole ? source.shape() : Shape{-1});
    }
  }
  return reshape(apply(m.root().op, operands), Value{reshaped.graph, producer(reshaped).inputs[1]});
}

}  // namespace

std::vector<Rule> movement_rules() {
  return {
      rule("no-reshape", node<op::Reshape>(x)).when(keeps_shape).to(x),
      // With several free sizes, the inner Reshape may be all that refuses an input which a -1 would absorb.
      rule("reshape-of-reshape", node<op::Reshape>(node<op::Reshape>(x), y))
          .when([](const Match& m) { return free_dimensions(m[x]) <= 1 || !has_wildcard(m); })
          .to([](const Match& m) { return reshape(m[x], m[y]); }),
      rule("reshape-to-known-shape", node<op::Reshape>(x, y))
          .when([](const Match& m) { return is_static(m.result().shape()) && known_ints(m[y]) != m.result().shape(); })
          .to([](const Match& m) { return reshape(m[x], m.result().shape()); }),
      // Keeps a bias and an activation beside the convolution that a MatMul became.
      rule("reshape-last", node<op::Elementwise>())
          .when([](const Match& m) { return sinkable_reshape(m).has_value(); })
          .to(with_reshape_last),

      rule("no-transpose", node<op::Transpose>(x))
          .when([](const Match& m) { return std::ranges::is_sorted(m.op<op::Transpose>().permutation); })
          .to(x),
      rule("transpose-of-transpose", node<op::Transpose>(node<op::Transpose>(x).as(inner))).to([](const Match& m) {
        return transpose(m[x], picked(m.op<op::Transpose>(inner).permutation, m.op<op::Transpose>().permutation));
      }),
      // Both operands are moved anyway, so they can be moved to give the product in the order that is wanted.
      rule("transposed-product",
           node<op::Transpose>(
               node<op::MatMul>(node<op::Transpose>().as(x).sole(), node<op::Transpose>().as(y).sole()).sole()))
          .when([](const Match& m) {
            return m[x].rank() == m[y].rank() && m.op<op::Transpose>().permutation == last_two_swapped(m[x].rank());
          })
          .to([](const Match& m) { return matmul(apply(m.root().op, {m[y]}), apply(m.root().op, {m[x]})); }),

      rule("no-broadcast", node<op::Broadcast>(x, known(y)))
          .when([](const Match& m) { return broadcasts_within(*known_ints(m[y]), m[x].shape()); })
          .to(x),
      rule("no-pad", node<op::Pad>(x, known(y), known(k)))
          .when([](const Match& m) {
            return uniform_value(*m[y].constant()) == 0 && uniform_value(*m[k].constant()) == 0;
          })
          .to(x),
      without_idle_axes<op::Slice>("idle-slice-axes", node<op::Slice>(x), sliced_entries),
      without_idle_axes<op::Resize>("idle-resize-axes", node<op::Resize>(x, y, known(k)), resized_entries),

      rule("no-concat", node<op::Concat>(x)).when([](const Match& m) { return m.root().inputs.size() == 1; }).to(x),
      rule("flat-concat", node<op::Concat>())
          .when([](const Match& m) { return !std::ranges::equal(flat_parts(m), m.root().inputs, {}, &Value::id); })
          .to([](const Match& m) { return apply(m.root().op, flat_parts(m)); }),

      // A slice needs no bounds check, and often no copy. Shape arithmetic is left to be folded.
      rule("gather-one-index", node<op::Gather>(x, known(k)))
          .when([](const Match& m) {
            const std::int64_t extent = m[x].dim(m.op<op::Gather>().axis);
            const std::optional<Ints> index = known_ints(m[k]);
            return is_float(m[x].dtype()) && m[k].rank() == 0 && index && extent > 0 && index->front() >= -extent &&
                   index->front() < extent;
          })
          .to([](const Match& m) {
            const int axis = m.op<op::Gather>().axis;
            const std::int64_t index = (known_ints(m[k])->front() + m[x].dim(axis)) % m[x].dim(axis);
            return squeeze(slice(m[x], axis, index, index + 1), {axis});
          }),
  };
}

}  // namespace kiln::rewrite
