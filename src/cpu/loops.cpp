// Vectorised loops: clusters of pointwise nodes, and float32 reductions, softmax and interpolation.
#include <algorithm>
#include <map>

#include "cpu/kernel.h"
#include "graph/scalar.h"
#include "reference/formula.h"
#include "reference/resize.h"
#include "reference/routines.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/loops.cpp"
#include <hwy/foreach_target.h>
#include "cpu/vector_math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::HWY_NAMESPACE {
namespace {

using reference::Interpolation;
using Kind = op::Reduce::Kind;

template <class Function, int kSecond>
void row(const void* const* operands, void* result, std::int64_t count) {
  const auto* x = static_cast<const float*>(operands[0]);
  const auto* y = static_cast<const float*>(operands[kSecond]);
  for (std::int64_t i = 0; i < count; i += kLanes) {
    store(Function{}(load(x + i, count - i), load(y + i, count - i)), static_cast<float*>(result) + i, count - i);
  }
}

reference::RowFunction vector_row(Fn fn, DType computed) {
  reference::RowFunction found = reference::function_row(fn, computed);
  if (computed != DType::kFloat32) return found;
  with_function(fn,
                [&]<class Function>(Function) { found = info(fn).arity == 1 ? row<Function, 0> : row<Function, 1>; });
  return found;
}

template <class Q>
void quantize(const void* const* operands, void* result, std::int64_t count) {
  const hn::Rebind<Q, hn::ScalableTag<float>> bytes;
  const hn::Rebind<std::int32_t, hn::ScalableTag<float>> ints;
  const auto* x = static_cast<const float*>(operands[0]);
  const auto* scale = static_cast<const float*>(operands[1]);
  for (std::int64_t i = 0; i < count; i += kLanes) {
    const std::int64_t left = count - i;
    const auto zero = hn::PromoteTo(ints, hn::LoadN(bytes, static_cast<const Q*>(operands[2]) + i, left));
    const Vector level = hn::Round(load(x + i, left) / load(scale + i, left)) + hn::ConvertTo(kFloats, zero);
    const auto whole = hn::ConvertTo(ints, hn::IfThenZeroElse(hn::IsNaN(level), level));
    hn::StoreN(hn::DemoteTo(bytes, whole), bytes, static_cast<Q*>(result) + i, left);  // Both steps saturate.
  }
}

reference::RowFunction vector_quantize_row(DType computed, DType integer) {
  if (computed != DType::kFloat32 || size_of(integer) != 1) return reference::quantize_row(computed, integer);
  return integer == DType::kInt8 ? quantize<std::int8_t> : quantize<std::uint8_t>;
}

Kernel formula(const Group& group, const Context& context) {
  reference::Formula formula(context.graph.shape(group.results().front()), {vector_row, vector_quantize_row});
  std::vector<ValueId> operands;
  std::map<ValueId, reference::Formula::Term> terms;
  for (const Node* node : group.nodes) {
    std::vector<reference::Formula::Term> arguments;
    for (const ValueId value : node->inputs) {
      if (!terms.contains(value)) {
        terms[value] = formula.operand(static_cast<int>(operands.size()), context.graph.type(value));
        operands.push_back(value);
      }
      arguments.push_back(terms[value]);
    }
    terms[node->output()] = formula.apply(node->op, arguments);
  }
  return threaded("fused loop", operands, formula.routine(), context.threads);
}

// The input as [outer, rows, width, run], of which the rows and the run are reduced.
struct Reduction {
  std::int64_t outer = 1;
  std::int64_t rows = 1;
  std::int64_t width = 1;
  std::int64_t run = 1;
};

std::optional<Reduction> reduction_of(const Shape& shape, const Ints& axes) {
  Reduction sizes;
  std::int64_t axis = std::ssize(shape) - 1;
  bool reduced = true;
  for (std::int64_t* size : {&sizes.run, &sizes.width, &sizes.rows, &sizes.outer}) {
    while (axis >= 0 && (shape[axis] == 1 || (std::ranges::count(axes, axis) != 0) == reduced)) *size *= shape[axis--];
    reduced = !reduced;
  }
  return axis < 0 ? std::optional(sizes) : std::nullopt;
}

// Combines `count` vectors. A sum is taken in batches, so that its rounding error hardly grows with the count.
template <class Combine, class Load>
HWY_INLINE Vector fold(Combine combine, Vector identity, std::int64_t count, Load load_vector) {
  constexpr std::int64_t kBatch = 256;
  Vector total = identity;
  for (std::int64_t first = 0; first < count; first += kBatch) {
    Vector part = identity;
    for (std::int64_t i = first; i < std::min(first + kBatch, count); ++i) part = combine(part, load_vector(i));
    total = combine(total, part);
  }
  return total;
}

// Every lane of the result holds all of x's lanes combined.
template <class Combine>
HWY_INLINE Vector across_lanes(Combine combine, Vector x) {
  for (std::int64_t half = kLanes / 2; half > 0; half /= 2) x = combine(x, hn::SlideDownLanes(kFloats, x, half));
  return hn::BroadcastLane<0>(x);
}

template <class Combine>
reference::Routine reduce(Reduction sizes, float identity, float divisor) {
  const auto [outer, rows, width, run] = sizes;
  if (run == 1) {
    const std::int64_t strips = ceil_div(width, kLanes);
    const auto strip = [=](const Buffers& buffers, std::int64_t task) HWY_ATTR {
      const std::int64_t column = task % strips * kLanes;
      const float* x = static_cast<const float*>(buffers.operands[0]) + task / strips * rows * width + column;
      const Vector total = fold(Combine{}, all(identity), rows,
                                [&](std::int64_t i) HWY_ATTR { return load(x + i * width, width - column); });
      store(total / all(divisor), static_cast<float*>(buffers.results[0]) + task / strips * width + column,
            width - column);
    };
    return reference::for_each_task(outer * strips, rows * kLanes, 0, strip);
  }
  const auto cell = [=](const Buffers& buffers, std::int64_t task) HWY_ATTR {
    const float* x =
        static_cast<const float*>(buffers.operands[0]) + (task / width * rows * width + task % width) * run;
    const Vector total = fold(Combine{}, all(identity), rows, [&](std::int64_t i) HWY_ATTR {
      return fold(Combine{}, all(identity), ceil_div(run, kLanes), [&](std::int64_t j) HWY_ATTR {
        return hn::LoadNOr(all(identity), kFloats, x + i * width * run + j * kLanes, run - j * kLanes);
      });
    });
    static_cast<float*>(buffers.results[0])[task] = hn::GetLane(across_lanes(Combine{}, total)) / divisor;
  };
  return reference::for_each_task(outer * width, rows * run, 0, cell);
}

std::optional<reference::Routine> reduce(const op::Reduce& op, const Shape& shape) {
  const std::optional<Reduction> sizes = reduction_of(shape, op.axes);
  if (!sizes || op.kind == Kind::kProduct) return std::nullopt;
  const Fn fn = op.kind == Kind::kMin ? Fn::kMin : op.kind == Kind::kMax ? Fn::kMax : Fn::kAdd;
  const float identity = fn == Fn::kMin ? scalar::highest<float>() : fn == Fn::kMax ? scalar::lowest<float>() : 0;
  const float divisor = op.kind == Kind::kMean ? static_cast<float>(sizes->rows * sizes->run) : 1;
  if (fn == Fn::kAdd) return reduce<Add>(*sizes, identity, divisor);
  return fn == Fn::kMin ? reduce<Min>(*sizes, identity, divisor) : reduce<Max>(*sizes, identity, divisor);
}

// A task is one line if the lines are contiguous, and otherwise a line in each lane.
reference::Routine softmax(const op::Softmax& op, const Shape& shape) {
  const reference::Lines lines(shape, op.axis);
  const bool contiguous = lines.stride == 1;
  const std::int64_t strips = ceil_div(lines.stride, kLanes);
  const std::int64_t count = contiguous ? ceil_div(lines.length, kLanes) : lines.length;
  const std::int64_t step = contiguous ? kLanes : lines.stride;
  const auto normalise = [=](const Buffers& buffers, std::int64_t task) HWY_ATTR {
    const std::int64_t column = task % strips * kLanes;
    const std::int64_t start = task / strips * lines.length * lines.stride + column;
    const float* const x = static_cast<const float*>(buffers.operands[0]) + start;
    float* const y = static_cast<float*>(buffers.results[0]) + start;
    const Vector nothing = all(scalar::lowest<float>());
    const auto lanes = [&](std::int64_t i) { return contiguous ? lines.length - i * kLanes : lines.stride - column; };
    const auto element = [&](std::int64_t i) HWY_ATTR { return hn::LoadNOr(nothing, kFloats, x + i * step, lanes(i)); };

    Vector peak = fold(Max{}, nothing, count, element);
    if (contiguous) peak = across_lanes(Max{}, peak);
    Vector sum = fold(Add{}, all(0), count, [&](std::int64_t i) HWY_ATTR {
      const Vector power = exp(element(i) - peak);
      store(power, y + i * step, lanes(i));
      return power;
    });
    if (contiguous) sum = across_lanes(Add{}, sum);
    if (op.logarithm) sum = hn::IfThenElse(hn::IsNaN(sum), sum, hn::Log(kFloats, sum));
    for (std::int64_t i = 0; i < count; ++i) {
      store(op.logarithm ? element(i) - peak - sum : load(y + i * step, lanes(i)) / sum, y + i * step, lanes(i));
    }
  };
  return reference::for_each_task(lines.count / lines.stride * strips, 3 * count * kLanes, 0, normalise);
}

reference::Routine interpolate(const Interpolation& interpolation) {
  const std::int64_t size = interpolation.cell_size();
  const std::int64_t tap_count = interpolation.taps_per_cell();
  const auto blend = [=](const Buffers& buffers, std::int64_t cell) HWY_ATTR {
    const auto taps = interpolation.taps(cell, static_cast<Interpolation::Tap*>(buffers.scratch));
    for (std::int64_t i = 0; i < size; i += kLanes) {
      const float* x = static_cast<const float*>(buffers.operands[0]) + i;
      Vector sum = all(0);
      for (const auto& tap : taps)
        sum = hn::MulAdd(load(x + tap.offset, size - i), all(static_cast<float>(tap.weight)), sum);
      store(sum, static_cast<float*>(buffers.results[0]) + cell * size + i, size - i);
    }
  };
  return reference::for_each_task(interpolation.cell_count(), size * tap_count, tap_count * sizeof(Interpolation::Tap),
                                  blend);
}

}  // namespace

std::optional<Kernel> make_vector_kernel(const Group& group, const Context& context) {
  const Node& node = group.head();
  if (reference::is_pointwise(node.op)) return formula(group, context);

  const TensorType& result = context.graph.type(node.output());
  if (result.dtype != DType::kFloat32 || element_count(result.shape) == 0) return std::nullopt;
  std::optional<reference::Routine> routine;
  if (const auto* op = node.as<op::Reduce>()) routine = reduce(*op, context.graph.shape(node.inputs[0]));
  if (const auto* op = node.as<op::Softmax>()) routine = softmax(*op, result.shape);
  if (const auto* op = node.as<op::Resize>(); op && op->filter != op::Resize::Filter::kNearest) {
    routine = interpolate({*op, NodeSignature(context.graph, node).get()});
  }
  if (!routine) return std::nullopt;
  return threaded("vector loop", {node.inputs[0]}, *routine, context.threads);
}

}  // namespace kiln::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::cpu {

HWY_EXPORT(make_vector_kernel);

std::optional<Kernel> vector_kernel(const Group& group, const Context& context) {
  return HWY_DYNAMIC_DISPATCH(make_vector_kernel)(group, context);
}

}  // namespace kiln::cpu
#endif
