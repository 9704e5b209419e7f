// Which GEMM configurations fit a problem, and what each is likely to cost.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <set>

#include "cuda/generate/costs.h"
#include "cuda/generate/gemm.h"

namespace kiln::cuda {
namespace {

using Loader = GemmConfig::Loader;
using Math = GemmConfig::Math;

constexpr std::int64_t kMaxRingStages = 31;
constexpr std::int64_t kMaxWeightStageBytes = 24 * 1024;

struct TileShape {
  int warpgroups;
  int slabs;
};
constexpr std::array<TileShape, 4> kTileShapes{{{1, 1}, {2, 1}, {1, 2}, {2, 2}}};
constexpr std::array kTileColumns{8, 16, 32, 48, 64, 96, 128, 192, 256};

class GemmSearch {
 public:
  GemmSearch(const Task& task, GemmProblem problem)
      : task_(task),
        target_(task.context.target),
        shared_problem_(std::make_shared<const GemmProblem>(std::move(problem))),
        problem_(*shared_problem_),
        floor_(memory_microseconds(describe(task.plan, task.step).bytes)),
        epilogue_(epilogue_instructions(*task.plan.graph, *problem_.heads.front())) {}

  std::vector<Tactic> run() {
    for (const Math math : maths()) {
      for (const auto [warpgroups, slabs] : kTileShapes) {
        for (const int columns : kTileColumns) {
          const GemmConfig config{.math = math, .warpgroups = warpgroups, .slabs = slabs, .columns = columns};
          if (suits(config)) try_loaders(config);
        }
      }
    }
    return std::move(tactics_);
  }

 private:
  std::vector<Math> maths() const {
    if (problem_.arithmetic == Arithmetic::kFloat32) return {Math::kFma};
    if (target_.is_hopper()) return {Math::kWgmma, Math::kMma};
    return {Math::kMma};
  }

  bool suits(const GemmConfig& config) const {
    const int block = 4 * problem_.layout.run;
    const std::int64_t padded = round_up(problem_.columns, config.columns);
    const bool is_wasteful = config.columns > block && 3 * padded > 4 * problem_.layout.group_rows;
    const int sums = config.slabs * config.columns / 2;
    const bool splits_pixels =
        problem_.projection != nullptr && config.columns % (problem_.columns / problem_.phases()) != 0;
    return config.columns % block == 0 && !splits_pixels && !is_wasteful &&
           sums <= (config.math == Math::kWgmma ? 128 : 64) && problem_.groups * padded / config.columns < 65536;
  }

  void try_loaders(GemmConfig config) {
    const int sums = config.slabs * config.columns / 2;
    if (problem_.pool == nullptr && sums <= 64) {
      config.image_stages = config.weight_stages = 2;
      const GemmGeometry geometry(problem_, config);
      config.row_blocks = geometry.row_tiles;
      if (geometry.shared_bytes(config) <= target_.shared_bytes_per_block) offer(config, geometry);
    }
    if (!target_.is_hopper()) return;
    config.resident_blocks = config.warpgroups == 1 ? (sums <= 32 ? 3 : 2) : (sums <= 64 ? 2 : 1);
    if (problem_.pool == nullptr) {
      config.loader = Loader::kIm2col;
      try_splits(config);
    }
    // FMA is far from being limited by loads, and its code is too long to repeat for each tap.
    if (config.math != Math::kFma && (problem_.taps() > 1 || problem_.pool != nullptr)) {
      config.loader = Loader::kStrip;
      if (problem_.pool == nullptr && !task_.context.general) try_splits(config);
      config.loader = Loader::kPatch;
      config.patch_slabs_x = config.rows() == 256 ? 2 : 1;
      try_splits(config);
      if (config.rows() != 128) return;
      // The other way round, only where it covers the image with fewer tiles.
      const std::int64_t upright = GemmGeometry(problem_, config).row_tiles;
      config.patch_slabs_x = 2;
      if (task_.context.general || GemmGeometry(problem_, config).row_tiles < upright) try_splits(config);
    }
  }

  // A stage should hold enough math to pay for its barriers.
  int stage_steps(const GemmConfig& config) const {
    const std::int64_t row_bytes = problem_.layout.row_bytes;
    const bool reuses = config.reuses_image();
    const std::int64_t steps = reuses ? problem_.taps() : problem_.layout.steps;
    std::int64_t count = reuses            ? kMaxWeightStageBytes / (config.columns * row_bytes)
                         : row_bytes < 128 ? 192 / row_bytes
                                           : 1;
    count = std::clamp<std::int64_t>(count, 1, steps);
    while (steps % count != 0) --count;
    return static_cast<int>(count);
  }

  void try_splits(GemmConfig config) {
    if (!gemm_tensor_map(task_, problem_, config)) return;
    config.stage_steps = stage_steps(config);
    for (config.split = 1; config.split <= (task_.step.form == Step::Form::kChain ? 1 : 8); config.split *= 2) {
      const GemmGeometry geometry(problem_, config);
      const bool is_too_fine = geometry.row_tiles * geometry.column_tiles * config.split > 2 * target_.multiprocessors;
      if (config.split > 1 && (task_.context.general || is_too_fine || config.split > geometry.units)) return;
      try_rings(config, geometry);
    }
  }

  // Less shared memory lets blocks share a multiprocessor, with each other or with the next step's.
  void try_rings(GemmConfig config, const GemmGeometry& geometry) {
    std::set<std::array<std::int64_t, 3>> seen;
    std::optional<GemmConfig> cheapest;  // General kernels are never timed, and a new shape must be planned quickly.
    for (int sharing = 1; sharing <= 3; ++sharing) {
      const std::int64_t budget =
          target_.shared_bytes_per_multiprocessor / sharing - kReservedSharedBytes - geometry.fixed_bytes;
      for (int own = std::max(sharing - 1, 1); own <= std::min(sharing, config.resident_blocks); ++own) {
        const std::int64_t slots = std::max<std::int64_t>(own * target_.multiprocessors / geometry.column_tiles, 1);
        const std::int64_t tiles = config.split > 1 ? 1 : ceil_div(geometry.row_tiles, slots);
        config.row_blocks = ceil_div(geometry.row_tiles, tiles);
        if (size_rings(config, geometry, budget, tiles) &&
            seen.insert({config.image_stages, config.weight_stages, config.row_blocks}).second) {
          if (!task_.context.general) {
            offer(config, geometry);
          } else if (!cheapest || cost_of(config, geometry) < cost_of(*cheapest, geometry)) {
            cheapest = config;
          }
        }
      }
    }
    if (cheapest) offer(*cheapest, geometry);
  }

  static bool size_rings(GemmConfig& config, const GemmGeometry& geometry, std::int64_t budget, std::int64_t tiles) {
    const std::int64_t units = ceil_div(geometry.units, config.split);
    const std::int64_t all_weights = units * geometry.unit_stages;
    const std::int64_t all_images = std::min(units * tiles, kMaxRingStages);
    const bool reuses = config.reuses_image();
    const std::int64_t least_images = std::min<std::int64_t>(all_images, reuses ? 2 : 3);
    const std::int64_t room = (budget - least_images * geometry.image_stage_bytes) / geometry.weight_stage_bytes;
    std::int64_t weights = std::min({room, all_weights, kMaxRingStages});
    if (weights < all_weights && !reuses) {
      weights = std::min(weights, budget / (geometry.image_stage_bytes + geometry.weight_stage_bytes));
    }
    if (weights < std::min<std::int64_t>(all_weights, 3)) return false;
    config.weight_stages = static_cast<int>(weights);
    config.image_stages = static_cast<int>(
        std::min(all_images, (budget - weights * geometry.weight_stage_bytes) / geometry.image_stage_bytes));
    return true;
  }

  // Counts the clocks of the busiest multiprocessor.
  double cost_of(const GemmConfig& config, const GemmGeometry& geometry) const {
    const double blocks = static_cast<double>(config.row_blocks * geometry.column_tiles * config.split);
    const double crowd = std::ceil(blocks / target_.multiprocessors);
    const auto own_tiles = static_cast<double>(ceil_div(geometry.row_tiles, config.row_blocks));
    const auto units = static_cast<double>(ceil_div(geometry.units, config.split));
    const double stages = units * static_cast<double>(geometry.unit_stages);
    const double area = config.rows() * config.columns;
    const auto row_bytes = static_cast<double>(problem_.layout.row_bytes);

    const double slices =
        stages * config.stage_steps * static_cast<double>(problem_.depth_bytes()) / 32 * config.rows() / 64;
    const double slice_clocks = config.math == Math::kWgmma ? std::max(config.columns / 2.0, 16 + config.columns / 4.0)
                                : config.math == Math::kMma ? 20 + config.columns * (config.slabs == 1 ? 1.1 : 0.9)
                                                            : 40 + config.columns * (config.slabs == 1 ? 9.0 : 6.0);
    const double math = slices * slice_clocks + 30 * stages;

    const double bytes_per_clock = std::min(56.0, 4200 / std::min<double>(blocks, target_.multiprocessors));
    const bool keeps_weights = config.loader != Loader::kGathered && config.weight_stages >= stages;
    const double image_bytes = units * static_cast<double>(geometry.image_pixels) * std::max(row_bytes, 96.0);
    const double weight_bytes = stages * static_cast<double>(geometry.weight_stage_bytes);
    const double loads = (image_bytes + weight_bytes * (keeps_weights ? 0.4 / own_tiles : 1)) / bytes_per_clock;

    const double per_element =
        (epilogue_ + 2 + 24.0 / problem_.layout.run) / (config.warpgroups == 1 && crowd == 1 ? 80 : 110);
    const double epilogue = area / config.split * per_element + 100;
    const double main_loop = overlapped(math, loads);
    const bool takes_turns =
        crowd > 1 && blocks_that_fit(target_, geometry.shared_bytes(config)) > 1 && config.resident_blocks > 1;
    double clocks =
        crowd * own_tiles * (takes_turns ? overlapped(main_loop, epilogue) + 0.15 * epilogue : main_loop + epilogue);
    if (config.split > 1) clocks += 600 + crowd * area / 5 + (crowd > 1 ? 150.0 * config.split : 0);
    if (config.loader == Loader::kGathered) clocks = 1.6 * clocks + 700 * stages * std::ceil(crowd / 4);
    const double crowding = geometry.shared_bytes(config) > target_.shared_bytes_per_multiprocessor / 2 ? 0.5 : 0;
    const double quirks = (config.math == Math::kMma ? 0.3 : 0) + (config.slabs > config.warpgroups ? 0.2 : 0);
    return kStepMicroseconds + 0.2 + crowding + quirks + overlapped(clocks / kClocksPerMicrosecond, floor_);
  }

  void offer(const GemmConfig& config, const GemmGeometry& geometry) {
    static constexpr std::array kMaths{"wgmma", "mma", "fma"};
    static constexpr std::array kLoaders{"gathered", "im2col", "patch", "strip"};
    const std::string family =
        fmt::format("{} {}{}", kMaths.at(static_cast<std::size_t>(config.math)),
                    kLoaders.at(static_cast<std::size_t>(config.loader)), config.split > 1 ? " split" : "");
    const std::string rows = config.loader == Loader::kPatch
                                 ? fmt::format("{}x{}", config.patch_height(), config.patch_width())
                                 : std::to_string(config.rows());
    Tactic tactic{.family = family,
                  .variant = fmt::format("{} {}x{}/{}", family, rows, config.columns, config.warpgroups),
                  .cost = cost_of(config, geometry),
                  .generate = [task = task_, problem = shared_problem_, config] {
                    return generate_gemm(task, *problem, config);
                  }};
    if (config.loader != Loader::kGathered) {
      tactic.settings = fmt::format("{}rings {}+{} blocks {}",
                                    config.split > 1 ? fmt::format("by {} ", config.split) : "", config.image_stages,
                                    config.weight_stages, config.row_blocks * geometry.column_tiles * config.split);
    }
    tactics_.push_back(std::move(tactic));
  }

  const Task& task_;
  const Target& target_;
  const std::shared_ptr<const GemmProblem> shared_problem_;
  const GemmProblem& problem_;
  const double floor_;
  const double epilogue_;
  std::vector<Tactic> tactics_;
};

}  // namespace

std::vector<Tactic> gemm_tactics(const Task& task) {
  std::optional<GemmProblem> problem = gemm_problem(task);
  return problem ? GemmSearch(task, std::move(*problem)).run() : std::vector<Tactic>{};
}

}  // namespace kiln::cuda
