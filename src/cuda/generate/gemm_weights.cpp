#include <fmt/format.h>

#include <cstring>

#include "cuda/generate/epilogue.h"
#include "cuda/generate/gemm.h"
#include "plan/fusion.h"
#include "support/hash.h"

namespace kiln::cuda {
namespace {

constexpr std::int64_t kPieceBytes = 16;
constexpr std::int64_t kMaxTileColumns = 256;

struct Filter {
  Tensor weights;
  Tensor bias;
  std::optional<Window> transposed;
};

// Tensor cores would truncate the 13 bits that TF32 lacks.
void round_to_tf32(std::span<std::byte> bytes) {
  for (std::uint32_t& bits : std::span(reinterpret_cast<std::uint32_t*>(bytes.data()), bytes.size() / 4)) {
    if ((bits & 0x7FFFFFFF) < 0x7F7FF000) bits = (bits + 0x1000) & ~0x1FFFU;
  }
}

// The filter's own tap that `tap` of the GEMM stands for, or -1 for none.
std::int64_t filter_tap(const Filter& filter, const GemmAxis& gemm, int axis, std::int64_t tap, std::int64_t phase) {
  if (!filter.transposed) return tap;
  const std::int64_t reach = phase + (gemm.taps - 1 - tap) * gemm.phases;
  const std::int64_t dilation = filter.transposed->dilations[axis];
  return reach % dilation == 0 && reach < filter.transposed->span(axis) ? reach / dilation : -1;
}

void pack(const GemmProblem& problem, const std::vector<Filter>& filters, std::span<std::byte> into) {
  const WeightLayout& layout = problem.layout;
  const std::int64_t rows = problem.groups * layout.group_rows;
  const std::int64_t row_pieces = layout.row_bytes / kPieceBytes;
  const std::int64_t tap_bytes = problem.channels * problem.element_bytes();
  const std::span<std::byte> matrix = into.subspan(layout.bias_bytes);

  const auto place_tap = [&](const std::byte* from, std::int64_t row, std::int64_t tap) {
    for (std::int64_t piece = 0; piece * kPieceBytes < tap_bytes; ++piece) {
      const std::int64_t slot = layout.folds_taps ? tap : piece;
      const std::int64_t step = layout.folds_taps ? slot / row_pieces : slot / row_pieces * problem.taps() + tap;
      const std::int64_t swizzle = row * layout.row_bytes / 128 % row_pieces;
      std::memcpy(&matrix[(step * rows + row) * layout.row_bytes + (slot % row_pieces ^ swizzle) * kPieceBytes],
                  from + piece * kPieceBytes, std::min(kPieceBytes, tap_bytes - piece * kPieceBytes));
    }
  };

  std::int64_t first_column = 0;
  for (const Filter& filter : filters) {
    const Tensor weights = converted(filter.weights, problem.element());
    const Tensor bias = converted(filter.bias, DType::kFloat32);
    const Shape& shape = weights.shape();
    const std::int64_t outputs = shape[0] / problem.groups;
    for (std::int64_t i = 0; i < shape[0] * problem.phases(); ++i) {
      const std::int64_t channel = i / problem.phases();
      const std::int64_t phase = i % problem.phases();
      const std::int64_t group_start = channel / outputs * layout.group_rows;
      const std::int64_t column = first_column + phase * outputs + channel % outputs;
      std::memcpy(&into[(group_start + column) * sizeof(float)], &bias.elements<float>()[channel], sizeof(float));
      for (std::int64_t tap = 0; tap < problem.taps(); ++tap) {
        const std::int64_t y = filter_tap(filter, problem.y, 0, tap / problem.x.taps, phase / problem.x.phases);
        const std::int64_t x = filter_tap(filter, problem.x, 1, tap % problem.x.taps, phase % problem.x.phases);
        if (y < 0 || x < 0) continue;
        place_tap(&weights.bytes()[((channel * shape[1] + y) * shape[2] + x) * tap_bytes],
                  group_start + row_of_column(column, layout.run), tap);
      }
    }
    first_column += outputs;
  }
  if (problem.arithmetic == Arithmetic::kTf32) round_to_tf32(matrix);
}

}  // namespace

WeightLayout weight_layout(const GemmProblem& problem) {
  WeightLayout layout;
  const std::int64_t tap_bytes = problem.channels * problem.element_bytes();
  layout.folds_taps = problem.channels <= kStemChannels && problem.taps() > 1;
  if (layout.folds_taps) {
    layout.row_bytes = problem.taps() > 12 ? 128 : 64;
    layout.steps = ceil_div(problem.taps() * kPieceBytes, layout.row_bytes);
  } else {
    // The widest rows that waste no more than a quarter.
    layout.row_bytes = tap_bytes <= 32 ? 32 : 4 * tap_bytes >= 3 * round_up(tap_bytes, 128) ? 128 : 64;
    layout.steps = ceil_div(tap_bytes, layout.row_bytes) * problem.taps();
  }
  // A run is at most one 16-byte store, and four of them should not overhang the columns by much.
  const bool is_short = problem.element() == DType::kFloat32 || problem.columns % 32 == 16;
  layout.run = problem.columns / problem.phases() % 4 != 0 || problem.columns <= 8 ? 2 : is_short ? 4 : 8;
  layout.group_rows = round_up(problem.columns, std::int64_t{4} * layout.run);
  layout.bias_bytes = round_up((problem.groups * layout.group_rows + kMaxTileColumns) * sizeof(float), 128);
  return layout;
}

WeightSource gemm_weights(const Task& task, const GemmProblem& problem) {
  const Graph& graph = *task.plan.graph;
  std::vector<Filter> filters;
  std::string key = fmt::format("gemm {} {}", static_cast<int>(problem.arithmetic), problem.groups);
  for (const Stage* head : problem.heads) {
    const Node& node = graph.node(*head->main);
    Filter& filter = filters.emplace_back(*graph.constant(node.inputs[1]), *graph.constant(node.inputs[2]));
    key += to_string(filter.weights.type()) + task.context.constants->of(filter.weights).digest +
           task.context.constants->of(filter.bias).digest;
    if (const auto* transposed = node.as<op::ConvTranspose>()) {
      filter.transposed = transposed->window;
      key += to_string(transposed->window.strides) + to_string(transposed->window.dilations);
    }
  }
  const WeightLayout& layout = problem.layout;
  const std::int64_t bytes = layout.bias_bytes + layout.steps * problem.groups * layout.group_rows * layout.row_bytes;
  return {digest(key), static_cast<std::size_t>(bytes),
          [problem, filters](std::span<std::byte> into) { pack(problem, filters, into); }};
}

}  // namespace kiln::cuda
