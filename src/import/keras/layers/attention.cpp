#include <algorithm>
#include <array>
#include <cmath>

#include "import/common/normalisation.h"
#include "import/keras/call.h"

namespace kiln::keras {
namespace {

void also_require(std::optional<Value>& allowed, Value more) {
  more = cast(more, DType::kBool);
  allowed = allowed ? logical_and(*allowed, more) : more;
}

// How many steps each key lies after each query.
Value key_offsets(Value scores) {
  const Value shape = dims_of(scores, {-2, -1});
  return iota(shape, 1) - iota(shape, 0);
}

// With `zero_blocked`, a query that may see nothing gets no weights, rather than equal ones.
Value attention_weights(Value scores, std::optional<Value> allowed, bool zero_blocked) {
  if (!allowed) return softmax(scores, -1);
  const Value weights = softmax(select(*allowed, scores, -1e9), -1);
  return zero_blocked ? select(*allowed, weights, 0) : weights;
}

// The last `axes` axes of x times the first of the kernel, as one matrix product.
Value project(Call& in, Value x, int axes) {
  const Value kernel = in.weight();
  const Value matrix = merge_axes(merge_axes(kernel, axes, kernel.rank()), 0, axes);
  const std::optional<Value> bias = in.bias();
  const Value y = affine(matmul(merge_axes(x, x.rank() - axes, x.rank()), matrix), {},
                         bias ? std::optional(reshape(*bias, Shape{-1})) : bias);
  return split_axis(y, -1, {sizes_of(kernel, axes, kernel.rank())});
}

// Which keys each query may see: [batch, 1, queries, keys], or fewer axes.
std::optional<Value> allowed_pairs(const Call& in, const std::array<const Object*, 3>& inputs, Value scores) {
  std::optional<Value> allowed;
  constexpr std::array kKeywords{"query_mask", "value_mask", "key_mask"};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Object& given = in.keyword(kKeywords[i]);
    const Signal* signal = inputs[i]->as<Signal>();
    const std::optional<Value> mask = !given.is_none()    ? in.tensor(given)
                                      : signal != nullptr ? signal->mask
                                                          : std::nullopt;
    if (mask) also_require(allowed, unsqueeze(*mask, i == 0 ? Ints{1, 3} : Ints{1, 2}));
  }
  if (in.keyword("use_causal_mask").flag()) also_require(allowed, key_offsets(scores) <= 0);
  if (!in["sliding_window"].is_none())
    also_require(allowed, apply(Fn::kAbs, {key_offsets(scores)}) < in["sliding_window"].integer());
  if (const Object& given = in.argument(in.context().is_keras3 ? 6 : 3, "attention_mask"); !given.is_none()) {
    const Value mask = in.tensor(given);
    also_require(allowed, mask.rank() == 3 ? unsqueeze(mask, {1}) : mask);
  }
  return allowed;
}

Object multi_head_attention(Call& in) {
  const Object& value = in.argument(1, "value");
  const std::array inputs{&in.argument(0, "query"), &value,
                          in.argument(2, "key").is_none() ? &value : &in.argument(2, "key")};
  const auto projected = [&](int index) { return project(in, cast(in.tensor(*inputs[index]), in.compute_type()), 1); };
  const Value query = projected(0);
  const Value keys = projected(2);
  const std::optional<Value> gate =
      in["use_gate"].flag() ? std::optional(apply(Fn::kSigmoid, {projected(0)})) : std::nullopt;
  const Value values = projected(1);

  // From [..., heads, size] to [other axes..., heads, attended axes as one, size].
  const int rank = query.rank();
  const Ints attended = in["attention_axes"].is_none() ? axis_range(1, rank - 2)
                                                       : normalise_axes(in["attention_axes"].integers(), rank - 1);
  Ints order = axis_range(0, rank - 1);
  std::erase_if(order, [&](std::int64_t axis) { return std::ranges::count(attended, axis) > 0; });
  const std::int64_t first = std::ssize(order);
  order.insert(order.end(), attended.begin(), attended.end());
  order.push_back(rank - 1);
  const auto by_head = [&](Value x) {
    if (x.dim(-2) != query.dim(-2)) x = repeat_elements(x, -2, query.dim(-2) / std::max<std::int64_t>(x.dim(-2), 1));
    return merge_axes(transpose(x, order), first, rank - 1);
  };
  const Value scores = matmul(by_head(query * (1 / std::sqrt(query.dim(-1)))), swap_last_axes(by_head(keys)));
  const std::optional<Value> allowed = allowed_pairs(in, inputs, scores);
  require(!allowed || rank == 4, "masks are supported only for inputs of 3 axes");
  const bool gives_weights = in.keyword("return_attention_scores").flag();
  const Value weights =
      attention_weights(scores, allowed, in.context().is_keras3 && (gives_weights || in["dropout"].real(0) > 0));

  Ints inverse(rank);
  for (int axis = 0; axis < rank; ++axis) inverse[order[axis]] = axis;
  const Value mixed =
      transpose(split_axis(matmul(weights, by_head(values)), first, {dims_of(query, attended)}), inverse);
  const Value y = project(in, affine(mixed, gate, {}), 2);
  if (!gives_weights) return Signal{y, in.mask()};
  const Value all_weights =
      reshape_to(weights, {sizes_of(weights, 0, first), dims_of(query, attended), dims_of(keys, attended)});
  return Object(Object::Data(Object::List{Signal{y, in.mask()}, all_weights}));
}

WeightGroups projections(const Object& config) {
  const int count = weights_and_bias<1>(config)[0].trainable;
  const int gate = config["use_gate"].flag() ? count : 0;
  return {{"query_dense", count},
          {"key_dense", count},
          {"gate_dense", gate},
          {"value_dense", count},
          {"output_dense", count}};
}

Value additive_sums(Value query, Value key) { return unsqueeze(query, {-2}) + unsqueeze(key, {-3}); }

Value luong_scores(Call& in, Value query, Value key) {
  const std::optional<Value> scale = in.weight_if(in["use_scale"].flag());
  if (!in["score_mode"].is("concat")) return affine(matmul(query, swap_last_axes(key)), scale, {});
  return sum(apply(Fn::kTanh, {affine(additive_sums(query, key), scale, {})}), {-1}, false) * in.weight();
}

Value bahdanau_scores(Call& in, Value query, Value key) {
  return sum(affine(apply(Fn::kTanh, {additive_sums(query, key)}), in.weight_if(in["use_scale"].flag(true)), {}), {-1},
             false);
}

template <Value (*kScores)(Call&, Value, Value)>
Object plain_attention(Call& in) {
  const std::vector<Value> inputs = in.inputs();
  require(inputs.size() == 2 || inputs.size() == 3, "it takes a query, a value and optionally a key");
  const auto mask_of = [&](std::size_t index) {
    const Object& given = in.keyword("mask").at(index);
    const Signal* signal = in.arguments().at(0).at(index).as<Signal>();
    return !given.is_none() ? in.tensor(given) : signal != nullptr ? signal->mask : std::nullopt;
  };
  const Value scores = kScores(in, inputs[0], inputs.back());
  std::optional<Value> allowed;
  if (mask_of(1)) also_require(allowed, unsqueeze(*mask_of(1), {-2}));
  if (in.keyword("use_causal_mask").flag() || in["causal"].flag()) also_require(allowed, key_offsets(scores) <= 0);
  const Value weights = attention_weights(scores, allowed, in.context().is_keras3);
  Value y = matmul(weights, inputs[1]);
  if (mask_of(0)) y = y * unsqueeze(cast(*mask_of(0), y.dtype()), {-1});
  return Object(Object::Data(Object::List{Signal{y, mask_of(0)}, weights}));
}

}  // namespace

Rules attention_layers() {
  constexpr std::string_view kLimits = "Masks need inputs of 3 axes.";
  return {
      {"MultiHeadAttention", multi_head_attention, Mask::kTaken, projections, kLimits},
      {"GroupedQueryAttention", multi_head_attention, Mask::kOwn, projections, kLimits},
      {"Attention", plain_attention<luong_scores>, Mask::kOwn,
       [](const Object& config) {
         return WeightGroups{{"", (config["use_scale"].flag() ? 1 : 0) + (config["score_mode"].is("concat") ? 1 : 0)}};
       }},
      {"AdditiveAttention", plain_attention<bahdanau_scores>, Mask::kOwn,
       [](const Object& config) { return WeightGroups{{"", config["use_scale"].flag(true) ? 1 : 0}}; }},
  };
}

}  // namespace kiln::keras
