// Convolutions as implicit GEMMs, in the steps that lead from a plan to a kernel:
//
//   gemm_problem.cpp   what is multiplied          gemm_weights.cpp   the weights' layout
//   gemm_tactics.cpp   configurations and costs    gemm_source.cpp    source and launch
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "cuda/generate/tactics.h"

namespace kiln::cuda {

// One spatial axis of a plain convolution. A transposed one is restated as a plain one with `phases` outputs at each
// position, which are interleaved and then cropped.
struct GemmAxis {
  std::int64_t input = 1;
  std::int64_t positions = 1;
  std::int64_t output = 1;
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t before = 0;
  std::int64_t phases = 1;
  std::int64_t crop = 0;

  std::int64_t halo() const { return (taps - 1) * dilation; }
  // With padding between them, shared by both, one line follows another at this distance. For a stride of 1.
  std::int64_t period() const { return std::max({input + before, positions + halo() - before, positions}); }
};

// Packed weights are a float32 bias for each row, then [step][row][row_bytes], each row already swizzled. A step is a
// tap of a chunk of channels, taps running fastest. A tile of any size is then one contiguous copy, so the layout
// depends on the filter alone.
struct WeightLayout {
  std::int64_t row_bytes = 0;
  std::int64_t steps = 0;
  bool folds_taps = false;  // Each 16 bytes of a row is one tap, with all its channels.
  int run = 0;              // Adjacent channels that a thread holds; rows are permuted in blocks of four runs.
  std::int64_t group_rows = 0;
  std::int64_t bias_bytes = 0;
};

struct GemmProblem {
  std::vector<const Stage*> heads;  // Sibling convolutions, whose output channels are laid side by side.
  // What follows in the epilogue, if anything: a 2x2 maximum, or a 1x1 convolution to a few channels.
  const Stage* pool = nullptr;
  const Stage* projection = nullptr;
  ValueId image = 0;
  Arithmetic arithmetic{};
  std::int64_t batch = 1;
  GemmAxis y;
  GemmAxis x;
  std::int64_t groups = 1;
  std::int64_t channels = 0;  // Of the input, in one group.
  std::int64_t columns = 0;   // In one group: output channels times phases.
  WeightLayout layout;

  DType element() const { return arithmetic == Arithmetic::kFloat16 ? DType::kFloat16 : DType::kFloat32; }
  std::int64_t element_bytes() const { return static_cast<std::int64_t>(size_of(element())); }
  std::int64_t taps() const { return y.taps * x.taps; }
  std::int64_t phases() const { return y.phases * x.phases; }
  std::int64_t depth_bytes() const;  // Of a row, leaving out padding that no step needs.
};

struct GemmConfig {
  enum class Loader : std::uint8_t { kGathered, kIm2col, kPatch, kStrip };
  enum class Math : std::uint8_t { kWgmma, kMma, kFma };
  Loader loader{};
  Math math{};
  int warpgroups = 1;
  int slabs = 1;  // For each warpgroup.
  int columns = 0;
  int patch_slabs_x = 0;
  int stage_steps = 1;
  int resident_blocks = 1;  // That the registers must leave room for.
  // Chosen at launch, bar whether there is a split.
  int split = 1;
  int image_stages = 0;
  int weight_stages = 0;
  std::int64_t row_blocks = 0;

  int rows() const { return warpgroups * slabs * 64; }
  int threads() const { return 128 * warpgroups + (loader == Loader::kGathered ? 0 : 64); }
  bool reuses_image() const { return loader == Loader::kPatch || loader == Loader::kStrip; }
  int patch_width() const { return 8 * patch_slabs_x; }
  int patch_height() const { return rows() / patch_width(); }
};

// The sizes that follow from a configuration, as the kernels compute them.
struct GemmGeometry {
  GemmGeometry(const GemmProblem& problem, const GemmConfig& config);

  std::int64_t row_tiles;
  std::int64_t column_tiles;
  std::int64_t unit_stages;  // Stages of weights for each stage of the image.
  std::int64_t units;
  std::int64_t image_pixels;  // In a stage.
  std::int64_t image_stage_bytes;
  std::int64_t weight_stage_bytes;
  std::int64_t fixed_bytes;  // Barriers, and room for partial sums.

  std::int64_t shared_bytes(const GemmConfig& config) const {
    return fixed_bytes + config.image_stages * image_stage_bytes + config.weight_stages * weight_stage_bytes;
  }
};

std::optional<GemmProblem> gemm_problem(const Task& task);
WeightLayout weight_layout(const GemmProblem& problem);
WeightSource gemm_weights(const Task& task, const GemmProblem& problem);
// Nothing if the tensor copy engine cannot read the input that way.
std::optional<TensorMapSpec> gemm_tensor_map(const Task& task, const GemmProblem& problem, const GemmConfig& config);
Kernel generate_gemm(const Task& task, const GemmProblem& problem, const GemmConfig& config);

}  // namespace kiln::cuda
