// Tile chains (kernels/chain.cuh), in the steps that lead from a plan to a kernel:
//
//   chain_problem.cpp   the layers, and their regions     chain_weights.cpp   the weights' layout
//   chain_tactics.cpp   configurations and costs          chain_source.cpp    source and launch
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "cuda/generate/tactics.h"

namespace kiln::cuda {

struct ChainLayer {
  enum class Kind : std::uint8_t { kStem, kDense, kDepthwise, kMaxPool };
  Kind kind{};
  const Stage* stage = nullptr;
  Window window;            // A stem's is widened to an even number of taps, with weights of zero.
  bool is_written = false;  // To memory.
  int run = 2;              // Adjacent channels that a thread holds.
  // In the packed weights: a float32 bias for each channel, and a record for every 16 channels.
  std::int64_t packed_bias = 0;
  std::int64_t packed_weights = 0;
  std::int64_t record_bytes = 0;

  bool mixes_channels() const { return kind == Kind::kStem || kind == Kind::kDense; }
  std::int64_t taps() const { return element_count(window.size); }
};

struct ChainProblem {
  ValueId image = 0;
  std::optional<TensorMapSpec> image_map;
  std::vector<ChainLayer> layers;
  std::vector<Shape> shapes;  // Of the image, and then of each layer's result.
  Ints padded_channels;       // Likewise.
  std::int64_t weight_bytes = 0;
};

struct ChainConfig {
  std::array<std::int64_t, 2> tile{};  // Height and width, in the last layer's result.
  int slices = 1;
  int threads = 0;
  int resident_blocks = 0;  // That the registers must leave room for.
  // Of each layer, the tiles of 16 pixels and the channels that a warp takes at a time.
  std::vector<std::array<int, 2>> items;
  std::int64_t blocks = 0;  // For each slice.
};

struct ChainRegion {
  std::array<std::int64_t, 2> size{};
  std::array<std::int64_t, 2> scale{1, 1};  // Its corner is the tile's times this, less the offset.
  std::array<std::int64_t, 2> offset{};
  bool is_sliced = false;
  bool is_dealt = false;      // Each line holds its even pixels and then its odd ones.
  std::int64_t channels = 0;  // In one block.
  std::int64_t pitch = 0;
  std::int64_t address = 0;
  // Of the layer that makes it.
  std::int64_t bias_address = 0;
  std::int64_t weight_address = 0;
  std::int64_t record_bytes = 0;

  std::int64_t pixels() const { return size[0] * size[1]; }
};

// Where everything lies in a block's shared memory.
struct ChainLayout {
  std::vector<ChainRegion> regions;  // As ChainProblem::shapes.
  std::array<std::int64_t, 2> tiles{};
  bool shares_last_layer = false;
  bool copies_input_whole = false;  // With the tensor copy engine.
  std::int64_t weight_bytes = 0;
  std::int64_t partial_address = 0;
  std::int64_t shared_bytes = 0;
};

std::optional<ChainProblem> chain_problem(const Task& task);
// Needs only the tile and the slices. Nothing if the chain cannot be cut that way.
std::optional<ChainLayout> chain_layout(const ChainProblem& problem, const ChainConfig& config);
WeightSource chain_weights(const Task& task, const ChainProblem& problem);
Kernel generate_chain(const Task& task, const ChainProblem& problem, const ChainConfig& config);

}  // namespace kiln::cuda
