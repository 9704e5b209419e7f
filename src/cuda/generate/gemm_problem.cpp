#include <algorithm>

#include "cuda/generate/gemm.h"
#include "graph/scalar.h"
#include "plan/fusion.h"

namespace kiln::cuda {
namespace {

// Beyond these, padding costs more than tensor cores gain, or the grid cannot hold the groups.
constexpr std::int64_t kMinGroupChannels = 4;
constexpr std::int64_t kMaxGroups = 1024;
// Each costs a multiply-add for every result of the GEMM.
constexpr std::int64_t kMaxProjectedChannels = 4;

GemmAxis plain_axis(const Window& window, int axis, std::int64_t input, std::int64_t output) {
  return {input, output, output, window.size[axis], window.strides[axis], window.dilations[axis], window.before[axis]};
}

// Before padding is cut off, output cell i * stride + phase sums the inputs i - j for which phase + j * stride is a
// filter tap. So each phase is a plain convolution, and none multiplies the zeros that a stride would insert.
GemmAxis transposed_axis(const Window& window, int axis, std::int64_t input, std::int64_t output) {
  const std::int64_t stride = window.strides[axis];
  const std::int64_t first = scalar::floor_div(window.before[axis], stride);
  const std::int64_t last = scalar::floor_div(window.before[axis] + output - 1, stride);
  const std::int64_t taps = (window.span(axis) - 1) / stride + 1;
  return {.input = input,
          .positions = last - first + 1,
          .output = output,
          .taps = taps,
          .before = taps - 1 - first,
          .phases = stride,
          .crop = window.before[axis] - first * stride};
}

bool is_halving_maximum(const Node& node) {
  const auto* pool = node.as<op::Pool>();
  const auto is = [](const Ints& values, std::int64_t both) { return values == Ints{both, both}; };
  return pool != nullptr && pool->kind == op::Pool::Kind::kMax && !pool->ceil_mode && is(pool->window.size, 2) &&
         is(pool->window.strides, 2) && is(pool->window.dilations, 1) && is(pool->window.before, 0) &&
         is(pool->window.after, 0);
}

bool is_narrow_projection(const Graph& graph, const Node& node) {
  const auto* conv = node.as<op::Conv>();
  if (conv == nullptr || conv->groups != 1 || graph.shape(node.output()).back() > kMaxProjectedChannels) return false;
  const Window& window = conv->window;
  return window.size == Ints{1, 1} && window.strides == Ints{1, 1} && window.before == Ints{0, 0} &&
         window.after == Ints{0, 0};
}

}  // namespace

std::optional<GemmProblem> gemm_problem(const Task& task) {
  const Graph& graph = *task.plan.graph;
  const std::vector<Stage>& stages = task.step.stages;
  if (!stages.front().main || !is_convolution(graph.node(*stages.front().main))) return {};
  const Node& node = graph.node(*stages.front().main);
  const Shape& input = graph.shape(node.inputs[0]);
  const Shape& output = graph.shape(node.output());
  GemmProblem problem{.image = node.inputs[0], .arithmetic = task.context.arithmetic(graph, node), .batch = input[0]};
  if (input.size() != 4 || element_count(input) == 0 || problem.arithmetic == Arithmetic::kOther) return {};

  const auto* conv = node.as<op::Conv>();
  const Window& window = conv != nullptr ? conv->window : node.as<op::ConvTranspose>()->window;
  const auto axis_of = conv != nullptr ? plain_axis : transposed_axis;
  problem.y = axis_of(window, 0, input[1], output[1]);
  problem.x = axis_of(window, 1, input[2], output[2]);
  problem.channels = graph.shape(node.inputs[1]).back();
  problem.groups = input.back() / problem.channels;
  if (problem.groups > 1 && (problem.channels < kMinGroupChannels || problem.groups > kMaxGroups)) return {};

  if (task.step.form == Step::Form::kChain) {
    if (stages.size() != 2 || graph.type(stages[0].results[0]).dtype != graph.type(node.output()).dtype) return {};
    const Node& next = graph.node(*stages[1].main);
    if (conv != nullptr && is_halving_maximum(next)) {
      problem.pool = &stages[1];
    } else if (problem.groups == 1 && is_narrow_projection(graph, next)) {
      problem.projection = &stages[1];
    } else {
      return {};
    }
  }
  for (const Stage& stage : stages) {
    if (&stage == problem.pool || &stage == problem.projection) continue;
    const Node& head = graph.node(*stage.main);
    if (graph.constant(head.inputs[2]) == nullptr || task.context.arithmetic(graph, head) != problem.arithmetic)
      return {};
    problem.heads.push_back(&stage);
    problem.columns += graph.shape(head.output()).back() / problem.groups * problem.phases();
  }
  problem.layout = weight_layout(problem);
  // A pixel's channels must fill whole runs and, for a projection, fall evenly on the four lanes that share a row.
  const std::int64_t channels = problem.columns / problem.phases();
  const std::int64_t block = std::int64_t{4} * problem.layout.run;
  if (task.step.form == Step::Form::kChain && channels % problem.layout.run != 0) return {};
  if (problem.projection != nullptr && channels % block != 0 && block % channels != 0) return {};
  return problem;
}

bool can_join_siblings(const Task& task) {
  const std::optional<GemmProblem> problem = gemm_problem(task);
  return problem && problem->columns % 8 == 0;
}

std::int64_t GemmProblem::depth_bytes() const {
  return layout.folds_taps ? layout.row_bytes : std::min(layout.row_bytes, round_up(channels * element_bytes(), 32));
}

GemmGeometry::GemmGeometry(const GemmProblem& problem, const GemmConfig& config) {
  const std::int64_t row_bytes = problem.layout.row_bytes;
  if (config.loader == GemmConfig::Loader::kStrip) {
    const std::int64_t lines = (problem.batch - 1) * problem.y.period() + problem.y.positions;
    row_tiles = ceil_div((lines - 1) * problem.x.period() + problem.x.positions, config.rows());
    image_pixels = config.rows() + problem.y.halo() * problem.x.period() + problem.x.halo();
  } else if (config.loader == GemmConfig::Loader::kPatch) {
    row_tiles = problem.batch * ceil_div(problem.y.positions, config.patch_height()) *
                ceil_div(problem.x.positions, config.patch_width());
    image_pixels = (config.patch_height() + problem.y.halo()) * (config.patch_width() + problem.x.halo());
  } else {
    row_tiles = ceil_div(problem.batch * problem.y.positions * problem.x.positions, config.rows());
    image_pixels = std::int64_t{config.stage_steps} * config.rows();
  }
  column_tiles = problem.groups * ceil_div(problem.columns, config.columns);
  unit_stages = config.reuses_image() ? problem.taps() / config.stage_steps : 1;
  units = problem.layout.steps / (unit_stages * config.stage_steps);
  image_stage_bytes = round_up(image_pixels * row_bytes, 1024);
  weight_stage_bytes = config.stage_steps * row_bytes * config.columns;
  fixed_bytes = config.loader == GemmConfig::Loader::kGathered ? 0 : 1024;
  if (config.split > 1) fixed_bytes += std::int64_t{4} * config.rows() * config.columns;
}

std::optional<TensorMapSpec> gemm_tensor_map(const Task& task, const GemmProblem& problem, const GemmConfig& config) {
  std::optional<TensorMapSpec> whole = image_tensor_map(task.plan, problem.image, problem.element());
  const auto chunk = static_cast<std::uint32_t>(problem.layout.row_bytes / problem.element_bytes());
  // The padding of a group's last chunk must read as zeros, not as the next group.
  if (!whole || problem.layout.folds_taps || (problem.groups > 1 && problem.channels % chunk != 0)) return {};
  TensorMapSpec& map = *whole;
  if (problem.arithmetic == Arithmetic::kTf32) map.element = TensorMapSpec::Element::kTf32;

  if (config.reuses_image() && (problem.x.stride != 1 || problem.y.stride != 1)) return {};
  if (config.loader == GemmConfig::Loader::kPatch) {
    map.box = {chunk, static_cast<std::uint32_t>(config.patch_width() + problem.x.halo()),
               static_cast<std::uint32_t>(config.patch_height() + problem.y.halo()), 1};
    if (std::ranges::max(map.box) > 256) return {};
    return map;
  }
  map.im2col = true;
  const bool is_strip = config.loader == GemmConfig::Loader::kStrip;
  const std::int64_t pixels = is_strip ? GemmGeometry(problem, config).image_pixels : config.rows();
  if (is_strip && (pixels > 1024 || problem.x.before < 0 || problem.y.before < 0)) return {};
  map.box = {chunk, static_cast<std::uint32_t>(pixels)};
  for (const int i : {0, 1}) {
    const GemmAxis& axis = i == 0 ? problem.x : problem.y;
    const std::int64_t upper = (is_strip ? axis.period() : axis.positions * axis.stride) - axis.before - axis.input;
    if (std::max({std::abs(axis.before), std::abs(upper), axis.halo()}) > 127 || axis.stride > 8) return {};
    map.lower_corner[i] = static_cast<int>(-axis.before);
    map.upper_corner[i] = static_cast<int>(upper - (axis.stride - 1));
    map.steps[i + 1] = axis.stride;
  }
  return map;
}

}  // namespace kiln::cuda
