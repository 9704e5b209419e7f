// The layers of networks: convolutions, pools, resizes and normalisations.
#include "import/common/arithmetic.h"
#include "import/common/arrange.h"
#include "import/common/normalisation.h"
#include "import/common/tf_resize.h"
#include "import/common/windows.h"
#include "import/tflite/operators.h"

namespace kiln::tflite {
namespace {

bool is_same(file::Padding padding) {
  require(padding == file::Padding::SAME || padding == file::Padding::VALID, "the padding is of an unknown kind");
  return padding == file::Padding::SAME;
}

Window window_of(file::Padding padding, Ints strides) {
  Window window = Window::unit(Ints(strides.size(), 1));
  window.strides = std::move(strides);
  if (is_same(padding)) window.padding = Window::Padding::kSameUpper;
  return window;
}

template <class Options>
Value convolve(const Call& in, Value weights, const Options& options) {
  Window window = window_of(options.padding, {options.stride_h, options.stride_w});
  window.dilations = {options.dilation_h, options.dilation_w};
  require(in[0].dim(-1) > 0 && weights.dim(-1) > 0, "the number of channels must be fixed");
  return activated(conv(in[0], weights, in.optional(2), window, in[0].dim(-1) / weights.dim(-1)), options.activation);
}

Value conv_3d(const Call& in) {
  const auto options = in.options<file::Conv3D>();
  Window window = window_of(options.padding, {options.stride_d, options.stride_h, options.stride_w});
  window.dilations = {options.dilation_d, options.dilation_h, options.dilation_w};
  return activated(conv(in[0], filter_from_hwio(in[1]), in.optional(2), window), options.activation);
}

// (the result's shape, weights, x, bias). The padding follows from the result's size.
Value transpose_conv(const Call& in) {
  const auto options = in.options<file::TransposeConv>();
  Window window = window_of(file::Padding::VALID, {options.stride_h, options.stride_w});
  const Value whole = (dims_of(in[2], {1, 2}) - 1) * ints(in.graph, window.strides) + dims_of(in[1], {1, 2});
  const Value excess = whole - slice(in.int64(0), 0, 1, 3);
  const Value before = maximum(excess, 0) / 2 * (is_same(options.padding) ? 1 : 0);
  const Value after = excess - before;
  if (known(before) && known(after)) {
    window.before = fixed_ints(before, "the padding");
    window.after = fixed_ints(after, "the padding");
    return activated(conv_transpose(in[2], in[1], in.optional(3), window), options.activation);
  }
  const Value cropped =
      apply(op::Pad{}, {conv_transpose(in[2], in[1], std::nullopt, window), int_list(in.graph, {0, -before, 0}),
                        int_list(in.graph, {0, -after, 0}), scalar_like(in[2], 0)});
  return activated(affine(cropped, std::nullopt, in.optional(3)), options.activation);
}

Value fully_connected(const Call& in) {
  const auto options = in.options<file::FullyConnected>();
  require(options.weights_format == 0, "shuffled weights are not supported");
  const Value rows = options.keep_axes ? in[0] : reshape_to(in[0], {-1, size_of(in[1], 1)});
  return activated(affine(matmul(rows, swap_last_axes(in[1])), std::nullopt, in.optional(2)), options.activation);
}

Value batch_matmul(const Call& in) {
  const auto options = in.options<file::BatchMatMul>();
  return matmul(options.transpose_a ? swap_last_axes(in[0]) : in[0],
                options.transpose_b ? swap_last_axes(in[1]) : in[1]);
}

template <op::Pool::Kind kKind, bool kOfSquares = false>
Value pool(const Call& in) {
  const auto options = in.options<file::Pool2D>();
  Window window = window_of(options.padding, {options.stride_h, options.stride_w});
  window.size = {options.height, options.width};
  const Value pooled = apply(op::Pool{kKind, window}, {kOfSquares ? in[0] * in[0] : in[0]});
  return activated(kOfSquares ? apply(Fn::kSqrt, {pooled}) : pooled, options.activation);
}

template <class Table, Value (*kResize)(Value, Value, tf::ResizeGrid)>
Value resize(const Call& in) {
  using enum tf::ResizeGrid;
  const auto options = in.options<Table>();
  require(!options.align_corners || !options.half_pixel, "align_corners and half_pixel_centers cannot both be set");
  return kResize(in[0], in.int64(1), options.align_corners ? kAlignCorners : options.half_pixel ? kHalfPixel : kLegacy);
}

constexpr OperatorRow kRows[] = {
    {"CONV_2D", +[](const Call& in) { return convolve(in, in[1], in.options<file::Conv2D>()); }},
    {"DEPTHWISE_CONV_2D",
     +[](const Call& in) { return convolve(in, transpose(in[1], {3, 1, 2, 0}), in.options<file::DepthwiseConv2D>()); }},
    {"CONV_3D", conv_3d},
    {"TRANSPOSE_CONV", transpose_conv},
    {"FULLY_CONNECTED", fully_connected},
    {"BATCH_MATMUL", batch_matmul},
    {"MAX_POOL_2D", pool<op::Pool::Kind::kMax>},
    {"AVERAGE_POOL_2D", pool<op::Pool::Kind::kMean>},
    {"L2_POOL_2D", pool<op::Pool::Kind::kMean, true>},
    {"RESIZE_BILINEAR", resize<file::ResizeBilinear, tf::resize_bilinear>},
    {"RESIZE_NEAREST_NEIGHBOR", resize<file::ResizeNearest, tf::resize_nearest>},
    {"SOFTMAX", +[](const Call& in) { return softmax(in[0] * in.options<file::Softmax>().beta, -1); }},
    {"LOG_SOFTMAX", +[](const Call& in) { return softmax(in[0], -1, true); }},
    {"L2_NORMALIZATION",
     +[](const Call& in) {
       return activated(l2_normalise(in[0], {-1}, 1e-12), in.options<file::L2Norm>().activation);
     }},
    {"LOCAL_RESPONSE_NORMALIZATION",
     +[](const Call& in) {
       const auto options = in.options<file::LocalResponseNorm>();
       return local_response_norm(in[0], options.radius, options.radius, options.bias, options.alpha, options.beta);
     }},
};

}  // namespace

std::span<const OperatorRow> network_operators() { return kRows; }

Value activated(Value x, file::Activation activation) {
  switch (activation) {
    case file::Activation::NONE:
      return x;
    case file::Activation::RELU:
      return apply(Fn::kRelu, {x});
    case file::Activation::RELU_N1_TO_1:
      return clamp(x, -1, 1);
    case file::Activation::RELU6:
      return clamp(x, 0, 6);
    default:
      throw Unsupported("its fused activation is not supported", "RELU, RELU6, RELU_N1_TO_1");
  }
}

}  // namespace kiln::tflite
