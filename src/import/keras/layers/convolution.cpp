#include "import/keras/layers/convolution.h"

#include "import/common/limits.h"
#include "import/common/normalisation.h"
#include "import/common/windows.h"

namespace kiln::keras {
namespace {

using Padding = Window::Padding;

// The spatial rank is the digit in the class's name.
int spatial_rank(const Call& in) {
  const std::string& kind = in.layer().kind;
  return kind[kind.find_first_of("123")] - '0';
}

Window kernel_window(const Call& in, Value x) {
  return window_of(*in.layer().config, x, in["kernel_size"].integers(spatial_rank(in)));
}

// Keras applies the activation in the layer's own data format, which matters to a softmax.
Value finish(const Call& in, Value y) { return in.activate(in.as_given(y)); }

Value checked_filter(Value filter, const Window& window) {
  require(filter.rank() == window.rank() + 2 && Ints(filter.shape().begin(), filter.shape().end() - 2) == window.size,
          "the stored kernel does not have the layer's kernel_size");
  return filter;
}

Object convolution(Call& in) {
  const Value given = cast(in.image(), in.compute_type());
  const int batch_axes = given.rank() - spatial_rank(in) - 1;
  require(batch_axes == 1 || (batch_axes > 1 && !in.is_channels_first()), "the input has the wrong rank");
  const Value x = merge_axes(given, 0, batch_axes);
  const Window window = kernel_window(in, x);
  const Value filter = filter_from_hwio(checked_filter(in.weight(), window));
  const Value y = conv(x, filter, in.bias(), window, in["groups"].integer(1));
  return finish(in, batch_axes == 1 ? y : split_axis(y, 0, {sizes_of(given, 0, batch_axes)}));
}

Value depthwise(Call& in, bool with_bias) {
  const Value x = in.image();
  const Window window = kernel_window(in, x);
  const Value kernel = checked_filter(in.weight(), window);
  return conv(x, filter_from_depthwise(kernel), with_bias ? in.bias() : std::nullopt, window, kernel.dim(-2));
}

Object separable(Call& in) {
  const Value x = depthwise(in, false);
  const Value filter = filter_from_hwio(in.weight());
  return finish(in, conv(x, filter, in.bias(), Window::unit(Ints(x.rank() - 2, 1))));
}

Object transposed(Call& in) {
  const Value x = in.image();
  Window window = kernel_window(in, x);
  const bool same = std::exchange(window.padding, Padding::kExplicit) != Padding::kExplicit;
  const bool has_extra = !in["output_padding"].is_none();
  const Ints extra = in["output_padding"].integers(window.rank(), 0);
  if (same && !has_extra) pad_transposed_same(window);
  for (int axis = 0; axis < window.rank(); ++axis) {
    if (same && has_extra) crop_transposed(window, axis, window.span(axis) / 2 * 2 - extra[axis]);
    if (!same)
      window.after[axis] =
          has_extra ? -extra[axis] : std::min<std::int64_t>(window.span(axis) - window.strides[axis], 0);
  }
  const Value filter = filter_from_hwoi(checked_filter(in.weight(), window));
  return finish(in, conv_transpose(x, filter, in.bias(), window));
}

// A convolution with other weights at each position: [positions, taps * channels, filters].
Object locally_connected(Call& in) {
  require(in["implementation"].integer(1) == 1 && !in.is_channels_first(),
          "only implementation 1, channels last, is supported");
  Value patches = in.input();
  const Window window = kernel_window(in, patches);
  const int rank = window.rank();
  for (int axis = 0; axis < rank; ++axis) {
    const Value count = (size_of(patches, axis + 1) - window.size[axis]) / window.strides[axis] + 1;
    const Value grid = int_list(in.graph(), {count, window.size[axis]});
    patches = move_axis(gather(patches, iota(grid, 0) * window.strides[axis] + iota(grid, 1), axis + 1), axis + 2, -2);
  }
  const Value rows = merge_axes(merge_axes(patches, rank + 1, patches.rank()), 1, rank + 1);
  const Value y = split_axis(einsum("bpk,pkf->bpf", {rows, in.weight()}), 1, {sizes_of(patches, 1, rank + 1)});
  return in.activate(affine(y, {}, in.bias()));
}

template <op::Pool::Kind kKind>
Object pool(Call& in) {
  const Value x = in.image();
  Window window = window_of(*in.layer().config, x, in["pool_size"].integers(spatial_rank(in)));
  if (in["strides"].is_none()) window.strides = window.size;
  return in.as_given(apply(op::Pool{kKind, window}, {x}));
}

// Cell i of n covers the input from floor(i * size / n) to ceil((i + 1) * size / n).
template <op::Reduce::Kind kKind>
Object adaptive_pool(Call& in) {
  Value x = in.image();
  const Ints counts = in["output_size"].integers(spatial_rank(in));
  for (int axis = 1; axis <= std::ssize(counts); ++axis) {
    const std::int64_t n = counts[axis - 1];
    require(n >= 1 && n <= kMaxParts, "output_size is out of range");
    const Value size = size_of(x, axis);
    std::vector<Value> cells;
    cells.reserve(n);
    for (std::int64_t i = 0; i < n; ++i) {
      cells.push_back(
          reduce(kKind, slice_between(x, axis, size * i / n, (size * (i + 1) + (n - 1)) / n), {axis}, true));
    }
    x = concat(cells, axis);
  }
  return in.as_given(x);
}

template <op::Reduce::Kind kKind>
Object global_pool(Call& in) {
  const Value x = in.image();
  const Ints axes = axis_range(1, x.rank() - 1);
  const bool keep_axes = in["keepdims"].flag();
  const std::optional<Value> mask = kKind == op::Reduce::Kind::kMean && x.rank() == 3 ? in.mask() : std::nullopt;
  if (!mask) return in.as_given(reduce(kKind, x, axes, keep_axes));
  const Value counted = unsqueeze(cast(*mask, x.dtype()), {2});
  return in.as_given(sum(x * counted, axes, keep_axes) / sum(counted, axes, keep_axes));
}

}  // namespace

Window window_of(const Object& config, Value x, const Ints& size) {
  Window window = Window::unit(size);
  window.strides = config["strides"].integers(window.rank(), 1);
  window.dilations = config["dilation_rate"].integers(window.rank(), 1);
  check_window(window, x);
  const std::string padding = config["padding"].text("valid");
  window.padding =
      choose<Padding>("padding", padding,
                      {{"valid", Padding::kExplicit}, {"same", Padding::kSameUpper}, {"causal", Padding::kExplicit}});
  if (padding == "causal") window.before[0] = window.span(0) - 1;
  return window;
}

Rules convolution_layers() {
  return {
      {"Conv1D Conv2D Conv3D", convolution, Mask::kOwn, weights_and_bias<1>},
      {"Conv1DTranspose Conv2DTranspose Conv3DTranspose", transposed, Mask::kOwn, weights_and_bias<1>},
      {"DepthwiseConv1D DepthwiseConv2D", [](Call& in) { return finish(in, depthwise(in, true)); }, Mask::kOwn,
       weights_and_bias<1>},
      {"SeparableConv1D SeparableConv2D", separable, Mask::kOwn, weights_and_bias<2>},
      {"LocallyConnected1D LocallyConnected2D", locally_connected, Mask::kOwn, weights_and_bias<1>,
       "Implementation 1, channels last."},
      {"AveragePooling1D AveragePooling2D AveragePooling3D", pool<op::Pool::Kind::kMean>},
      {"MaxPooling1D MaxPooling2D MaxPooling3D", pool<op::Pool::Kind::kMax>},
      {"AdaptiveAveragePooling1D AdaptiveAveragePooling2D AdaptiveAveragePooling3D",
       adaptive_pool<op::Reduce::Kind::kMean>},
      {"AdaptiveMaxPooling1D AdaptiveMaxPooling2D AdaptiveMaxPooling3D", adaptive_pool<op::Reduce::Kind::kMax>},
      {"GlobalAveragePooling1D GlobalAveragePooling2D GlobalAveragePooling3D", global_pool<op::Reduce::Kind::kMean>},
      {"GlobalMaxPooling1D GlobalMaxPooling2D GlobalMaxPooling3D", global_pool<op::Reduce::Kind::kMax>},
  };
}

}  // namespace kiln::keras
