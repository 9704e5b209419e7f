#include "import/onnx/call.h"
#include "import/onnx/operators/axes.h"

namespace kiln::onnx {
namespace {

using Kind = op::Reduce::Kind;
using Reduction = Value (*)(Value, const Ints&);  // Keeps the axes.

// Each axis becomes two: (size, 1) if it stays and (1, size) if it is reduced. Then the odd axes are reduced.
Value reduce_chosen_axes(Value x, Value axes, bool keep_axes, Reduction reduction) {
  const Value is_reduced = axis_marks(axes, x.rank()) > 0;
  const Value kept = select(is_reduced, 1, shape_of(x));
  const Value pairs = stack({kept, select(is_reduced, shape_of(x), 1)}, 1);
  Ints odd_axes;
  for (int axis = 0; axis < x.rank(); ++axis) odd_axes.push_back(2 * axis + 1);
  return reshape(reduction(reshape_to(x, {pairs}), odd_axes), keep_axes ? kept : without_axes(kept, axes));
}

Value reduce_node(const Call& in, Reduction reduction) {
  const Value x = in.input(0);
  const bool keep_axes = in.flag("keepdims", true);
  Ints axes = in.flag("noop_with_empty_axes") ? Ints() : axis_range(0, x.rank());
  if (const std::optional<Value> given = in.list("axes", 1); given && given->dim(0) > 0) {
    const std::optional<Tensor> stated = known(*given);
    if (!stated) return reduce_chosen_axes(x, *given, keep_axes, reduction);
    axes = to_ints(*stated);
  }
  const Value reduced = reduction(x, axes);
  return keep_axes ? reduced : squeeze(reduced, axes);
}

auto reducing(Reduction reduction) {
  return [reduction](const Call& in) { return reduce_node(in, reduction); };
}

template <Kind kKind>
Value plain(Value x, const Ints& axes) {
  return reduce(kKind, x, axes, true);
}

Value as_float(Value x) { return is_float(x.dtype()) ? widened(x) : cast(x, DType::kFloat64); }

Value l2_norm(Value x, const Ints& axes) {
  const Value wide = as_float(x);
  return cast(apply(Fn::kSqrt, {sum(wide * wide, axes)}), x.dtype());
}

template <Kind kKind>
Results arg_reduce(const Call& in) {
  const Value x = in.input(0);
  const std::int64_t axis = in.integer("axis", 0);
  const bool keep_axes = in.flag("keepdims", true);
  if (!in.flag("select_last_index")) return reduce(kKind, x, {axis}, keep_axes);
  return size_of(x, axis) - 1 - reduce(kKind, reverse(x, axis), {axis}, keep_axes);
}

template <bool kProduct>
Results cumulate(const Call& in) {
  const Value x = in.input(0);
  op::Cumulate how{.axis = 1, .product = kProduct, .exclusive = in.flag("exclusive"), .reverse = in.flag("reverse")};
  const std::optional<Tensor> axis = known(as_scalar(in.input(1)));
  if (!axis) return reshape(apply(how, {around_axis(x, in.input(1))}), shape_of(x));
  how.axis = normalise_axis(to_ints(*axis)[0], x.rank());
  return apply(how, {x});
}

// Before opset 13, these act on all the axes from `axis` on, as one.
auto along_rows(Value (*function)(Value, int)) {
  return [function](const Call& in) {
    const Value x = in.input(0);
    const int axis = normalise_axis(in.integer("axis", in.opset() < 13 ? 1 : -1), x.rank());
    if (in.opset() >= 13 || axis == x.rank() - 1) return function(x, axis);
    return reshape(function(merge_axes(x, axis, x.rank()), axis), shape_of(x));
  };
}

Value hardmax(Value x, int axis) {
  return cast(one_hot(reduce(Kind::kArgMax, x, {axis}, false), size_of(x, axis), axis), x.dtype());
}

Value likelihood_loss(const Call& in, Value log_probabilities) {
  const Value target = cast(in.input(1), DType::kInt64);
  const Value ignored =
      in.has("ignore_index") ? equal(target, in.integer("ignore_index")) : fill(shape_of(target), DType::kBool, 0);
  const Value label = select(ignored, 0, target);
  const Value weight =
      select(ignored, 0, in.has_input(2) ? gather(in.input(2), label, 0) : scalar_like(log_probabilities, 1));
  const Value chosen = squeeze(gather_elements(log_probabilities, unsqueeze(label, {1}), 1), {1});
  const Value loss = select(ignored, 0, -chosen * weight);
  const Ints all = axis_range(0, loss.rank());
  const Value total = sum(loss, all, false);
  return choose<Value>("reduction", in.text("reduction", "mean"),
                       {{"none", loss}, {"sum", total}, {"mean", total / sum(weight, all, false)}});
}

}  // namespace

Operators reduction_operators() {
  return {
      {"ArgMax", arg_reduce<Kind::kArgMax>},
      {"ArgMin", arg_reduce<Kind::kArgMin>},
      {"CumProd", cumulate<true>},
      {"CumSum", cumulate<false>},
      {"ReduceL1", reducing([](Value x, const Ints& axes) { return sum(apply(Fn::kAbs, {x}), axes); })},
      {"ReduceL2", reducing(l2_norm)},
      {"ReduceLogSum",
       reducing([](Value x, const Ints& axes) { return cast(apply(Fn::kLog, {sum(as_float(x), axes)}), x.dtype()); })},
      {"ReduceLogSumExp",
       reducing([](Value x, const Ints& axes) { return cast(log_sum_exp(as_float(x), axes), x.dtype()); })},
      {"ReduceMax", reducing(plain<Kind::kMax>)},
      {"ReduceMean", reducing(plain<Kind::kMean>)},
      {"ReduceMin", reducing(plain<Kind::kMin>)},
      {"ReduceProd", reducing(plain<Kind::kProduct>)},
      {"ReduceSum", reducing(plain<Kind::kSum>)},
      {"ReduceSumSquare", reducing([](Value x, const Ints& axes) { return sum(x * x, axes); })},
      {"Hardmax", along_rows(hardmax)},
      {"LogSoftmax", along_rows([](Value x, int axis) { return softmax(x, axis, true); })},
      {"Softmax", along_rows([](Value x, int axis) { return softmax(x, axis); })},
      {"NegativeLogLikelihoodLoss", [](const Call& in) { return likelihood_loss(in, in.input(0)); }},
      {"SoftmaxCrossEntropyLoss",
       [](const Call& in) {
         const Value log_probabilities = softmax(in.input(0), 1, true);
         return std::vector{likelihood_loss(in, log_probabilities), log_probabilities};
       }},
  };
}

}  // namespace kiln::onnx
