#include "import/onnx/operators/axes.h"

#include "import/common/arithmetic.h"
#include "import/common/arrange.h"
#include "import/common/constants.h"

namespace kiln::onnx {

Value set_at_axes(Value defaults, Value axes, Value values) {
  return folded(apply(op::ScatterNd{}, {defaults, unsqueeze(axes, {1}), broadcast(values, shape_of(axes))}));
}

Value axis_marks(Value axes, int rank) {
  return set_at_axes(ints(*axes.graph, Ints(rank, 0)), axes, scalar_like(axes, 1));
}

Value without_axes(Value shape, Value axes) {
  const int rank = static_cast<int>(shape.dim(0));
  const Value kept = top_k(axis_marks(axes, rank), scalar_like(axes, rank - axes.dim(0)), 0, false)[1];
  return gather(shape, kept, 0);
}

Value around_axis(Value x, Value axis) {
  const Value shape = shape_of(x);
  const Value index = ints(*x.graph, axis_range(0, x.rank()));
  axis = gather(index, as_scalar(axis), 0);
  const auto product = [&](Value where) {
    return reduce(op::Reduce::Kind::kProduct, select(where, shape, 1), {0}, true);
  };
  return reshape_to(x, {product(index < axis), product(equal(index, axis)), product(index > axis)});
}

}  // namespace kiln::onnx
