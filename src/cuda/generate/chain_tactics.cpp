// Which ways of tiling a chain fit, and what each is likely to cost.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <set>

#include "cuda/generate/chain.h"
#include "cuda/generate/costs.h"

namespace kiln::cuda {
namespace {

using Kind = ChainLayer::Kind;

constexpr std::size_t kMaxTactics = 40;
constexpr std::int64_t kMaxStemPixelsPerThread = 8;  // They wait in registers.
constexpr std::int64_t kMaxSharedSumsPerThread = 32;
constexpr int kMaxClusterBlocks = 8;
constexpr int kWorkingRegisters = 48;

struct BlockShape {
  int threads;
  int resident_blocks;
};
constexpr std::array<BlockShape, 5> kBlockShapes{{{128, 4}, {256, 2}, {256, 3}, {512, 1}, {512, 2}}};

// The clocks that a layer takes on one tile.
struct LayerCost {
  double alone = 0;   // With nothing to fill its gaps.
  double shared = 0;  // Of the multiprocessor's busiest unit.
};

// Sizes that cut `extent` evenly.
std::set<std::int64_t> tile_sizes(std::int64_t extent) {
  std::set<std::int64_t> sizes;
  for (const int most : {1, 2, 3, 4, 6, 7, 8, 10, 14, 16, 22, 28, 32, 56})
    sizes.insert(ceil_div(extent, ceil_div(extent, most)));
  return sizes;
}

class ChainSearch {
 public:
  ChainSearch(const Task& task, ChainProblem problem)
      : task_(task),
        target_(task.context.target),
        shared_problem_(std::make_shared<const ChainProblem>(std::move(problem))),
        problem_(*shared_problem_),
        floor_(memory_microseconds(describe(task.plan, task.step).bytes)) {
    for (const ChainLayer& layer : problem_.layers)
      epilogues_.push_back(epilogue_instructions(*task.plan.graph, *layer.stage));
  }

  std::vector<Tactic> run() {
    const Shape& result = problem_.shapes.back();
    for (const std::int64_t height : tile_sizes(result[1])) {
      for (const std::int64_t width : tile_sizes(result[2])) {
        if ((height > width && width < result[2]) || (width > 8 * height && height < result[1])) continue;
        for (const int slices : {1, 2, 3, 4, 5, 6, 8, 12, 16, 32})
          try_tile({.tile = {height, width}, .slices = slices});
      }
    }
    std::ranges::stable_sort(found_, {}, &Found::cost);
    found_.resize(std::min(found_.size(), kMaxTactics));
    std::vector<Tactic> tactics;
    tactics.reserve(found_.size());
    for (const Found& found : found_) tactics.push_back(tactic_of(found));
    return tactics;
  }

 private:
  struct Found {
    ChainConfig config;
    double cost = 0;
  };

  void try_tile(ChainConfig config) {
    const std::optional<ChainLayout> layout = chain_layout(problem_, config);
    if (!layout || layout->shared_bytes > target_.shared_bytes_per_block) return;
    if (layout->shares_last_layer && (!target_.is_hopper() || config.slices > kMaxClusterBlocks)) return;
    const std::int64_t tiles = problem_.shapes[0][0] * layout->tiles[0] * layout->tiles[1];
    const ChainRegion& last = layout->regions.back();
    for (const auto [threads, resident_blocks] : kBlockShapes) {
      const bool is_stem = problem_.layers.front().kind == Kind::kStem;
      if (is_stem && layout->regions[0].pixels() > kMaxStemPixelsPerThread * threads / (threads > 256 ? 2 : 1))
        continue;
      if (layout->shares_last_layer &&
          last.pixels() * last.channels > kMaxSharedSumsPerThread * threads * config.slices)
        continue;
      if (resident_blocks == 3 &&
          (blocks_that_fit(target_, layout->shared_bytes) < 3 || tiles * config.slices <= 2 * target_.multiprocessors))
        continue;
      config.threads = threads;
      config.resident_blocks = resident_blocks;
      const std::int64_t resident =
          std::min<std::int64_t>(resident_blocks, blocks_that_fit(target_, layout->shared_bytes));
      const std::int64_t slots = std::max<std::int64_t>(resident * target_.multiprocessors / config.slices, 1);
      config.blocks = layout->shares_last_layer ? tiles : ceil_div(tiles, ceil_div(tiles, slots));
      const double cost = choose_items(config, *layout, tiles, resident);
      found_.push_back({config, cost});
    }
  }

  LayerCost cost_of_layer(std::size_t index, const ChainLayout& layout, int threads, int tiles, int columns) const {
    const ChainLayer& layer = problem_.layers[index];
    const ChainRegion& region = layout.regions[index + 1];
    const auto taps = static_cast<double>(layer.taps());
    const double conflicts = layer.window.strides[1] % 2 == 0 && !layout.regions[index].is_dealt ? 2 : 1;
    const double epilogue = epilogues_[index] + (layer.is_written ? 2 : 0.7);
    // For one warp's item: instructions, shared-memory wavefronts, matrix products, and its longest dependent path.
    double items = 0;
    double instructions = 0;
    double wavefronts = 0;
    double products = 0;
    double path = 0;
    if (layer.kind == Kind::kMaxPool) {
      items = std::ceil(static_cast<double>(region.pixels() * region.channels) / 256);
      instructions = 5 * taps + 8 * epilogue + 40;
      wavefronts = 4 * taps * conflicts + 4;
    } else {
      const double sums = tiles * columns / 2.0;
      const double steps = static_cast<double>(region.record_bytes) / (layer.kind == Kind::kDepthwise ? 64 : 512);
      const double loads = layer.mixes_channels() ? tiles : sums / 4;
      const double weight_loads = columns / (layer.kind == Kind::kDepthwise ? 64.0 : 16.0);
      items = static_cast<double>(ceil_div(region.pixels(), std::int64_t{16} * tiles) * region.channels) / columns;
      products = steps * sums / 4 * (layer.kind == Kind::kDepthwise && layer.run == 4 ? 1.8 : 1);
      instructions = products + steps * (loads + (layer.kind == Kind::kDepthwise ? 24 : 1) * weight_loads) +
                     sums * (epilogue + 0.3) + (layer.is_written ? 50 : 20) * tiles + 40;
      wavefronts = steps * (loads * 4 * (layer.kind == Kind::kStem ? 1 : conflicts) + 4 * weight_loads) + sums / 2 +
                   columns / 8.0;
      // Each store to memory touches 8 lines.
      if (layer.is_written) wavefronts += 8 * sums / layer.run;
      path = 20 * steps;
    }
    const double shared = items * std::max({instructions / 4, wavefronts, 2 * products}) +
                          0.25 * items * (instructions / 4 + wavefronts + products);
    const double rounds = std::ceil(items * 32 / threads);
    return {std::max(rounds * (1.8 * instructions + path + 100), shared + 150), shared};
  }

  // Sets each layer's items to the cheapest, and returns the chain's cost.
  double choose_items(ChainConfig& config, const ChainLayout& layout, std::int64_t tiles, std::int64_t resident) const {
    const double crowd = std::ceil(static_cast<double>(config.blocks * config.slices) / target_.multiprocessors);
    const double together = std::min(crowd, static_cast<double>(resident));
    const auto time_of = [&](const LayerCost& cost) {
      return std::max(cost.alone, together * cost.shared) + 0.2 * cost.alone;
    };
    const int max_sums = std::min(65536 / (config.threads * config.resident_blocks) - kWorkingRegisters, 64);

    const ChainRegion& input = layout.regions[0];
    const double input_bytes = static_cast<double>(input.pixels() * input.channels) * (input.channels == 4 ? 6 : 2);
    double tile_clocks = together * input_bytes / 60;
    config.items.clear();
    for (std::size_t index = 0; index < problem_.layers.size(); ++index) {
      const ChainLayer& layer = problem_.layers[index];
      const bool is_shared = layout.shares_last_layer && index + 1 == problem_.layers.size();
      std::array<int, 2> best{1, 32};
      double least =
          layer.kind == Kind::kMaxPool ? time_of(cost_of_layer(index, layout, config.threads, 0, 0)) : HUGE_VAL;
      for (int tiles_each = 1; layer.kind != Kind::kMaxPool && tiles_each <= (is_shared ? 1 : 4); ++tiles_each) {
        for (int columns = std::max(16, 4 * layer.run); columns <= 128; columns += std::max(16, 4 * layer.run)) {
          if (layout.regions[index + 1].channels % columns != 0 || tiles_each * columns / 2 > max_sums) continue;
          const double time = time_of(cost_of_layer(index, layout, config.threads, tiles_each, columns));
          if (time >= least) continue;
          least = time;
          best = {tiles_each, columns};
        }
      }
      config.items.push_back(best);
      tile_clocks += least;
    }
    const ChainRegion& last = layout.regions.back();
    if (layout.shares_last_layer)
      tile_clocks += 600 + together * static_cast<double>(round_up(last.pixels(), 16) * last.channels) / 8;

    // The first wave's weights arrive while the step before runs, if there is room beside it.
    const double waves = crowd / together;
    const double early =
        together * static_cast<double>(layout.shared_bytes) <= target_.shared_bytes_per_multiprocessor / 2.0 ? 0.8
                                                                                                             : 0.3;
    const double weight_clocks =
        (waves - early) * together * static_cast<double>(layout.weight_bytes) / 40 + (waves - 1) * 800;
    const double clocks = waves * static_cast<double>(ceil_div(tiles, config.blocks)) * tile_clocks + weight_clocks;
    // A block that takes all the registers keeps the next step from starting early.
    return kStepMicroseconds + (config.resident_blocks == 1 ? 0.5 : 0) +
           overlapped(clocks / kClocksPerMicrosecond, floor_);
  }

  Tactic tactic_of(const Found& found) const {
    const ChainConfig& config = found.config;
    const std::string family = std::string(kChainFamily) + (config.slices > 1 ? " sliced" : "");
    return {.family = family,
            .variant = fmt::format("{} {}x{}x{} of {} threads x{}", family, config.tile[0], config.tile[1],
                                   config.slices, config.threads, config.resident_blocks),
            .settings = fmt::format("blocks {}", config.blocks * config.slices),
            .cost = found.cost,
            .generate = [task = task_, problem = shared_problem_, config] {
              return generate_chain(task, *problem, config);
            }};
  }

  const Task& task_;
  const Target& target_;
  const std::shared_ptr<const ChainProblem> shared_problem_;
  const ChainProblem& problem_;
  const double floor_;
  std::vector<double> epilogues_;
  std::vector<Found> found_;
};

}  // namespace

std::vector<Tactic> chain_tactics(const Task& task) {
  std::optional<ChainProblem> problem = chain_problem(task);
  return problem ? ChainSearch(task, std::move(*problem)).run() : std::vector<Tactic>{};
}

}  // namespace kiln::cuda
