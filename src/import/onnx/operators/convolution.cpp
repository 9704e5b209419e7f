#include "import/onnx/operators/convolution.h"

#include <algorithm>

#include "import/common/limits.h"
#include "import/common/windows.h"

namespace kiln::onnx {
namespace {

using Padding = Window::Padding;
using PoolKind = op::Pool::Kind;

Ints kernel_size(const Call& in, Value weights) {
  require(weights.rank() >= 3, "the weights must have at least 3 axes");
  const Ints size(weights.shape().begin() + 2, weights.shape().end());
  return is_static(size) ? size : in.integers("kernel_shape");
}

// [C, O / groups, size...] to [O, size..., C / groups]
Value transposed_filter(Value weights, std::int64_t groups) {
  if (groups == 1) return move_axis(weights, 0, -1);
  return merge_axes(move_axis(split_axis(weights, 0, {groups, size_of(weights, 0) / groups}), 1, -1), 0, 2);
}

Results conv_transpose_node(const Call& in) {
  const Value x = channels_last(in.input(0));
  Window window = window_of(in, x, kernel_size(in, in.input(1)));
  const Padding padding = std::exchange(window.padding, Padding::kExplicit);
  const Ints extra = in.integers("output_padding", Ints(window.rank(), 0));
  const Ints wanted = in.integers("output_shape", Ints());
  require(std::ssize(extra) == window.rank() && (wanted.empty() || wanted.size() >= extra.size()),
          "output_padding and output_shape need an entry for each spatial axis");
  for (int axis = 0; axis < window.rank(); ++axis) {
    require(extra[axis] >= 0 && extra[axis] <= kMaxParts, "output_padding is out of range");
    if (padding != Padding::kExplicit || !wanted.empty()) {
      std::int64_t total = window.span(axis) + extra[axis] - window.strides[axis];
      if (!wanted.empty()) {
        const std::int64_t size = wanted.end()[axis - window.rank()];
        require(x.dim(axis + 1) != kUnknown && x.dim(axis + 1) <= INT32_MAX && size >= 0 && size <= INT32_MAX,
                "output_shape needs an input of fixed size");
        total += x.dim(axis + 1) * window.strides[axis] - size;
      }
      crop_transposed(window, axis, total);
      if (padding != Padding::kSameUpper && total > 0) std::swap(window.before[axis], window.after[axis]);
    }
    window.after[axis] -= extra[axis];
  }
  const std::int64_t groups = in.integer("group", 1);
  return channels_first(
      conv_transpose(x, transposed_filter(in.input(1), groups), in.optional_input(2), window, groups));
}

op::Pool pool_of(const Call& in, PoolKind kind) {
  return {kind, window_of(in, in.input(0), in.integers("kernel_shape")), in.flag("ceil_mode")};
}

// For each position of the window, the position along `axis` of the cell under its tap `tap`.
Value tap_position(const Window& window, Value x, Value pooled, int axis, std::int64_t tap) {
  const Value count = size_of(pooled, axis + 1);
  Value before = scalar_like(count, window.before[axis]);
  if (window.padding != Padding::kExplicit) {
    const Value total = maximum((count - 1) * window.strides[axis] + window.span(axis) - size_of(x, axis + 1), 0);
    before = (total + (window.padding == Padding::kSameLower ? 1 : 0)) / 2;
  }
  return count_to(count) * window.strides[axis] + tap * window.dilations[axis] - before;
}

// Tries the taps from last to first, so that the first of equal maxima wins. x and pooled are channels last.
Value positions_of_maxima(const Window& window, Value x, Value pooled, bool column_major) {
  const int rank = window.rank();
  require(element_count(window.size) <= kMaxParts, "the window is too large to give indices for");
  const Ints tap_strides = dense_strides(window.size);
  Value best = fill(shape_of(pooled), DType::kInt64, 0);
  for (std::int64_t tap = element_count(window.size) - 1; tap >= 0; --tap) {
    Value cells = x;
    Value index = scalar_like(best, 0);
    Value inside = scalar_constant(*x.graph, DType::kBool, 1);
    for (int axis = 0; axis < rank; ++axis) {
      const Value at = tap_position(window, x, pooled, axis, tap / tap_strides[axis] % window.size[axis]);
      const Value clamped = clamp(at, 0, size_of(x, axis + 1) - 1);
      const Value stride = column_major ? product_of_sizes(x, 1, axis + 1) : product_of_sizes(x, axis + 2, rank + 1);
      cells = gather(cells, clamped, axis + 1);
      index = index + along_axis(at * stride, axis + 1, x.rank());
      inside = logical_and(inside, along_axis(equal(at, clamped), axis + 1, x.rank()));
    }
    best = select(logical_and(inside, equal(cells, pooled)), index, best);
  }
  const Value plane = iota(shape_of(pooled), 0) * size_of(x, -1) + iota(shape_of(pooled), -1);
  return best + plane * product_of_sizes(x, 1, rank + 1);
}

Results max_pool(const Call& in) {
  const op::Pool pool = pool_of(in, PoolKind::kMax);
  const Value x = channels_last(in.input(0));
  const Value pooled = apply(pool, {x});
  if (!in.wants_output(1)) return channels_first(pooled);
  const Value indices = positions_of_maxima(pool.window, x, pooled, in.flag("storage_order"));
  return std::vector{channels_first(pooled), channels_first(indices)};
}

Results average_pool(const Call& in) {
  const PoolKind kind = in.flag("count_include_pad") ? PoolKind::kMeanCountingPadding : PoolKind::kMean;
  return channels_first(apply(pool_of(in, kind), {channels_last(in.input(0))}));
}

Value p_th_power(const Call& in) {
  return apply(Fn::kPow, {apply(Fn::kAbs, {widened(in.input(0))}), in.integer("p", 2)});
}

Value p_th_root(const Call& in, Value total) {
  return cast(apply(Fn::kPow, {total, 1 / static_cast<double>(in.integer("p", 2))}), in.input(0).dtype());
}

Results lp_pool(const Call& in) {
  op::Pool pool = pool_of(in, PoolKind::kMeanCountingPadding);
  // Zeros stand in for ceil_mode's partial window, so that every mean is over the same number of cells.
  const bool has_partial = std::exchange(pool.ceil_mode, false) && pool.window.padding == Padding::kExplicit;
  for (int axis = 0; has_partial && axis < pool.window.rank(); ++axis) {
    pool.window.after[axis] += pool.window.strides[axis] - 1;
  }
  const Value means = channels_first(apply(pool, {channels_last(p_th_power(in))}));
  return p_th_root(in, means * element_count(pool.window.size));
}

Value over_image(op::Reduce::Kind kind, Value x) {
  return channels_first(reduce(kind, channels_last(x), axis_range(1, x.rank() - 1), true));
}

Results max_unpool(const Call& in) {
  const Value x = in.input(0);
  const Window window = window_of(in, x, in.integers("kernel_shape"));
  std::vector<Operand> sizes{sizes_of(x, 0, 2)};
  for (int axis = 0; axis < window.rank(); ++axis) {
    const std::int64_t growth = window.size[axis] - window.before[axis] - window.after[axis];
    sizes.emplace_back((size_of(x, axis + 2) - 1) * window.strides[axis] + growth);
  }
  const Value shape = int_list(in.graph(), sizes);
  if (in.has_input(2) && fixed_ints(in.input(2), "output_shape") != fixed_ints(shape, "the input's shape")) {
    throw Error("output_shape adds cells, and runtimes disagree on what the indices then mean");
  }
  const Value zeros = reshape(fill(shape, x.dtype(), 0), Shape{-1});
  return reshape(apply(op::ScatterNd{}, {zeros, unsqueeze(in.input(1), {-1}), x}), shape);
}

// Adds every block's cells into a padded image, then crops the padding.
Results col2im(const Call& in) {
  const Value x = in.input(0);
  const Value image = in.input(1);
  const Value block = in.input(2);
  require(image.rank() == 1 && image.dim(0) >= 1 && image.dim(0) <= 8, "image_shape must be a short vector");
  const int rank = static_cast<int>(image.dim(0));
  Graph& graph = in.graph();
  const Value strides = ints(graph, in.integers("strides", Ints(rank, 1)));
  const Value dilations = ints(graph, in.integers("dilations", Ints(rank, 1)));
  const std::vector<Value> pads = split_evenly(ints(graph, in.integers("pads", Ints(2 * rank, 0))), 0, 2);
  const Value padded = image + pads[0] + pads[1];
  const Value grid = int_list(graph, {block, (padded - (block - 1) * dilations - 1) / strides + 1});
  std::vector<Value> coordinates;
  coordinates.reserve(rank);
  for (int axis = 0; axis < rank; ++axis) {
    coordinates.push_back(iota(grid, axis) * pick(dilations, 0, axis) +
                          iota(grid, rank + axis) * pick(strides, 0, axis));
  }
  const Value channels = size_of(x, 1) / reduce(op::Reduce::Kind::kProduct, block, {0}, false);
  const Value planes = size_of(x, 0) * channels;
  const Value summed = apply(op::ScatterNd{op::ScatterNd::Combine::kAdd},
                             {fill(int_list(graph, {padded, planes}), x.dtype(), 0), stack(coordinates, -1),
                              move_axis(reshape_to(x, {planes, grid}), 0, -1)});
  const Value cropped =
      apply(op::Slice{axis_range(0, rank)}, {summed, pads[0], pads[0] + image, ints(graph, Ints(rank, 1))});
  return reshape_to(move_axis(cropped, -1, 0), {size_of(x, 0), channels, image});
}

Results causal_conv_with_state(const Call& in) {
  const Value x = in.input(0);
  const Value weights = in.input(1);
  require(is_static(weights.shape()), "the weights must have a fixed shape");
  const std::int64_t history = weights.dim(2) - 1;
  const Value joined = in.has_input(3) ? concat({in.input(3), x}, 2) : pad(x, {0, 0, history}, {0, 0, 0});
  const Value y = channels_first(
      conv(channels_last(joined), channels_last(weights), in.optional_input(2), Window::unit({1}), weights.dim(0)));
  const bool gated =
      choose<bool>("activation", in.text("activation", "none"), {{"none", false}, {"silu", true}, {"swish", true}});
  return std::vector{gated ? apply(Fn::kSwish, {y}) : y, slice_between(joined, 2, size_of(x, 2), size_of(joined, 2))};
}

}  // namespace

Window window_of(const Call& in, Value x, Ints size) {
  Window window = Window::unit(std::move(size));
  window.strides = in.integers("strides", window.strides);
  window.dilations = in.integers("dilations", window.dilations);
  const std::string mode = in.text("auto_pad", "NOTSET");
  window.padding = choose<Padding>("auto_pad", mode.empty() ? "NOTSET" : mode,
                                   {{"NOTSET", Padding::kExplicit},
                                    {"VALID", Padding::kExplicit},
                                    {"SAME_UPPER", Padding::kSameUpper},
                                    {"SAME_LOWER", Padding::kSameLower}});
  if (in.has("pads") && (mode.empty() || mode == "NOTSET")) {
    const Ints pads = in.integers("pads");
    window.before.assign(pads.begin(), pads.begin() + std::ssize(pads) / 2);
    window.after.assign(pads.begin() + std::ssize(pads) / 2, pads.end());
  }
  check_window(window, x);
  return window;
}

Value convolve(const Call& in, Value x, Value weights, std::optional<Value> bias) {
  const Window window = window_of(in, x, kernel_size(in, weights));
  return channels_first(conv(channels_last(x), channels_last(weights), bias, window, in.integer("group", 1)));
}

Operators convolution_operators() {
  using Kind = op::Reduce::Kind;
  return {
      {"CausalConvWithState", causal_conv_with_state},
      {"Col2Im", col2im},
      {"Conv", [](const Call& in) { return convolve(in, in.input(0), in.input(1), in.optional_input(2)); }},
      {"ConvTranspose", conv_transpose_node, "`output_shape` needs an input of fixed height and width."},
      {"AveragePool", average_pool},
      {"LpPool", lp_pool},
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool, "`output_shape` must be fixed, and the shape that the other settings give."},
      {"GlobalAveragePool", [](const Call& in) { return over_image(Kind::kMean, in.input(0)); }},
      {"GlobalLpPool", [](const Call& in) { return p_th_root(in, over_image(Kind::kSum, p_th_power(in))); }},
      {"GlobalMaxPool", [](const Call& in) { return over_image(Kind::kMax, in.input(0)); }},
  };
}

}  // namespace kiln::onnx
