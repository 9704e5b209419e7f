#include <fmt/format.h>

#include <cstring>

#include "cuda/generate/chain.h"
#include "cuda/generate/epilogue.h"
#include "support/hash.h"

namespace kiln::cuda {
namespace {

using Kind = ChainLayer::Kind;

// Where in its record, in float16 elements, the weight of one of the record's 16 rows lies.
std::int64_t place_in_record(const ChainLayer& layer, std::int64_t row, std::int64_t tap, std::int64_t channel) {
  // A step holds, for each of 8 channels, two taps of that channel and two of the one 8 further on.
  if (layer.kind == Kind::kDepthwise) return tap / 2 * 32 + row % 8 * 4 + row / 8 * 2 + tap % 2;
  // A step holds, for each lane of a warp, its 4 weights of mma's second operand for rows 0-7, and then for rows 8-15.
  const std::int64_t depth =
      layer.kind == Kind::kStem ? tap * 4 + channel : (channel / 16 * layer.taps() + tap) * 16 + channel % 16;
  const std::int64_t lane = row % 8 * 4 + depth % 8 / 2;
  return depth / 16 * 256 + lane * 8 + row / 8 * 4 + depth % 16 / 8 * 2 + depth % 2;
}

void pack(const ChainLayer& layer, const Tensor& filter, const Tensor& bias, std::span<std::byte> into) {
  const Tensor wide_bias = converted(bias, DType::kFloat32);
  std::memcpy(&into[layer.packed_bias], wide_bias.data(), wide_bias.bytes().size());
  const Tensor weights = converted(filter, DType::kFloat16);
  const auto* from = static_cast<const std::uint16_t*>(weights.data());
  const std::int64_t width = weights.shape()[2];
  for (std::int64_t column = 0; column < weights.shape()[0]; ++column) {
    const std::int64_t row = row_of_column(column, layer.run);
    auto* const record = reinterpret_cast<std::uint16_t*>(&into[layer.packed_weights + row / 16 * layer.record_bytes]);
    for (std::int64_t tap = 0; tap < weights.shape()[1] * width; ++tap) {
      const std::int64_t widened = tap / width * layer.window.size[1] + tap % width;
      for (std::int64_t channel = 0; channel < weights.shape().back(); ++channel) {
        record[place_in_record(layer, row % 16, widened, channel)] = *from++;
      }
    }
  }
}

}  // namespace

WeightSource chain_weights(const Task& task, const ChainProblem& problem) {
  const Graph& graph = *task.plan.graph;
  std::vector<std::tuple<ChainLayer, Tensor, Tensor>> filters;
  std::string key = "chain";
  for (const ChainLayer& layer : problem.layers) {
    if (layer.kind == Kind::kMaxPool) continue;
    const Node& node = graph.node(*layer.stage->main);
    const Tensor& weights = *graph.constant(node.inputs[1]);
    const Tensor& bias = *graph.constant(node.inputs[2]);
    filters.emplace_back(layer, weights, bias);
    key += fmt::format(" {} {} {} {} {}", static_cast<int>(layer.kind), layer.run, to_string(weights.type()),
                       task.context.constants->of(weights).digest, task.context.constants->of(bias).digest);
  }
  return {digest(key), static_cast<std::size_t>(problem.weight_bytes), [filters](std::span<std::byte> into) {
            for (const auto& [layer, weights, bias] : filters) pack(layer, weights, bias, into);
          }};
}

}  // namespace kiln::cuda
