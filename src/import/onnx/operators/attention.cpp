#include "import/common/subgraphs.h"
#include "import/onnx/call.h"

namespace kiln::onnx {
namespace {

// [batch, time, heads * size] to [batch, heads, time, size]
Value split_heads(Value x, std::int64_t heads) {
  return transpose(split_axis(x, 2, {heads, size_of(x, 2) / heads}), {0, 2, 1, 3});
}

Value join_heads(Value x) { return merge_axes(transpose(x, {0, 2, 1, 3}), 2, 4); }

// Repeats each of the heads along axis 1 until there are as many as `queries` has.
Value for_each_query_head(Value x, Value queries) {
  if (x.dim(1) == queries.dim(1) && x.dim(1) != kUnknown) return x;
  return gather(x, count_to(size_of(queries, 1)) / (size_of(queries, 1) / size_of(x, 1)), 1);
}

// What the masks add to the scores, [batch, heads, queries, keys].
Value with_masks(const Call& in, Value scores) {
  const Value blocked = lowest_like(scores);
  const Value key = count_to(size_of(scores, 3));
  if (in.has_input(3)) {
    Value mask = in.input(3);
    mask = mask.dtype() == DType::kBool ? select(mask, 0, blocked) : cast(mask, scores.dtype());
    if (in.opset() >= 24) {  // Keys past the end of the mask are blocked.
      const Ints none(mask.rank(), 0);
      const Value after =
          int_list(in.graph(), {slice(ints(in.graph(), none), 0, 1, kToEnd), size_of(scores, 3) - size_of(mask, -1)});
      mask = apply(op::Pad{}, {mask, ints(in.graph(), none), after, blocked});
    }
    scores = scores + mask;
  }
  if (in.flag("is_causal")) {
    const Value past = in.has_input(4) ? size_of(in.input(4), 2) : scalar_like(key, 0);
    scores = select(key <= unsqueeze(count_to(size_of(scores, 2)), {1}) + past, scores, blocked);
  }
  return in.has_input(6) ? select(key < along_axis(in.input(6), 0, 4), scores, blocked) : scores;
}

Results attention(const Call& in) {
  const bool packed = in.input(0).rank() == 3;
  const auto heads_of = [&](int index, std::string_view count) {
    return packed ? split_heads(in.input(index), in.integer(count)) : in.input(index);
  };
  const Value q = widened(heads_of(0, "q_num_heads"));
  const Value k = in.has_input(4) ? concat({in.input(4), heads_of(1, "kv_num_heads")}, 2) : heads_of(1, "kv_num_heads");
  const Value v = in.has_input(5) ? concat({in.input(5), heads_of(2, "kv_num_heads")}, 2) : heads_of(2, "kv_num_heads");
  const Value scale =
      in.has("scale") ? scalar_like(q, in.real("scale")) : apply(Fn::kRsqrt, {cast(size_of(q, 3), q.dtype())});

  std::vector<Value> stages{matmul(q * scale, swap_last_axes(for_each_query_head(widened(k), q)))};
  const double cap = in.real("softcap", 0);
  stages.push_back(cap > 0 ? apply(Fn::kTanh, {stages.back() / cap}) * cap : stages.back());
  stages.push_back(with_masks(in, stages.back()));
  stages.push_back(softmax(stages.back(), -1));
  const std::int64_t shown = in.integer("qk_matmul_output_mode", 0);
  require(shown >= 0 && shown < std::ssize(stages), "qk_matmul_output_mode is out of range");

  const DType dtype = in.input(0).dtype();
  const Value y = cast(matmul(stages.back(), for_each_query_head(cast(v, q.dtype()), q)), dtype);
  return std::vector{packed ? join_heads(y) : y, k, v, cast(stages[shown], dtype)};
}

Results rotary_embedding(const Call& in) {
  const bool packed = in.input(0).rank() == 3;
  const Value x = packed ? split_heads(in.input(0), in.integer("num_heads")) : in.input(0);
  const std::int64_t stated = in.integer("rotary_embedding_dim", 0);
  const Value width = stated > 0 ? as_scalar(ints(in.graph(), {stated})) : size_of(x, 3);
  const auto table = [&](int index) {
    return unsqueeze(in.has_input(3) ? gather(in.input(index), in.input(3), 0) : in.input(index), {1});
  };
  const Value cosine = slice_between(table(1), 3, 0, width / 2);
  const Value sine = slice_between(table(2), 3, 0, width / 2);
  const int pair_axis = in.flag("interleaved") ? 4 : 3;
  const Value rotated = slice_between(x, 3, 0, width);
  const Value pairs = pair_axis == 4 ? split_axis(rotated, 3, {width / 2, 2}) : split_axis(rotated, 3, {2, width / 2});
  const Value a = pick(pairs, pair_axis, 0);
  const Value b = pick(pairs, pair_axis, 1);
  Value y = merge_axes(stack({cosine * a - sine * b, sine * a + cosine * b}, pair_axis), 3, 5);
  if (stated > 0) y = concat({y, slice(x, 3, stated, kToEnd)}, 3);
  return packed ? join_heads(y) : y;
}

Results linear_attention(const Call& in) {
  const auto [gated, delta] = choose<std::pair<bool, bool>>(
      "update_rule", in.text("update_rule", "gated_delta"),
      {{"linear", {false, false}}, {"gated", {true, false}}, {"delta", {false, true}}, {"gated_delta", {true, true}}});
  const std::int64_t heads = in.integer("kv_num_heads");
  const Value q = split_heads(widened(in.input(0)), in.integer("q_num_heads"));
  const Value k = split_heads(widened(in.input(1)), heads);
  const Value v = split_heads(widened(in.input(2)), heads);
  const Value shape = int_list(in.graph(), {sizes_of(k, 0, 2), size_of(k, 3), size_of(v, 3)});
  const Value initial = in.has_input(3) ? cast(in.input(3), q.dtype()) : fill(shape, q.dtype(), 0);

  const std::vector<Value> results =
      repeat(size_of(q, 2), {initial}, [&](Body& body, Value time, const std::vector<Value>& carried) {
        const auto row = [&](Value x) {
          return unsqueeze(gather(body.capture(x), time, 2), {2});
        };  // [batch, heads, 1, size]
        Value state = carried[0];
        if (gated) state = state * apply(Fn::kExp, {swap_last_axes(row(split_heads(widened(in.input(4)), heads)))});
        Value update = row(v);
        if (delta)
          update = (update - matmul(row(k), state)) * row(unsqueeze(swap_last_axes(widened(in.input(5))), {3}));
        state = state + swap_last_axes(row(k)) * update;
        return std::vector{state, squeeze(matmul(row(q), for_each_query_head(state, row(q))), {2})};
      });
  const double stated = in.real("scale", 0);
  const Value scale = stated != 0 ? scalar_like(q, stated) : apply(Fn::kRsqrt, {cast(size_of(q, 3), q.dtype())});
  return std::vector{cast(merge_axes(move_axis(results[1], 0, 1), 2, 4) * scale, in.input(0).dtype()),
                     cast(results[0], in.input(in.has_input(3) ? 3 : 0).dtype())};
}

}  // namespace

Operators attention_operators() {
  return {{"Attention", attention}, {"LinearAttention", linear_attention}, {"RotaryEmbedding", rotary_embedding}};
}

}  // namespace kiln::onnx
