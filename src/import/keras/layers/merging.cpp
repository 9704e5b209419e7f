#include <algorithm>

#include "import/common/normalisation.h"
#include "import/keras/call.h"

namespace kiln::keras {
namespace {

// An input of lower rank gains axes after the batch axis, not before it.
std::vector<Value> aligned_inputs(const Call& in) {
  std::vector<Value> inputs = in.inputs();
  const int rank = std::ranges::max(inputs, {}, &Value::rank).rank();
  const bool any_float = std::ranges::any_of(inputs, [](Value x) { return is_float(x.dtype()); });
  for (Value& x : inputs) {
    if (x.rank() > 0) x = unsqueeze(x, axis_range(1, 1 + rank - x.rank()));
    if (any_float) x = cast(x, in.compute_type());
  }
  return inputs;
}

std::vector<std::optional<Value>> masks_of(const Call& in) {
  std::vector<std::optional<Value>> masks;
  const bool loses_masks = in.context().is_keras3 && !in.context().merges_masks_with_or;  // 3.0 to 3.3
  for (const Signal& signal : in.arguments().flatten<Signal>())
    masks.push_back(loses_masks ? std::nullopt : signal.mask);
  return masks;
}

bool any_present(const std::vector<std::optional<Value>>& masks) {
  return std::ranges::any_of(masks, [](const std::optional<Value>& mask) { return mask.has_value(); });
}

// Older releases keep the steps that all masks keep. Newer ones keep those that any does, and an input with none keeps
// all.
std::optional<Value> merged_mask(const Call& in) {
  std::vector<Value> present;
  for (const std::optional<Value>& mask : masks_of(in)) {
    if (mask) present.push_back(*mask);
    if (!mask && in.context().merges_masks_with_or) return {};
  }
  if (present.empty()) return {};
  return combine(in.context().merges_masks_with_or ? Fn::kBitOr : Fn::kBitAnd, present);
}

// In newer releases, a product, maximum or minimum leaves out the inputs that are masked at a step.
Value combine_unmasked(Fn fn, std::vector<Value> inputs, const std::vector<std::optional<Value>>& masks) {
  require(masks.size() == inputs.size(), "with masks, every input must be a tensor");
  const Value neutral = fn == Fn::kMul   ? scalar_like(inputs[0], 1)
                        : fn == Fn::kMax ? lowest_like(inputs[0])
                                         : highest_like(inputs[0]);
  const Value if_all_masked = fn == Fn::kMul ? scalar_like(inputs[0], 0) : inputs[0];
  std::vector<Value> present;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    present.push_back(masks[i] ? unsqueeze(*masks[i], {-1}) : scalar_constant(*neutral.graph, DType::kBool, 1));
    inputs[i] = select(present.back(), inputs[i], neutral);
  }
  return select(combine(Fn::kBitOr, present), combine(fn, inputs), if_all_masked);
}

template <Fn kFn>
Object merge(Call& in) {
  const std::vector<std::optional<Value>> masks = masks_of(in);
  const bool heeds_masks =
      in.context().merges_masks_with_or && kFn != Fn::kAdd && kFn != Fn::kSub && any_present(masks);
  return Signal{heeds_masks ? combine_unmasked(kFn, aligned_inputs(in), masks) : combine(kFn, aligned_inputs(in)),
                merged_mask(in)};
}

Object average(Call& in) {
  const std::vector<Value> inputs = aligned_inputs(in);
  return Signal{combine(Fn::kAdd, inputs) / inputs.size(), merged_mask(in)};
}

Object concatenate(Call& in) {
  const std::vector<Value> inputs = aligned_inputs(in);
  const std::int64_t axis = in["axis"].integer(-1);
  Signal result{concat(inputs, axis)};
  const std::vector<std::optional<Value>> masks = masks_of(in);
  if (masks.size() != inputs.size() || !any_present(masks)) return result;
  std::vector<Value> parts;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Value mask = masks[i].value_or(scalar_constant(in.graph(), DType::kBool, 1));
    parts.push_back(broadcast(unsqueeze(mask, axis_range(mask.rank(), inputs[i].rank())), shape_of(inputs[i])));
  }
  result.mask = (in.context().merges_masks_with_or ? any_of : all_of)(concat(parts, axis), {-1}, false);
  return result;
}

Object dot(Call& in) {
  std::vector<Value> inputs = in.inputs();
  require(inputs.size() == 2, "it takes two inputs");
  const Ints axes = in["axes"].integers(2);
  std::string equation;
  std::string result = "a";
  for (std::size_t i = 0; i < 2; ++i) {
    require(inputs[i].rank() >= 2 && inputs[i].rank() <= 10, "an input has the wrong rank");
    if (in["normalize"].flag()) inputs[i] = l2_normalise(inputs[i], {axes[i]}, 1e-12);
    equation += i == 0 ? "a" : ",a";
    for (int axis = 1; axis < inputs[i].rank(); ++axis) {
      const bool summed = axis == normalise_axis(axes[i], inputs[i].rank());
      equation += summed ? 'z' : static_cast<char>('a' + 10 * i + axis);
      if (!summed) result += equation.back();
    }
  }
  const Value product = einsum(equation + "->" + result, inputs);
  return product.rank() == 1 ? unsqueeze(product, {1}) : product;
}

}  // namespace

Rules merging_layers() {
  return {
      {"Add", merge<Fn::kAdd>},      {"Average", average},
      {"Concatenate", concatenate},  {"Dot", dot},
      {"Maximum", merge<Fn::kMax>},  {"Minimum", merge<Fn::kMin>},
      {"Multiply", merge<Fn::kMul>}, {"Subtract", merge<Fn::kSub>},
  };
}

}  // namespace kiln::keras
