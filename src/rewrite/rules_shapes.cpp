// A ShapeOf is not a use, so other rules may leave a node that is wanted only for its shape. These work that shape out
// from the node's operand, so that the node and its weights can go.
#include <algorithm>

#include "rewrite/rules.h"

namespace kiln::rewrite {
namespace {

bool is_unused(const Match& m) { return m.usage(m[inner]).uses == 0; }

Pattern shape_of_inner(const Pattern& pattern) { return node<op::ShapeOf>(pattern.as(inner)); }

// The operand that has the shape of the Elementwise `inner`.
std::optional<Value> full_operand(const Match& m) {
  const std::vector<ValueId>& inputs = m.node(inner).inputs;
  for (const ValueId full : inputs) {
    const auto fits = [&](ValueId other) {
      return other == full || broadcasts_within(m.graph().shape(other), m.graph().shape(full));
    };
    if (std::ranges::all_of(inputs, fits)) return Value{&m.graph(), full};
  }
  return std::nullopt;
}

// Each spatial size is (size * scale + offset) / divisor.
Value convolved_shape(const Match& m) {
  const auto* forward = m.node(inner).as<op::Conv>();
  const Window& window = forward ? forward->window : m.op<op::ConvTranspose>(inner).window;
  Ints offsets;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const std::int64_t overhang = window.span(axis) - window.before[axis] - window.after[axis];
    const std::int64_t stride = window.strides[axis];
    if (window.padding != Window::Padding::kExplicit) {
      offsets.push_back(stride - 1);
    } else {
      offsets.push_back(forward ? stride - overhang : overhang - stride);
    }
  }
  const Value shape = shape_of(m[x]);
  const Value sizes = slice(shape, 0, 1, -1);
  const Value offset = ints(m.graph(), offsets);
  const Value strides = ints(m.graph(), window.strides);
  const Value spatial = forward ? (sizes + offset) / strides : sizes * strides + offset;
  return concat({slice(shape, 0, 0, 1), spatial, dims_of(m[b], {0})}, 0);
}

Value reshaped_shape(const Match& m) {
  const auto product = [](Value sizes) { return reduce(op::Reduce::Kind::kProduct, sizes, {0}, true); };
  return select(m[y] < 0, product(shape_of(m[x])) / -product(m[y]), m[y]);
}

}  // namespace

std::vector<Rule> shape_rules() {
  return {
      rule("shape-of-elementwise", shape_of_inner(node<op::Elementwise>()))
          .when([](const Match& m) { return is_unused(m) && full_operand(m); })
          .to([](const Match& m) { return shape_of(*full_operand(m)); }),
      rule("shape-of-conv", shape_of_inner(node<op::Conv>(x, w, b) || node<op::ConvTranspose>(x, w, b)))
          .when(is_unused)
          .to(convolved_shape),
      rule("shape-of-reshape", shape_of_inner(node<op::Reshape>(x, y))).when(is_unused).to(reshaped_shape),
      rule("shape-of-pad", shape_of_inner(node<op::Pad>(x, y, k))).when(is_unused).to([](const Match& m) {
        return shape_of(m[x]) + m[y] + m[k];
      }),
  };
}

}  // namespace kiln::rewrite
