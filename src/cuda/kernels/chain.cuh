// Tile chain: several layers on one tile of the image, with what lies between them kept in shared memory.
//
// Compiled in: every size, S::Input (chain_region.cuh) and S::Layers (chain_layer.cuh).
// Launch:      (up to tiles, 1, S::kSlices) blocks of S::kThreads. A block keeps its weights and walks over tiles.
// Numerics:    float16 operands, float32 sums and epilogues, as if each layer ran alone.
//
// Each layer computes its halo again rather than wait for a neighbour. Where a few tiles would leave the GPU idle, or
// the weights would not fit, blocks take a slice each of the inner channels. A last layer that mixes channels then has
// only partial sums, which the blocks add up as a cluster; each of them has exactly one tile.
#pragma once

#include "cuda/kernels/chain_layer.cuh"

namespace kiln::device {

template <class... Layers>
struct LayerList {};

// The last layer of a sliced chain.
template <class S, class L>
struct SharedLayer;

#if __CUDA_ARCH__ >= 900
template <class S, class L>
struct SharedLayer {
  using Layer = ChainLayer<L>;
  using Sums = typename Layer::Sums;
  static constexpr int kParcels = Layer::kItems * Sums::kRuns;

  static PartialSums<L::kRun, false> partial() {
    return {shared_base() + S::kPartialAddress, {shared_base()}, blockIdx.z, S::kSlices};
  }

  static void prepare() {
    if (threadIdx.x == 0) {
      partial().arrived.init(1);
      partial().expect(kParcels);
    }
    publish_barriers<true>();
  }

  template <class Params>
  static void run(const Params& p, const Corner& corner, Watch& watch) {
    const auto place = [&](u32 slot) {
      const u32 parcel = partial().parcel_in(slot);
      const u32 item = parcel / Sums::kRuns;
      return Pack<u32, 2>{Layer::pixel_of(item, parcel % Sums::kRuns / Sums::kRunsPerRow),
                          u32(Layer::first_column(item) + Sums::column_of(parcel % Sums::kRunsPerRow))};
    };
    constexpr int kWarps = S::kThreads / 32;
    constexpr int kRounds = ceil_div(kParcels, S::kSlices * kWarps);
    const u32 warp = threadIdx.x / 32;
    typename Layer::Sides sides[kRounds];
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const auto at = place(round * kWarps + warp);
      sides[round] = Layer::fetch(p, Layer::Out::cell(corner, at[0]), at[1]);
    }
#pragma unroll 1
    for (u32 item = warp; item < Layer::kItems; item += kWarps) {
      Sums sums = Layer::sum(item);
#pragma unroll
      for (int i = 0; i < Sums::kRuns; ++i) {
        partial().send(item * Sums::kRuns + i, sums.get(i / Sums::kRunsPerRow, i % Sums::kRunsPerRow));
      }
    }
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const u32 slot = round * kWarps + warp;
      if (partial().parcel_in(slot) >= kParcels) break;
      const auto at = place(slot);
      const auto total = partial().receive(slot);
      const Cell cell = Layer::Out::cell(corner, at[0]);
      if (cell.exists) Layer::finish(p, cell, at[1], total, sides[round], watch);
    }
  }
};
#endif

template <class S, class L, class Params>
inline void run_layer(const Params& p, const Corner& corner, Watch& watch) {
  if constexpr (L::kPartial) {
    SharedLayer<S, L>::run(p, corner, watch);
  } else {
    ChainLayer<L>::run(p, corner, watch);
  }
  if constexpr (!L::kIsLast) __syncthreads();
}

template <class S, class L>
inline void prepare_layer(const char* weights) {
  ChainLayer<L>::load_weights(weights);
  if constexpr (L::kPartial) SharedLayer<S, L>::prepare();
}

template <class S, class Params, class First, class... Rest>
inline void run_layers(const Params& p, LayerList<First, Rest...> /*layers*/) {
  constexpr Index kTiles = Index(S::kBatch) * S::kTilesY * S::kTilesX;
  const auto corner_of = [&](Index turn) {
    const Unsigned tile = p.header.in_order(turn, kTiles);
    return Corner{Index(tile / (S::kTilesY * S::kTilesX)), int(tile / S::kTilesX % S::kTilesY * S::kTileHeight),
                  int(tile % S::kTilesX * S::kTileWidth)};
  };
  start_step(p.header);
  prepare_layer<S, First>(S::weights(p));
  (prepare_layer<S, Rest>(S::weights(p)), ...);

  Watch watch;
  ChainInput<typename S::Input> input;
  input.prepare(p);
  wait_for_earlier_steps();
  input.fetch(p, corner_of(blockIdx.x), watch);
  input.commit(p, corner_of(blockIdx.x), watch);
#pragma unroll 1
  for (Index tile = blockIdx.x;; tile += gridDim.x) {
    const bool has_next = S::kWalks && tile + gridDim.x < kTiles;
    if (has_next) input.fetch(p, corner_of(tile + gridDim.x), watch);
    await_copies();
    __syncthreads();
    input.await();
    run_layer<S, First>(p, corner_of(tile), watch);
    if (has_next) {
      if constexpr (First::kIsLast) __syncthreads();
      input.commit(p, corner_of(tile + gridDim.x), watch);
    }
    (run_layer<S, Rest>(p, corner_of(tile), watch), ...);
    if (!has_next) break;
  }
  watch.report(p.header);
}

template <class S, class Params>
inline void run_chain(const Params& p) {
  run_layers<S>(p, typename S::Layers());
}

}  // namespace kiln::device
