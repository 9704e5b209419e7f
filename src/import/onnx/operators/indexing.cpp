#include "import/onnx/call.h"
#include "import/onnx/operators/axes.h"

namespace kiln::onnx {
namespace {

using Combine = op::ScatterNd::Combine;

Results slice_node(const Call& in) {
  const Value x = in.input(0);
  Graph& graph = in.graph();
  const std::optional<Value> starts = in.list("starts", 1);
  const std::optional<Value> ends = in.list("ends", 2);
  require(starts && ends && starts->dim(0) <= x.rank(), "there must be a start and an end for each axis");
  const Value axes =
      in.has("axes") || in.has_input(3) ? *in.list("axes", 3) : ints(graph, axis_range(0, starts->dim(0)));
  const Value steps = in.has_input(4) ? *in.list("steps", 4) : ints(graph, Ints(starts->dim(0), 1));
  if (const std::optional<Tensor> stated = known(axes)) {
    return apply(op::Slice{normalise_axes(to_ints(*stated), x.rank())}, {x, *starts, *ends, steps});
  }
  const auto for_all_axes = [&](Value values, std::int64_t otherwise) {
    return set_at_axes(ints(graph, Ints(x.rank(), otherwise)), axes, values);
  };
  return apply(op::Slice{axis_range(0, x.rank())},
               {x, for_all_axes(*starts, 0), for_all_axes(*ends, kToEnd), for_all_axes(steps, 1)});
}

op::ScatterNd scatter_of(const Call& in) {
  return {choose<Combine>("reduction", in.text("reduction", "none"),
                          {{"none", Combine::kReplace},
                           {"add", Combine::kAdd},
                           {"mul", Combine::kMul},
                           {"min", Combine::kMin},
                           {"max", Combine::kMax}})};
}

Results scatter_elements(const Call& in) {
  return apply(scatter_of(in), {in.input(0), element_positions(in.input(1), in.integer("axis", 0)), in.input(2)});
}

Results tensor_scatter(const Call& in) {
  const Value cache = in.input(0);
  const Value update = in.input(1);
  const std::int64_t axis = in.integer("axis", -2);
  Value rows = iota(shape_of(update), axis);
  if (in.has_input(2)) rows = rows + along_axis(in.input(2), 0, update.rank());
  if (choose<bool>("mode", in.text("mode", "linear"), {{"linear", false}, {"circular", true}})) {
    rows = apply(Fn::kMod, {rows, size_of(cache, axis)});
  }
  return apply(op::ScatterNd{}, {cache, element_positions(rows, axis), update});
}

Value true_positions(Value flags) { return reshape(apply(op::NonZero{}, {flags}), Shape{-1}); }

Value flat_unless_axis(const Call& in) { return in.has("axis") ? in.input(0) : reshape(in.input(0), Shape{-1}); }

Results one_hot_node(const Call& in) {
  const Value indices = cast(in.input(0), DType::kInt64);
  const Value depth = cast(as_scalar(in.input(1)), DType::kInt64);
  const Value hot = one_hot(select(indices < 0, indices + depth, indices), depth, in.integer("axis", -1));
  return select(hot, pick(in.input(2), 0, 1), pick(in.input(2), 0, 0));
}

Results trilu(const Call& in) {
  const Value x = in.input(0);
  const Value shape = dims_of(x, {-2, -1});
  const Value diagonal = iota(shape, 1) - iota(shape, 0);
  const Value k = in.input_or(1, DType::kInt64, 0);
  return select(in.flag("upper", true) ? diagonal >= k : diagonal <= k, x, 0);
}

Results top_k_node(const Call& in) {
  const Value k = in.has("k") ? ints(in.graph(), {in.integer("k")}) : in.input(1);
  return top_k(in.input(0), k, in.integer("axis", -1), in.flag("largest", true));
}

Value ascending_order(Value keys) { return top_k(keys, size_of(keys, 0), 0, false)[1]; }

// Sorts the slices, so that equal ones lie in runs, each led by its first occurrence.
Results unique(const Call& in) {
  const Value x = flat_unless_axis(in);
  const std::int64_t axis = in.integer("axis", 0);
  const Value rows = merge_axes(move_axis(x, axis, 0), 1, x.rank());
  const Value count = size_of(rows, 0);
  Value order = count_to(count);
  for (const Value column : unstack(reverse(rows, 1), 1))
    order = gather(order, ascending_order(gather(column, order, 0)), 0);
  const Value sorted = gather(rows, order, 0);
  const Value previous = gather(sorted, count_to(count) - 1, 0);
  const Value leads = logical_or(logical_not(all_of(equal(sorted, previous), {1}, false)), count_to(count) < 1);
  const Value starts = true_positions(leads);
  Value first = gather(order, starts, 0);
  Value counts = slice(int_list(in.graph(), {starts, count}), 0, 1, kToEnd) - starts;
  Value inverse = gather(apply(op::Cumulate{}, {cast(leads, DType::kInt64)}) - 1, ascending_order(order), 0);
  if (!in.flag("sorted", true)) {
    const Value by_position = ascending_order(first);
    first = gather(first, by_position, 0);
    counts = gather(counts, by_position, 0);
    inverse = gather(ascending_order(by_position), inverse, 0);
  }
  return std::vector{gather(x, first, axis), first, inverse, counts};
}

Results non_zero(const Call& in) { return swap_last_axes(apply(op::NonZero{}, {with_rank(in.input(0), 1)})); }

}  // namespace

Operators indexing_operators() {
  return {
      {"Compress",
       [](const Call& in) { return gather(flat_unless_axis(in), true_positions(in.input(1)), in.integer("axis", 0)); }},
      {"Gather", [](const Call& in) { return gather(in.input(0), in.input(1), in.integer("axis", 0)); }},
      {"GatherElements",
       [](const Call& in) { return gather_elements(in.input(0), in.input(1), in.integer("axis", 0)); }},
      {"GatherND",
       [](const Call& in) {
         return gather_nd(in.input(0), in.input(1), static_cast<int>(in.integer("batch_dims", 0)));
       }},
      {"NonZero", non_zero},
      {"OneHot", one_hot_node},
      {"ReverseSequence",
       [](const Call& in) {
         return reverse_sequences(in.input(0), in.input(1), in.integer("time_axis", 0), in.integer("batch_axis", 1));
       }},
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND", [](const Call& in) { return apply(scatter_of(in), in.inputs()); }},
      {"Slice", slice_node},
      {"TensorScatter", tensor_scatter},
      {"TopK", top_k_node},
      {"Trilu", trilu},
      {"Unique", unique, "With an axis, the other dimensions must be fixed."},
  };
}

}  // namespace kiln::onnx
