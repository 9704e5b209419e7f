#include <algorithm>
#include <utility>

#include "cuda/generate/chain.h"
#include "cuda/generate/formulas.h"
#include "plan/fusion.h"

namespace kiln::cuda {
namespace {

using Kind = ChainLayer::Kind;

constexpr std::int64_t kMaxTaps = 64;  // Taps are unrolled.
constexpr std::int64_t kStepBytes = 512;
constexpr std::int64_t kDepthwiseStepBytes = 64;
constexpr std::int64_t kLeastTensorCopyBytes = 6144;  // The threads fetch less than this sooner.
constexpr std::int64_t kMaxExtent = 1 << 24;

std::optional<ChainLayer> layer_of(const Task& task, const Stage& stage, bool is_first) {
  const Graph& graph = *task.plan.graph;
  const Node& node = graph.node(*stage.main);
  const Shape& input = graph.shape(node.inputs[0]);
  if (input.size() != 4 || element_count(input) == 0 || std::ranges::max(input) > kMaxExtent) return {};
  ChainLayer layer{.stage = &stage,
                   .is_written = std::ranges::count(task.step.writes, stage.results[0], &Write::value) > 0};
  if (const auto* pool = node.as<op::Pool>(); pool != nullptr && pool->kind == op::Pool::Kind::kMax) {
    layer.kind = Kind::kMaxPool;
    layer.window = pool->window;
    return layer;
  }
  const auto* conv = node.as<op::Conv>();
  if (conv == nullptr || task.context.arithmetic(graph, node) != Arithmetic::kFloat16 ||
      graph.constant(node.inputs[2]) == nullptr)
    return {};
  if (conv->groups > 1 && !is_depthwise(graph, node)) return {};
  layer.kind = conv->groups > 1                            ? Kind::kDepthwise
               : is_first && input.back() <= kStemChannels ? Kind::kStem
                                                           : Kind::kDense;
  layer.window = conv->window;
  if (layer.kind == Kind::kStem) {
    if (layer.window.dilations[1] != 1) return {};
    layer.window.size[1] = round_up(layer.window.size[1], 2);
  }
  return layer;
}

// Rounding to float16 between layers must be what the plan would have done anyway.
bool is_stored_as_half(const StepPlan& plan, ValueId value) {
  return plan.views[value] && plan.stored_type(plan.view(value)) == DType::kFloat16;
}

// Short runs suit shared memory's banks, and long ones suit stores to memory.
int run_of(const ChainLayer& layer, std::int64_t channels, bool is_last) {
  if (layer.kind == Kind::kMaxPool) return 8;
  if (!layer.is_written || channels % 4 != 0) return 2;
  return is_last && layer.mixes_channels() && round_up(channels, 16) % 32 == 0 ? 8 : 4;
}

std::int64_t record_bytes(const ChainLayer& layer, std::int64_t input_channels) {
  switch (layer.kind) {
    case Kind::kStem:
      return ceil_div(layer.taps(), 4) * kStepBytes;
    case Kind::kDense:
      return layer.taps() * input_channels / 16 * kStepBytes;
    case Kind::kDepthwise:
      return ceil_div(layer.taps(), 2) * kDepthwiseStepBytes;
    case Kind::kMaxPool:
      break;
  }
  return 0;
}

// Slices run from the first layer's result, or from the image if that layer keeps channels apart, to the last layer.
bool mark_slices(const ChainProblem& problem, int slices, ChainLayout& layout) {
  const std::vector<ChainLayer>& layers = problem.layers;
  layout.shares_last_layer = layers.size() > 1 && layers.back().mixes_channels();
  const std::size_t end = layout.regions.size() - (layout.shares_last_layer ? 1 : 0);
  for (std::size_t i = layers.front().mixes_channels() ? 1 : 0; i < end; ++i) {
    const bool is_whole = problem.shapes[i].back() % (std::int64_t{16} * slices) == 0;
    if (!is_whole || (i > 1 && layers[i - 1].mixes_channels())) return false;
    if (i > 0 && layers[i - 1].mixes_channels() &&
        problem.shapes[i].back() / slices % (std::int64_t{4} * layers[i - 1].run) != 0)
      return false;
    layout.regions[i].is_sliced = true;
  }
  return true;
}

// Each region is what the next one's windows cover. One that is also written must cover its image, tile by tile.
bool size_regions(const ChainProblem& problem, const ChainConfig& config, ChainLayout& layout) {
  layout.regions.back().size = config.tile;
  for (int axis = 0; axis < 2; ++axis) {
    layout.tiles[axis] = ceil_div(problem.shapes.back()[axis + 1], config.tile[axis]);
    for (std::size_t i = problem.layers.size(); i-- > 0;) {
      const Window& window = problem.layers[i].window;
      const ChainRegion& made = layout.regions[i + 1];
      const std::int64_t core = config.tile[axis] * made.scale[axis];
      const bool covers = made.offset[axis] >= 0 && made.offset[axis] + core <= made.size[axis] &&
                          layout.tiles[axis] * core >= problem.shapes[i + 1][axis + 1];
      if (problem.layers[i].is_written && !covers) return false;
      ChainRegion& read = layout.regions[i];
      read.is_dealt = axis == 1 && i > 0 && window.strides[1] == 2 && problem.layers[i].kind != Kind::kMaxPool &&
                      problem.layers[i - 1].taps() == 1;
      read.size[axis] = (made.size[axis] - 1) * window.strides[axis] + window.span(axis);
      read.scale[axis] = made.scale[axis] * window.strides[axis];
      read.offset[axis] = made.offset[axis] * window.strides[axis] + window.before[axis];
      if (std::max(read.size[axis], std::abs(read.offset[axis])) > 4096) return false;
    }
  }
  return true;
}

}  // namespace

std::optional<ChainProblem> chain_problem(const Task& task) {
  const Graph& graph = *task.plan.graph;
  const std::vector<Stage>& stages = task.step.stages;
  if (task.context.general || task.step.form == Step::Form::kSiblings || !stages.front().main) return {};
  ChainProblem problem{.image = graph.node(*stages.front().main).inputs[0]};
  problem.shapes.push_back(graph.shape(problem.image));
  for (const Stage& stage : stages) {
    const bool is_first = problem.layers.empty();
    const bool is_last = &stage == &stages.back();
    std::optional<ChainLayer> layer = layer_of(task, stage, is_first);
    if (!layer || layer->taps() > kMaxTaps || (!is_last && !is_stored_as_half(task.plan, stage.results[0]))) return {};
    if (is_first)
      problem.padded_channels.push_back(layer->kind == Kind::kStem ? 4 : round_up(problem.shapes[0].back(), 16));
    const std::int64_t channels = problem.shapes.emplace_back(graph.shape(stage.results[0])).back();
    layer->run = run_of(*layer, channels, is_last);
    if (channels % (is_last && layer->kind != Kind::kMaxPool ? 1 : layer->run) != 0) return {};
    layer->record_bytes = record_bytes(*layer, problem.padded_channels.back());
    const std::int64_t padded = problem.padded_channels.emplace_back(round_up(channels, 16));
    if (layer->record_bytes > 0) {
      layer->packed_bias = problem.weight_bytes;
      layer->packed_weights = layer->packed_bias + padded * 4;
      problem.weight_bytes = layer->packed_weights + padded / 16 * layer->record_bytes;
    }
    problem.layers.push_back(std::move(*layer));
  }
  const Kind first = problem.layers.front().kind;
  const bool is_copyable = is_stored_as_half(task.plan, problem.image) && problem.shapes[0].back() % 8 == 0 &&
                           is_vectorisable(task.plan.view(problem.image), DType::kFloat16, 8);
  // One dense layer or one pool has better kernels.
  const bool is_pointless = stages.size() == 1 && (first == Kind::kDense || first == Kind::kMaxPool);
  if (is_pointless || (first != Kind::kStem && !is_copyable)) return {};
  // The tensor copy engine pads with zeros only.
  if (task.context.target.is_hopper() && first != Kind::kStem && first != Kind::kMaxPool) {
    problem.image_map = image_tensor_map(task.plan, problem.image, DType::kFloat16);
  }
  return problem;
}

std::optional<ChainLayout> chain_layout(const ChainProblem& problem, const ChainConfig& config) {
  ChainLayout layout{.regions = std::vector<ChainRegion>(problem.shapes.size())};
  if (!size_regions(problem, config, layout) || (config.slices > 1 && !mark_slices(problem, config.slices, layout)))
    return {};

  std::int64_t end = 16;  // After two barriers.
  const auto take = [&](std::int64_t bytes) { return std::exchange(end, end + round_up(bytes, 16)); };
  // The image's region, then two that the layers write in turn.
  std::array<std::int64_t, 3> room{};
  const auto room_of = [](std::size_t region) { return region == 0 ? 0 : 1 + region % 2; };
  for (std::size_t i = 0; i < layout.regions.size(); ++i) {
    ChainRegion& region = layout.regions[i];
    region.channels = problem.padded_channels[i] / (region.is_sliced ? config.slices : 1);
    region.pitch = region.channels == 4 ? 8 : 2 * region.channels + 16;
    const bool is_last = i + 1 == layout.regions.size();
    if (!is_last) room[room_of(i)] = std::max(room[room_of(i)], round_up(region.pixels(), 16) * region.pitch);
    if (i == 0 || problem.layers[i - 1].record_bytes == 0) continue;
    region.record_bytes =
        problem.layers[i - 1].record_bytes / (is_last && layout.shares_last_layer ? config.slices : 1);
    region.bias_address = take(region.channels * 4);
    region.weight_address = take(region.channels / 16 * region.record_bytes);
  }
  layout.weight_bytes = end;
  end = round_up(end, 128);  // For the tensor copy engine.
  const std::array starts{take(room[0]), take(room[1]), take(room[2])};
  for (std::size_t i = 0; i < layout.regions.size(); ++i) layout.regions[i].address = starts[room_of(i)];
  if (layout.shares_last_layer) {
    // The last layer's items are one tile of 16 pixels, and the sums travel in parcels of 32 runs.
    const ChainRegion& last = layout.regions.back();
    const std::int64_t parcel_floats = std::int64_t{32} * problem.layers.back().run;
    const std::int64_t parcels = round_up(last.pixels(), 16) * last.channels / parcel_floats;
    if (parcels < config.slices) return {};
    layout.partial_address = take(round_up(parcels, config.slices) * parcel_floats * 4);
  }
  layout.shared_bytes = end;
  const ChainRegion& input = layout.regions[0];
  layout.copies_input_whole = problem.image_map && std::max({input.size[0], input.size[1], input.pitch / 2}) <= 256 &&
                              input.pixels() * input.pitch >= kLeastTensorCopyBytes;
  return layout;
}

}  // namespace kiln::cuda
