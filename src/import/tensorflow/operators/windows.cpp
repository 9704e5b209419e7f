// Convolution, pooling and the other operators that slide a window.
#include "import/common/windows.h"

#include <tuple>
#include <utility>

#include "import/common/arithmetic.h"
#include "import/common/arrange.h"
#include "import/common/constants.h"
#include "import/common/problems.h"
#include "import/tensorflow/operators.h"
#include "import/tensorflow/operators/layout.h"

namespace kiln::tensorflow {
namespace {

enum class Padding : std::uint8_t { kValid, kSame, kExplicit };

// x is channels last. The strides have an entry for each axis, in the node's layout.
Window window_of(const Call& c, Value x, Ints size, const Ints& strides) {
  const Layout layout(c);
  Window window = Window::unit(std::move(size));
  window.strides = layout.spatial(strides, "strides");
  for (const char* name : {"dilations", "rates"}) {
    if (c.attributes.has(name)) window.dilations = layout.spatial(c.attributes.integers(name), name);
  }
  const auto padding =
      choose<Padding>("padding", c.attributes.text("padding"),
                      {{"VALID", Padding::kValid}, {"SAME", Padding::kSame}, {"EXPLICIT", Padding::kExplicit}});
  if (padding == Padding::kSame) window.padding = Window::Padding::kSameUpper;
  if (padding == Padding::kExplicit) {
    Ints sides[2];
    const Ints amounts = c.attributes.integers("explicit_paddings");
    for (std::size_t i = 0; i < amounts.size(); ++i) sides[i % 2].push_back(amounts[i]);
    window.before = layout.spatial(sides[0], "paddings", 0);
    window.after = layout.spatial(sides[1], "paddings", 0);
  }
  check_window(window, x);
  return window;
}

// The filter's spatial axes come first, and `others` more follow.
Window filter_window(const Call& c, Value x, Value filter, int others = 2) {
  require(filter.rank() == x.rank() - 2 + others && x.rank() > 2, "the filter's rank does not fit the input's");
  const Ints size(filter.shape().begin(), filter.shape().end() - others);
  if (!is_static(size)) throw Unsupported("the filter's size must be known", "", "give the input shapes with --shapes");
  return window_of(c, x, size, c.attributes.integers("strides"));
}

Window pool_window(const Call& c, Value x) {
  const auto list = [&](std::size_t i, const char* name) {
    return i < c.items.size() ? fixed_ints(c.input(i), name) : c.attributes.integers(name);
  };
  const Ints size = list(1, c.attributes.has("ksizes") ? "ksizes" : "ksize");
  return window_of(c, x, Layout(c).spatial(size, "window sizes"), list(2, "strides"));
}

template <bool kDepthwise>
Results convolution(Call& c) {
  const Layout layout(c);
  const Value x = layout.enter(c.input(0));
  const Value filter = c.input(1);
  const Window window = filter_window(c, x, filter);
  const std::int64_t depth = filter.dim(-2);
  require(!kDepthwise || depth != kUnknown, "the filter's size must be known");
  const bool is_grouped = depth > 0 && x.dim(-1) > depth;
  const std::int64_t groups = kDepthwise ? depth : is_grouped ? x.dim(-1) / depth : 1;
  const Value weights = kDepthwise ? filter_from_depthwise(filter) : filter_from_hwio(filter);
  const Value result = layout.leave(conv(x, weights, {}, window, groups));

  const Ints block = block_of(c);
  const Window plain = Window::unit(window.size);
  const bool is_plain = window.strides == plain.strides && window.dilations == plain.dilations &&
                        window.padding == plain.padding && window.before == plain.before && window.after == plain.after;
  if (!is_plain || block[layout.is_channels_first() ? 1 : x.rank() - 1] != 1) return result;
  Window dilated = window;
  dilated.dilations = layout.spatial(block, "blocks");
  const auto step = [=](Value whole) { return layout.leave(conv(layout.enter(whole), weights, {}, dilated, groups)); };
  return {keep_blocks(c, result, block, step)};
}

// The gradient of a convolution whose input had the sizes given, which is how TensorFlow spells a transposed one.
Results transposed_convolution(Call& c) {
  const Layout layout(c);
  const Value sizes = cast(c.input(0), DType::kInt64);
  const Value filter = c.input(1);
  const Value x = layout.enter(c.input(2));
  Window window = filter_window(c, x, filter);
  const bool same = std::exchange(window.padding, Window::Padding::kExplicit) != Window::Padding::kExplicit;
  const bool spatial_only = sizes.shape() == Shape{window.rank()};
  require(spatial_only || sizes.shape() == Shape{x.rank()}, "the output sizes do not fit the input");
  if (const auto channels = known(pick(sizes, 0, layout.is_channels_first() ? 1 : -1)); channels && !spatial_only) {
    require(filter.dim(-2) == kUnknown || to_ints(*channels)[0] == filter.dim(-2), "groups are not supported");
  }

  std::vector<std::tuple<int, Value, Value>> crops;  // Of the axes whose sizes are free: the start and the length.
  for (int axis = 0; axis < window.rank(); ++axis) {
    const std::int64_t stride = window.strides[axis];
    const Value size = folded(pick(sizes, 0, axis + (spatial_only ? 0 : layout.first_spatial_axis())));
    const Value spare = (size_of(x, axis + 1) - 1) * stride + window.span(axis) - size;
    const Value start = folded(same ? maximum(spare, 0) / 2 : scalar_like(size, window.before[axis]));
    if (const std::optional<Tensor> total = known(spare)) {
      window.before[axis] = fixed_ints(start, "the padding")[0];
      window.after[axis] = to_ints(*total)[0] - window.before[axis];
    } else {
      window.before[axis] = 0;
      window.after[axis] = 1 - stride;  // Room for the largest size that gives this many windows.
      crops.emplace_back(axis + 1, start, size);
    }
  }
  Value result = conv_transpose(x, filter_from_hwoi(filter), {}, window);
  for (const auto& [axis, start, size] : crops) result = slice_between(result, axis, start, start + size);
  return layout.leave(result);
}

template <op::Pool::Kind kKind>
Results pool(Call& c) {
  const Layout layout(c);
  const Value x = layout.enter(c.input(0));
  return layout.leave(apply(op::Pool{kKind, pool_window(c, x)}, {x}));
}

// For each cell of the window, in row-major order, what it sees at each of the window's positions.
std::vector<Value> taps_of(Value x, const Window& window, Value fill) {
  constexpr std::int64_t kMostTaps = 4096;
  require(element_count(window.size) <= kMostTaps, "the window is too large");
  Graph& graph = *x.graph;
  std::vector<Operand> before = {0};
  std::vector<Operand> after = {0};
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Value size = size_of(x, axis + 1);
    const Value same = maximum(window.span(axis) - 1 - apply(Fn::kMod, {size - 1, window.strides[axis]}), 0);
    const Value total = window.padding == Window::Padding::kExplicit ? scalar_like(size, 0) : same;
    before.emplace_back(total / 2);
    after.emplace_back(total - total / 2);
  }
  before.emplace_back(0);
  after.emplace_back(0);
  std::vector<Value> taps = {apply(op::Pad{}, {x, int_list(graph, before), int_list(graph, after), fill})};
  for (int axis = 0; axis < window.rank(); ++axis) {
    std::vector<Value> finer;
    for (const Value tap : taps) {
      for (std::int64_t start = 0; start < window.span(axis); start += window.dilations[axis]) {
        const std::int64_t end = start + 1 - window.span(axis);
        finer.push_back(slice(tap, axis + 1, start, end == 0 ? kToEnd : end, window.strides[axis]));
      }
    }
    taps = std::move(finer);
  }
  return taps;
}

Results patches(Call& c) {
  const Value x = c.input(0);
  return concat(taps_of(x, pool_window(c, x), scalar_like(x, 0)), -1);
}

Results max_pool_with_positions(Call& c) {
  const Value x = c.input(0);
  const Window window = pool_window(c, x);
  const int first = c.attributes.flag("include_batch_in_index") ? 0 : 1;
  const Value numbers = reshape(count_to(product_of_sizes(x, first, x.rank())), sizes_of(x, first, x.rank()));
  const std::vector<Value> places = taps_of(with_rank(numbers, x.rank()), window, highest_like(numbers));
  const std::vector<Value> values = taps_of(x, window, lowest_like(x));
  const Value best = apply(op::Pool{op::Pool::Kind::kMax, window}, {x});
  Value position = highest_like(numbers);
  for (std::size_t i = 0; i < values.size(); ++i) {
    position = select(values[i] < best, position, minimum(position, places[i]));
  }
  return {best, cast(position, c.attributes.dtype("Targmax", DType::kInt64))};
}

Results grey_dilation(Call& c) {
  const Value x = c.input(0);
  const Value filter = c.input(1);
  const Window window = filter_window(c, x, filter, 1);
  require(is_float(x.dtype()), "only floating-point images are supported");
  std::vector<Value> taps = taps_of(x, window, lowest_like(x));
  const Value heights = merge_axes(filter, 0, window.rank());
  for (std::int64_t i = 0; i < std::ssize(taps); ++i) taps[i] = taps[i] + pick(heights, 0, i);
  return combine(Fn::kMax, taps);
}

constexpr Operator kOperators[] = {
    {"AvgPool AvgPool3D", pool<op::Pool::Kind::kMean>},
    {"Conv2D Conv3D", convolution<false>},
    {"Conv2DBackpropInput Conv3DBackpropInputV2", transposed_convolution, "", "One group"},
    {"DepthwiseConv2dNative", convolution<true>},
    {"Dilation2D", grey_dilation},
    {"ExtractImagePatches ExtractVolumePatches", patches},
    {"MaxPool MaxPoolV2 MaxPool3D", pool<op::Pool::Kind::kMax>, "", "No pooling across channels"},
    {"MaxPoolWithArgmax", max_pool_with_positions, "output argmax"},
};

}  // namespace

std::span<const Operator> window_operators() { return kOperators; }

}  // namespace kiln::tensorflow
