// The type rules of convolution, pooling and resizing.
#include <cmath>

#include "graph/infer_operands.h"

namespace kiln::inference {
namespace {

constexpr std::int64_t kMaxWindow = std::int64_t{1} << 30;

void require_entries(const Ints& entries, int rank, std::int64_t least, std::string_view what) {
  require(std::ssize(entries) == rank, "the window needs {} {}, not {}", rank, what, entries.size());
  for (const std::int64_t entry : entries) {
    require(entry >= least && entry <= kMaxWindow, "the window's {} must be from {} to {}, not {}", what, least,
            kMaxWindow, entry);
  }
}

void require_window(const Window& window, const TensorType& x, std::int64_t least_padding) {
  const int rank = x.rank() - 2;
  require(rank >= 1, "the input needs a batch axis, spatial axes and a channel axis");
  require_entries(window.size, rank, 1, "sizes");
  require_entries(window.strides, rank, 1, "strides");
  require_entries(window.dilations, rank, 1, "dilations");
  require_entries(window.before, rank, least_padding, "paddings");
  require_entries(window.after, rank, least_padding, "paddings");
  require_enum(window.padding, Window::Padding::kSameLower, "padding");
  element_count(window.size);
  for (int axis = 0; axis < rank; ++axis) {
    require_extent(window.span(axis), "the window's span");
    require(window.padding == Window::Padding::kExplicit || (window.before[axis] == 0 && window.after[axis] == 0),
            "a window cannot have both \"same\" and explicit padding");
  }
}

std::int64_t window_positions(const Window& window, int axis, std::int64_t extent, bool ceil_mode) {
  if (extent == kUnknown) return kUnknown;
  const std::int64_t stride = window.strides[axis];
  if (window.padding != Window::Padding::kExplicit) return ceil_div(extent, stride);
  const std::int64_t padded = extent + window.before[axis] + window.after[axis];
  const std::int64_t room = padded - window.span(axis);
  const std::int64_t whole = room < 0 ? 0 : room / stride + 1;
  const bool partial =
      ceil_mode && room > -stride && room % stride != 0 && whole * stride < extent + window.before[axis];
  const std::int64_t count = whole + (partial ? 1 : 0);
  require(count > 0 || extent == 0, "the window spans {} cells, but spatial axis {} has only {} with its padding",
          window.span(axis), axis, padded);
  return count;
}

TensorType windowed(TensorType x, const Window& window, bool ceil_mode) {
  for (int axis = 0; axis < window.rank(); ++axis) {
    x.shape[axis + 1] = window_positions(window, axis, x.shape[axis + 1], ceil_mode);
  }
  return x;
}

// x's type with the filter's number of output channels.
TensorType filtered(const Operands& in, const Window& window, std::int64_t groups, std::int64_t least_padding) {
  in.require_count(3);
  TensorType x = in.tensor(0, Domain::kNumbers, "the input");
  in.require_same_dtype(0, 1);
  in.require_same_dtype(0, 2);
  require_window(window, x, least_padding);
  const Shape& weights = in[1].shape;
  require(in[1].rank() == x.rank(), "the weights must have the input's rank");
  require(in[2].rank() == 1, "the bias must be a vector");
  for (int axis = 0; axis < window.rank(); ++axis) {
    common_size(weights[axis + 1], window.size[axis], "the sizes of the weights and the window");
  }
  require(groups >= 1 && groups <= kMaxExtent, "the number of groups cannot be {}", groups);
  const std::int64_t inputs = x.shape.back();
  const std::int64_t outputs = common_size(weights[0], in[2].shape[0], "the numbers of filters and biases");
  require(outputs == kUnknown || outputs % groups == 0, "{} filters do not split into {} groups", outputs, groups);
  require(inputs == kUnknown || (inputs % groups == 0 && may_equal(inputs / groups, weights.back())),
          "the input has {} channels, but the weights take {} in each of {} groups", inputs, weights.back(), groups);
  x.shape.back() = outputs;
  return x;
}

}  // namespace

Types types(const op::Conv& op, const Operands& in) {
  return {windowed(filtered(in, op.window, op.groups, 0), op.window, false)};
}

Types types(const op::ConvTranspose& op, const Operands& in) {
  const Window& window = op.window;
  TensorType result = filtered(in, window, op.groups, -kMaxWindow);
  require(window.padding == Window::Padding::kExplicit, "a transposed convolution's padding must be explicit");
  for (int axis = 0; axis < window.rank(); ++axis) {
    std::int64_t& size = result.shape[axis + 1];
    if (size == kUnknown) continue;
    require(size <= kMaxExtent / window.strides[axis], "the result is too large");
    size = (size - 1) * window.strides[axis] + window.span(axis) - window.before[axis] - window.after[axis];
    require_extent(size, "the result's size");
  }
  return {result};
}

Types types(const op::Pool& op, const Operands& in) {
  in.require_count(1);
  require_enum(op.kind, op::Pool::Kind::kMeanCountingPadding, "kind of pool");
  const TensorType& x = in.tensor(0, op.kind == op::Pool::Kind::kMax ? Domain::kNumbers : Domain::kFloats, "the input");
  require_window(op.window, x, 0);
  return {windowed(x, op.window, op.ceil_mode)};
}

Types types(const op::Resize& op, const Operands& in) {
  in.require_count(3);
  require_enum(op.filter, op::Resize::Filter::kCubic, "filter");
  require_enum(op.grid, op::Resize::Grid::kTfHalfPixelForNearest, "grid");
  require_enum(op.rounding, op::Resize::Rounding::kHalfUp, "rounding");
  require(std::isfinite(op.cubic_coefficient), "the cubic coefficient must be finite");
  TensorType result =
      in.tensor(0, op.filter == op::Resize::Filter::kNearest ? Domain::kAll : Domain::kNumbers, "the input");
  require_distinct_axes(op.axes, result.rank());
  const std::int64_t count = std::ssize(op.axes);
  const PartialInts sizes = in.ints(1, count, "the sizes");
  require(may_equal(in[2], {DType::kFloat32, {count}}), "the scales must be float32[{}]", count);
  for (std::int64_t i = 0; i < count; ++i) {
    std::int64_t& size = result.shape[op.axes[i]];
    require_extent(sizes[i].value_or(0), "the new size");
    require(size != 0 || sizes[i].value_or(0) == 0, "an empty axis cannot be resized");
    size = sizes[i].value_or(kUnknown);
  }
  return {result};
}

}  // namespace kiln::inference
