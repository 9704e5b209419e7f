// 3x3 convolution by Winograd's F(4x4, 3x3): 36 products for each 4x4 tile of the result, in place of 144.
//
// A block of tiles is transformed, multiplied by the transformed filters at each of the 36 positions, and transformed
// back, all within the cache. The filters are transformed as they are used: that costs about as much as reading four
// times as many weights from memory would, and keeps them at their own size.
#include <algorithm>
#include <array>
#include <numbers>
#include <utility>

#include "cpu/kernel.h"
#include "graph/geometry.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/winograd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/cache_control.h>
#include "cpu/epilogue-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::HWY_NAMESPACE {
namespace {

constexpr int kPanelVectors = 2;
constexpr std::int64_t kPanel = kPanelVectors * kLanes;        // Filters that are applied together.
constexpr std::int64_t kDepth = 32;                            // Channels that are summed together.
constexpr int kMaxRows = (HWY_REGISTERS - 4) / kPanelVectors;  // Tiles whose sums fit in the registers.

constexpr std::int64_t kMaxBlock = 96;   // Tiles that share one transformation of the filters.
constexpr std::int64_t kFilterCost = 4;  // That transformation takes as long as the products of this many tiles.

// The points are 0, +-a, +-b and infinity. With ab = 1, they round several times less than the usual 1 and 2.
constexpr float kB = std::numbers::sqrt2_v<float>;
constexpr float kA = kB / 2;

using Six = std::array<Vector, 6>;

HWY_INLINE Vector add_times(Vector x, float factor, Vector y) { return hn::MulAdd(all(factor), y, x); }
HWY_INLINE Vector sub_times(Vector x, float factor, Vector y) { return hn::NegMulAdd(all(factor), y, x); }

HWY_INLINE Six transform_input(const Six& d) {
  const Vector even_a = sub_times(d[4], 2, d[2]);
  const Vector odd_a = sub_times(d[3], 2, d[1]);
  const Vector even_b = sub_times(d[4], 0.5F, d[2]);
  const Vector odd_b = sub_times(d[3], 0.5F, d[1]);
  return {sub_times(d[0] + d[4], 2.5F, d[2]), add_times(even_a, kA, odd_a), sub_times(even_a, kA, odd_a),
          add_times(even_b, kB, odd_b),       sub_times(even_b, kB, odd_b), sub_times(d[1] + d[5], 2.5F, d[3])};
}

// The filter as a polynomial at each point.
HWY_INLINE Six transform_filter(Vector g0, Vector g1, Vector g2) {
  const Vector even_a = add_times(g0, 0.5F, g2);
  const Vector even_b = add_times(g0, 2, g2);
  return {
      g0, add_times(even_a, kA, g1), sub_times(even_a, kA, g1), add_times(even_b, kB, g1), sub_times(even_b, kB, g1),
      g2};
}

HWY_INLINE std::array<Vector, 4> transform_output(const Six& m) {
  constexpr float kScaleA = -2.0F / 3;  // 1 / (2a^2 (a^2 - b^2))
  constexpr float kScaleB = 1.0F / 6;
  const Vector sum_a = m[1] + m[2];
  const Vector gap_a = m[1] - m[2];
  const Vector sum_b = m[3] + m[4];
  const Vector gap_b = m[3] - m[4];
  return {add_times(add_times(m[0], kScaleA, sum_a), kScaleB, sum_b),
          add_times(all(kScaleA * kA) * gap_a, kScaleB * kB, gap_b),
          add_times(all(kScaleA / 2) * sum_a, kScaleB * 2, sum_b),
          add_times(add_times(m[5], kScaleA * kA / 2, gap_a), kScaleB * kB * 2, gap_b)};
}

// sums[kRows][kPanel] (+)= inputs[kRows][kDepth] * filters[depth][kPanel], for the panel's first kVectors vectors.
template <int kRows, int kVectors>
void multiply(const float* inputs, const float* filters, float* sums, std::int64_t depth, bool first,
              const float* ahead) {
  Vector totals[kRows * kVectors];
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kVectors; ++i) {
    totals[i] = first ? all(0) : load(sums + i / kVectors * kPanel + i % kVectors * kLanes);
  }
  for (std::int64_t k = 0; k < depth; ++k, ++inputs, filters += kPanel) {
    hwy::Prefetch(ahead + k * 16);
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) {
      totals[i] = hn::MulAdd(all(inputs[i / kVectors * kDepth]), load(filters + i % kVectors * kLanes), totals[i]);
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kVectors; ++i) store(totals[i], sums + i / kVectors * kPanel + i % kVectors * kLanes);
}

// By the number of rows less one, and then of vectors less one.
constexpr auto kMultipliers = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
  return std::array{multiply<kIndex / kPanelVectors + 1, kIndex % kPanelVectors + 1>...};
}(std::make_integer_sequence<int, kMaxRows * kPanelVectors>());

// The number of blocks with which the busiest thread has least to do. More blocks transform the filters more often.
std::int64_t block_count(std::int64_t tiles, std::int64_t panels, int threads) {
  const auto cost = [&](std::int64_t blocks) {
    return ceil_div(blocks * panels, threads) * (ceil_div(tiles, blocks) + kFilterCost);
  };
  const std::int64_t fewest = ceil_div(tiles, kMaxBlock);
  std::int64_t best = fewest;
  for (std::int64_t blocks = fewest; blocks < fewest + threads && blocks <= tiles; ++blocks) {
    if (cost(blocks) < cost(best)) best = blocks;
  }
  return best;
}

// Memory that is fetched into the cache, a little with each product, so that it is there when it is wanted.
struct Upcoming {
  const float* next;
  const float* end;
};

class Winograd {
 public:
  Winograd(const Shape& input, const Shape& output, const Window& window, const float* filters, Epilogue epilogue,
           int threads)
      : input_(input),
        output_(output),
        before_(window.before),
        filters_(filters),
        epilogue_(std::move(epilogue)),
        tile_rows_(ceil_div(output[1], 4)),
        tile_columns_(ceil_div(output[2], 4)),
        tiles_(output[0] * tile_rows_ * tile_columns_),
        panels_(ceil_div(output[3], kPanel)),
        blocks_(block_count(tiles_, panels_, threads)) {
    // An odd number of cache lines apart, the 36 positions do not compete for one set of the cache.
    input_stride_ = ceil_div(tiles_, blocks_) * kDepth + 16;
    sum_stride_ = round_up(ceil_div(tiles_, blocks_) * kPanel, 32) + 16;
  }

  // A task is one panel of filters on one block of tiles.
  std::int64_t tasks() const { return blocks_ * panels_; }
  std::size_t scratch_bytes() const { return (input_floats() + 36 * sum_stride_ + 6 * kFilterStride) * sizeof(float); }

  void operator()(const Buffers& buffers, std::int64_t begin, std::int64_t end) const {
    auto* const inputs = static_cast<float*>(buffers.scratch);
    float* const sums = inputs + input_floats();
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t first = tiles_ * (task / panels_) / blocks_;
      const std::int64_t count = tiles_ * (task / panels_ + 1) / blocks_ - first;
      if (task == begin || task % panels_ == 0) {
        for (std::int64_t i = 0; i < count; ++i) read_tile(buffers, place_of(first + i), inputs + i * kDepth);
      }
      std::array upcoming = {share_of(buffers.operands[0], input_, task), share_of(buffers.results[0], output_, task)};
      multiply_panel(task % panels_, count, inputs, sums, upcoming);
      for (std::int64_t i = 0; i < count; ++i)
        write_tile(buffers, place_of(first + i), task % panels_, sums + i * kPanel);
    }
  }

 private:
  static constexpr std::int64_t kFilterStride = kDepth * kPanel + 16;

  struct Place {
    std::int64_t image;
    std::int64_t top;
    std::int64_t left;
  };

  Place place_of(std::int64_t tile) const {
    return {tile / tile_columns_ / tile_rows_, tile / tile_columns_ % tile_rows_ * 4, tile % tile_columns_ * 4};
  }

  // The tasks move through an image at an even pace. This is a task's worth, a block and a row of tiles further on.
  Upcoming share_of(const void* image, const Shape& shape, std::int64_t task) const {
    const std::int64_t size = element_count(shape);
    const std::int64_t each = size / tasks();
    const std::int64_t start = std::min(size, (task + panels_) * each + 5 * shape[2] * shape[3]);
    return {static_cast<const float*>(image) + start, static_cast<const float*>(image) + std::min(size, start + each)};
  }

  // The transformed input is [channel / kDepth][position][tile][channel % kDepth].
  std::int64_t input_offset(std::int64_t channel) const {
    return channel / kDepth * 36 * input_stride_ + channel % kDepth;
  }
  std::int64_t input_floats() const { return input_offset(round_up(input_[3], kDepth)); }

  template <class Read>
  HWY_INLINE void transform_tile(Read read, float* to) const {
    const std::int64_t stride = input_stride_;
    std::array<Six, 6> rows;
#pragma GCC unroll 6
    for (int y = 0; y < 6; ++y)
      rows[y] = transform_input({read(y, 0), read(y, 1), read(y, 2), read(y, 3), read(y, 4), read(y, 5)});
#pragma GCC unroll 6
    for (int x = 0; x < 6; ++x) {
      const Six column = transform_input({rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x], rows[5][x]});
#pragma GCC unroll 6
      for (int y = 0; y < 6; ++y) store(column[y], to + (y * 6 + x) * stride);
    }
  }

  void read_tile(const Buffers& buffers, Place place, float* inputs) const {
    const std::int64_t height = input_[1];
    const std::int64_t width = input_[2];
    const std::int64_t channels = input_[3];
    const std::int64_t top = place.top - before_[0];
    const std::int64_t left = place.left - before_[1];
    const bool inside = top >= 0 && left >= 0 && top + 6 <= height && left + 6 <= width;
    const auto* const image = static_cast<const float*>(buffers.operands[0]);
    for (std::int64_t channel = 0; channel < channels; channel += kLanes) {
      const std::int64_t corner = ((place.image * height + top) * width + left) * channels + channel;
      float* const to = inputs + input_offset(channel);
      if (inside && channel + kLanes <= channels) {
        transform_tile([&](int y, int x) HWY_ATTR { return load(image + corner + (y * width + x) * channels); }, to);
        continue;
      }
      const auto read = [&](int y, int x) HWY_ATTR {
        if (top + y < 0 || top + y >= height || left + x < 0 || left + x >= width) return all(0);
        return load(image + (corner + (y * width + x) * channels), channels - channel);
      };
      transform_tile(read, to);
    }
  }

  // One row of the 6x6 positions, from filters [depth][3][3][kPanel] to [6][depth][kPanel].
  template <int kRow>
  static void transform_filters(const float* from, std::int64_t depth, float* to) {
    for (std::int64_t k = 0; k < depth; ++k, from += 9 * kPanel, to += kPanel) {
#pragma GCC unroll 4
      for (std::int64_t lane = 0; lane < kPanel; lane += kLanes) {
        const auto column = [&](int x) HWY_ATTR {
          const float* tap = from + x * kPanel + lane;
          return transform_filter(load(tap), load(tap + 3 * kPanel), load(tap + 6 * kPanel))[kRow];
        };
        const Six row = transform_filter(column(0), column(1), column(2));
#pragma GCC unroll 6
        for (int x = 0; x < 6; ++x) store(row[x], to + x * kFilterStride + lane);
      }
    }
  }

  void multiply_panel(std::int64_t panel, std::int64_t tiles, const float* inputs, float* sums,
                      std::span<Upcoming> upcoming) const {
    static constexpr std::array kTransforms = {transform_filters<0>, transform_filters<1>, transform_filters<2>,
                                               transform_filters<3>, transform_filters<4>, transform_filters<5>};
    const std::int64_t channels = input_[3];
    const std::int64_t vectors = std::min<std::int64_t>(kPanelVectors, ceil_div(output_[3] - panel * kPanel, kLanes));
    const std::int64_t parts = ceil_div(tiles, kMaxRows);
    const std::int64_t rows_each = ceil_div(tiles, parts);
    float* const transformed = sums + 36 * sum_stride_;
    // With few tiles, it matters more that the filters stay in the first-level cache.
    const std::int64_t step = tiles <= 16 ? kDepth / 2 : kDepth;
    for (std::int64_t channel = 0; channel < channels; channel += step) {
      const std::int64_t depth = std::min(step, channels - channel);
      const float* const filters = filters_ + (panel * channels + channel) * 9 * kPanel;
      for (int position = 0; position < 36; ++position) {
        if (position % 6 == 0) kTransforms[position / 6](filters, depth, transformed);
        const float* ahead = filters + depth * 9 * kPanel + position * depth * kPanel / 4;  // The next filters.
        for (std::int64_t row = 0; row < tiles; row += rows_each) {
          while (!upcoming.empty() && upcoming[0].next >= upcoming[0].end) upcoming = upcoming.subspan(1);
          if (row > 0 && !upcoming.empty()) ahead = std::exchange(upcoming[0].next, upcoming[0].next + depth * 16);
          kMultipliers[(std::min(rows_each, tiles - row) - 1) * kPanelVectors + vectors - 1](
              inputs + input_offset(channel) + position * input_stride_ + row * kDepth,
              transformed + position % 6 * kFilterStride, sums + position * sum_stride_ + row * kPanel, depth,
              channel == 0, ahead);
        }
      }
    }
  }

  void write_tile(const Buffers& buffers, Place place, std::int64_t panel, const float* sums) const {
    const std::int64_t stride = sum_stride_;
    const int height = static_cast<int>(std::min<std::int64_t>(4, output_[1] - place.top));
    const int width = static_cast<int>(std::min<std::int64_t>(4, output_[2] - place.left));
    std::array<std::int64_t, 16> pixels;
    for (int y = 0; y < height; ++y) {
      for (int x = 0; x < width; ++x)
        pixels[y * width + x] = (place.image * output_[1] + place.top + y) * output_[2] + place.left + x;
    }
    const std::int64_t end = std::min(output_[3], (panel + 1) * kPanel);
    for (std::int64_t channel = panel * kPanel; channel < end; channel += kLanes, sums += kLanes) {
      const Vector bias = load(static_cast<const float*>(buffers.operands[1]) + channel, end - channel);
      std::array<std::array<Vector, 4>, 6> columns;
#pragma GCC unroll 6
      for (int x = 0; x < 6; ++x) {
        const auto at = [&](int y) HWY_ATTR { return load(sums + (y * 6 + x) * stride); };
        columns[x] = transform_output({at(0), at(1), at(2), at(3), at(4), at(5)});
      }
      // In a narrow tile, each row overwrites the unwanted end of the one before.
      std::array<Vector, 16> values;
#pragma GCC unroll 4
      for (int y = 0; y < 4; ++y) {
        const std::array<Vector, 4> row = transform_output(
            {columns[0][y], columns[1][y], columns[2][y], columns[3][y], columns[4][y], columns[5][y]});
#pragma GCC unroll 4
        for (int x = 0; x < 4; ++x) values[y * width + x] = row[x] + bias;
      }
      epilogue_.finish(buffers, values.data(), pixels.data(), height * width, channel);
    }
  }

  Shape input_;
  Shape output_;
  Ints before_;
  const float* filters_;  // [filter / kPanel][channel][3][3][filter % kPanel]
  Epilogue epilogue_;
  std::int64_t tile_rows_;
  std::int64_t tile_columns_;
  std::int64_t tiles_;
  std::int64_t panels_;
  std::int64_t blocks_;
  std::int64_t input_stride_;  // From one position to the next, in floats.
  std::int64_t sum_stride_;
};

Tensor packed_filters(const Tensor& source) {
  const std::int64_t filters = source.shape()[0];
  const std::int64_t channels = source.shape()[3];
  Tensor packed({DType::kFloat32, {ceil_div(filters, kPanel), channels, 9, kPanel}});
  const auto* const from = static_cast<const float*>(source.data());
  auto* const to = static_cast<float*>(packed.data());
#pragma omp parallel for
  for (std::int64_t first = 0; first < filters; first += kPanel) {
    for (std::int64_t tap = 0; tap < 9; ++tap) {
      for (std::int64_t channel = 0; channel < channels; ++channel) {
        float* const row = to + (first * channels + channel * kPanel) * 9 + tap * kPanel;
        for (std::int64_t i = 0; i < kPanel; ++i)
          row[i] = first + i < filters ? from[((first + i) * 9 + tap) * channels + channel] : 0;
      }
    }
  }
  return packed;
}

}  // namespace

std::optional<Kernel> make_winograd_kernel(const Group& group, const Context& context) {
  const Node& node = group.head();
  const auto* conv = node.as<op::Conv>();
  if (!conv || conv->groups != 1 || context.graph.type(node.output()).dtype != DType::kFloat32) return std::nullopt;
  const Shape& input = context.graph.shape(node.inputs[0]);
  const Shape& output = context.graph.shape(node.output());
  const Window window = explicit_window(conv->window, input);
  const Tensor* weights = constant_weights(context.graph, node);
  if (!weights || window.size != Ints{3, 3} || window.strides != Ints{1, 1} || window.dilations != Ints{1, 1})
    return std::nullopt;
  // The transformations must be small beside the products, and the tiles mostly full.
  const std::int64_t tiles = output[0] * ceil_div(output[1], 4) * ceil_div(output[2], 4);
  if (input[3] < 12 || 36 * (tiles + kFilterCost) > 8 * output[0] * output[1] * output[2]) return std::nullopt;

  auto packed = context.weights.get(*weights, "winograd " + std::to_string(kPanel), packed_filters);
  std::vector<ValueId> operands = {node.inputs[0], node.inputs[2]};
  const Winograd winograd(input, output, window, packed->packed.elements<float>().data(),
                          Epilogue(group, context.graph, operands), context.threads);
  Kernel kernel =
      threaded("winograd", operands, {winograd.tasks(), input[3] * kPanel * 36, winograd.scratch_bytes(), winograd},
               context.threads);
  kernel.weights = std::move(packed);
  return kernel;
}

}  // namespace kiln::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::cpu {

HWY_EXPORT(make_winograd_kernel);

std::optional<Kernel> winograd_kernel(const Group& group, const Context& context) {
  return HWY_DYNAMIC_DISPATCH(make_winograd_kernel)(group, context);
}

}  // namespace kiln::cpu
#endif
