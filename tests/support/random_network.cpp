#include <algorithm>
#include <array>

#include "tests/support/cases.h"

namespace kiln::test {
namespace {

// Each random draw is a statement of its own, since compilers differ in the order in which they evaluate arguments.
class Network {
 public:
  explicit Network(std::uint64_t seed) : s_(seed) {}

  Sample build(int blocks) {
    static constexpr std::array kBlocks = {
        &Network::plain,    &Network::plain,    &Network::grouped, &Network::residual, &Network::inverted_bottleneck,
        &Network::branches, &Network::split,    &Network::pooled,  &Network::enlarged, &Network::gated,
        &Network::skipped,  &Network::prepared,
    };
    Value x = image();
    for (int i = 0; i < blocks; ++i) {
      earlier_.push_back(x);
      x = (this->*kBlocks[random().between(0, kBlocks.size() - 1)])(x);
      if (random().chance(0.1)) s_.output(x);
    }
    s_.output(head(x));
    return s_.finish();
  }

 private:
  Random& random() { return s_.random; }
  std::int64_t width() { return random().pick({3, 6, 8, 13, 16, 16, 24, 32, 32, 40, 48, 64, 64, 72, 96, 128}); }
  std::int64_t stride(Value x) { return std::min(x.dim(1), x.dim(2)) >= 6 && random().chance(0.3) ? 2 : 1; }

  Value image() {
    const Shape shape = {random().pick({1, 1, 2, 3}), random().between(5, 28), random().between(5, 28),
                         random().pick({1, 3, 3, 4, 16, 32})};
    if (random().chance(0.2)) return cast(s_.input(shape, DType::kUInt8), DType::kFloat32) / 64.0 - 2.0;
    if (random().chance(0.2)) return channels_last(s_.input({shape[0], shape[3], shape[1], shape[2]}));
    return s_.input(shape);
  }

  Value head(Value x) {
    if (random().chance(0.6)) return random().chance(0.3) ? channels_first(x) : x;
    const Value scores = s_.dense(reduce(op::Reduce::Kind::kMean, x, {1, 2}, false), width());
    return random().chance(0.5) ? softmax(scores, -1) : scores;
  }

  Value activated(Value x) {
    if (random().chance(0.15)) return x;
    x = x * 1.3;  // About what the activation loses.
    if (random().chance(0.2)) return clamp(x, 0.0, 6.0);
    if (random().chance(0.2)) return apply(Fn::kLeakyRelu, {x, 0.1});
    return apply(random().pick({Fn::kRelu, Fn::kRelu, Fn::kRelu, Fn::kMish, Fn::kSwish, Fn::kHardSwish, Fn::kTanh}),
                 {x});
  }

  Value layer(Value x, const Filter& filter) { return activated(s_.conv(x, filter)); }

  Value plain(Value x) {
    Filter filter = {width(), random().pick<Ints>({{1}, {1}, {3}, {3}, {3}, {5}, {2}, {1, 7}, {3, 1}}), {stride(x)}};
    if (random().chance(0.15)) filter.dilations = {2};
    if (random().chance(0.3) && std::min(x.dim(1), x.dim(2)) > 12) {
      filter.before = {random().between(0, 2), random().between(0, 2)};
      filter.after = {random().between(0, 2), random().between(0, 2)};
    }
    return layer(x, filter);
  }

  Value grouped(Value x) {
    std::int64_t groups = random().pick({2, 3, 4, 8});
    if (x.dim(3) % groups != 0) groups = x.dim(3);
    const std::int64_t each = groups == x.dim(3) ? random().between(1, 2) : random().pick({2, 3, 8, 16});
    return layer(x, {.filters = groups * each, .size = {3}, .strides = {stride(x)}, .groups = groups});
  }

  Value residual(Value x) {
    const std::int64_t step = stride(x);
    const std::int64_t filters = random().chance(0.6) ? x.dim(3) : width();
    Value path = random().chance(0.5) ? layer(x, {width()}) : x;
    path = layer(path, {width(), {3}, {step}});
    path = s_.conv(path, {filters, {random().pick({1, 3})}});
    const Value shortcut = step == 1 && filters == x.dim(3) ? x : s_.conv(x, {filters, {1}, {step}});
    return activated(path * 0.5 + shortcut);
  }

  Value inverted_bottleneck(Value x) {
    Value path = layer(x, {std::min<std::int64_t>(x.dim(3) * random().pick({1, 4, 6}), 192)});
    path = layer(path, {.size = {random().pick({3, 3, 5})}, .strides = {stride(x)}, .groups = kDepthwise});
    path = s_.conv(path, {random().chance(0.6) ? x.dim(3) : width()});
    return path.shape() == x.shape() ? path * 0.5 + x : path;
  }

  Value branches(Value x) {
    std::vector<Value> parts = {layer(x, {width()})};
    parts.push_back(layer(x, {width(), {3}}));
    if (random().chance(0.5))
      parts.push_back(pool(random().pick({op::Pool::Kind::kMax, op::Pool::Kind::kMean}), x, {0, {3}}));
    if (random().chance(0.3)) parts.push_back(x);
    return narrowed(concat(parts, 3));
  }

  Value split(Value x) {
    if (x.dim(3) < 2) return plain(x);
    const std::int64_t cut = random().chance(0.6) ? x.dim(3) / 2 : random().between(1, x.dim(3) - 1);
    const Value changed = layer(slice(x, 3, cut, x.dim(3)), {0, {3}});
    return concat({changed, slice(x, 3, 0, cut)}, 3);
  }

  Value pooled(Value x) {
    using enum op::Pool::Kind;
    const auto kind = random().pick({kMax, kMax, kMean, kMeanCountingPadding});
    return pool(kind, x, {0, {random().pick({2, 3, 5})}, {x.dim(1) > 3 ? 2 : 1}});
  }

  Value enlarged(Value x) {
    if (x.dim(1) * x.dim(2) > 200) return pooled(x);
    if (random().chance(0.5)) return activated(s_.conv_transpose(x, {width(), {random().between(2, 4)}, {2}}));
    const op::Resize linear = {.filter = op::Resize::Filter::kLinear, .grid = op::Resize::Grid::kHalfPixel};
    return resize(x, {2 * x.dim(1), 2 * x.dim(2)}, random().chance(0.3) ? linear : op::Resize{});
  }

  Value gated(Value x) {
    const Value squeezed = layer(reduce(op::Reduce::Kind::kMean, x, {1, 2}, true), {width()});
    return x * (apply(Fn::kSigmoid, {s_.conv(squeezed, {x.dim(3)})}) * 2.0);
  }

  // Joins an earlier block's input, brought to this size.
  Value skipped(Value x) {
    Value other = earlier_[random().between(0, std::ssize(earlier_) - 1)];
    if (other.dim(1) != x.dim(1) || other.dim(2) != x.dim(2)) other = resize(other, {x.dim(1), x.dim(2)});
    if (other.shape() == x.shape() && random().chance(0.5)) return (x + other) * 0.6;
    return narrowed(concat({x, other}, 3));
  }

  // A normalisation, padding or crop in front of a convolution.
  Value prepared(Value x) {
    if (random().chance(0.5)) {
      x = x * s_.weights({x.dim(3)}, 0.7, 1.3);
      x = activated(x + s_.weights({x.dim(3)}, -0.3, 0.3));
    }
    if (x.dim(1) > 3 && random().chance(0.4)) x = slice(x, 1, 1, x.dim(1) - 1);
    const auto mode = random().chance(0.7) ? op::Pad::Mode::kConstant : op::Pad::Mode::kEdge;
    return layer(pad(x, {0, 1, 2, 0}, {0, 1, 0, 0}, 0, mode), {width(), {3}, {stride(x)}, {1}, {0}});
  }

  Value narrowed(Value x) { return x.dim(3) > 128 ? layer(x, {width()}) : x; }

  Sketch s_;
  std::vector<Value> earlier_;
};

}  // namespace

Sample random_network(std::uint64_t seed, int blocks) { return Network(seed).build(blocks); }

Sample random_window(std::uint64_t seed) {
  Sketch s(seed);
  Random& random = s.random;
  enum Kind : std::uint8_t { kConv, kTransposed, kPool };
  const Kind kind = random.pick({kConv, kConv, kTransposed, kPool});
  Filter filter = {.size = {}, .strides = {}, .dilations = {}, .groups = random.pick({1, 1, 1, 2, 5, 16})};
  Shape shape = {random.between(1, 2)};
  for (int axes = random.pick({1, 2, 2, 2, 2, 3}); axes > 0; --axes) {
    const std::int64_t size = filter.size.emplace_back(random.pick({1, 1, 2, 3, 3, 4, 5}));
    const std::int64_t span = (size - 1) * filter.dilations.emplace_back(random.pick({1, 1, 1, 2, 3})) + 1;
    const std::int64_t stride = filter.strides.emplace_back(random.pick({1, 1, 2, 2, 3}));
    // A pool's windows all touch the input.
    const std::int64_t least = kind == kTransposed ? -1 : 0;
    const std::int64_t most = kind == kPool ? span - 1 : span;
    const std::int64_t before = filter.before.emplace_back(random.chance(0.5) ? 0 : random.between(least, most));
    const std::int64_t padding = before + filter.after.emplace_back(random.between(least, most));
    const std::int64_t shortest = kind == kPool   ? span
                                  : kind == kConv ? span - padding
                                                  : (padding - span + stride) / stride + 1;
    shape.push_back(std::max<std::int64_t>(shortest, 1) + random.between(0, 8));
  }
  const auto channels = [&] {
    return filter.groups * (filter.groups > 2 ? random.between(1, 2) : random.pick({1, 3, 8, 16, 20, 33}));
  };
  shape.push_back(channels());
  filter.filters = channels();

  const Value x = s.input(shape);
  if (kind == kPool) {
    using enum op::Pool::Kind;
    const auto statistic = random.pick({kMax, kMean, kMeanCountingPadding});
    s.output(pool(statistic, x, filter, random.chance(0.5)));
    return s.finish();
  }
  Value y = kind == kConv ? s.conv(x, filter) : s.conv_transpose(x, filter);
  if (random.chance(0.5)) y = y + s.input(y.shape());
  if (random.chance(0.5)) y = apply(Fn::kRelu, {y}) - s.weights({filter.filters}, -1, 1);
  s.output(y);
  return s.finish();
}

}  // namespace kiln::test
