// Implicit GEMM fed by Hopper's tensor copy engine.
//
// Compiled in: the tile, filter and epilogue (gemm_tile.cuh), S::kStageSteps and S::kSplits.
// Passed:      the depths of the two rings, S::image_stages(p) and S::weight_stages(p).
// Launch:      (up to row tiles, column tiles, split) blocks, clustered along z, of 128 * S::kWarpgroups + 64 threads.
//              A block walks over row tiles; if S::kSplits, it has exactly one.
// Requires:    an input of the math's own type, with strides that are multiples of 16 bytes.
// Numerics:    accumulates in float32, in a fixed order.
//
// One warp streams weights and another the image, each into its own ring. So weights arrive while earlier steps still
// run, and stay for good if they all fit. The image comes in one of three ways. im2col copies it once per tap. A
// patch or a strip is copied once with its halo, and each tap reads it at an offset, which needs a stride of 1. Strips
// waste less on small images, and patches on wide ones.
#pragma once

#include "cuda/kernels/gemm_epilogue.cuh"
#include "cuda/kernels/hopper.cuh"

namespace kiln::device {

// Stages of shared memory, each with a barrier for "filled" and one for "read".
template <int kStageBytes>
struct Ring {
  static constexpr int kMaxStages = 31;

  u32 barriers;
  u32 data;
  u32 count;
  u32 index = 0;
  u32 parity = 0;

  u32 stage() const { return data + index * kStageBytes; }
  u32 end() const { return data + count * kStageBytes; }
  Barrier filled() const { return {barriers + index * 8}; }
  Barrier read() const { return {barriers + 256 + index * 8}; }
  void advance() {
    if (++index < count) return;
    index = 0;
    parity ^= 1;
  }
  // For the producer. A fresh barrier counts as having completed the phase before its first.
  void claim(u32 bytes) const {
    read().wait(parity ^ 1);
    filled().arrive_expecting(bytes);
  }
};

template <class S, class Params>
struct TmaGemm {
  using Tile = GemmTile<S>;
  using Sums = Accumulators<S>;
  using Epilogue = GemmEpilogue<S, S::kSpareRegisters>;

  static constexpr int kWarps = 4 * S::kWarpgroups;
  // wgmma reads a stage for the whole warp, so one lane can say that it is done. Otherwise each speaks for itself.
  static constexpr int kReaders = S::kMath == Math::kWgmma ? kWarps : 32 * kWarps;
  static constexpr int kTaps = S::kTapsY * S::kTapsX;
  static constexpr int kChunkChannels = S::kRowBytes / sizeof(typename S::Element);
  static constexpr int kReachX = (S::kTapsX - 1) * S::kDilationX;
  static constexpr int kReachY = (S::kTapsY - 1) * S::kDilationY;
  static constexpr bool kReusesImage = Tile::kIsPatch || Tile::kIsStrip;
  static constexpr int kHaloWidth = Tile::kIsStrip ? S::kStripWidth : Tile::kPatchWidth + kReachX;
  static constexpr int kImageStepBytes = Tile::kRows * S::kRowBytes;
  static constexpr int kImageBytes = S::kRowBytes * (Tile::kIsPatch   ? kHaloWidth * (Tile::kPatchHeight + kReachY)
                                                     : Tile::kIsStrip ? Tile::kRows + kReachY * kHaloWidth + kReachX
                                                                      : S::kStageSteps * Tile::kRows);
  static constexpr int kWeightStepBytes = S::kColumns * S::kRowBytes;
  // A unit is one stage of the image, with the stages of weights that meet it.
  static constexpr int kUnitStages = kReusesImage ? kTaps / S::kStageSteps : 1;
  static constexpr int kUnits = S::kSteps / (kUnitStages * S::kStageSteps);

  const Params& p;
  const Tile tiles{p.header, S::sizes(p)};
  Ring<ceil_div(kImageBytes, 1024) * 1024> image{shared_base(), shared_base() + 1024, S::image_stages(p)};
  Ring<S::kStageSteps * kWeightStepBytes> weights{shared_base() + 512, image.end(), S::weight_stages(p)};
  const PartialSums<S::kRun, true> partial{
      weights.end(), {shared_base() + image.kMaxStages * 8}, blockIdx.z, gridDim.z};
  const int first_unit = S::kSplits ? blockIdx.z * kUnits / gridDim.z : 0;
  const int end_unit = S::kSplits ? (blockIdx.z + 1) * kUnits / gridDim.z : kUnits;
  const bool keeps_weights = (end_unit - first_unit) * kUnitStages <= weights.count;

  void run() {
    start_step(p.header);
    if (threadIdx.x < 128) Barrier{shared_base() + threadIdx.x * 8}.init(threadIdx.x / 32 % 2 == 0 ? 1 : kReaders);
    publish_barriers<S::kSplits>();
    // The shuffle tells the compiler that whole warps take each branch.
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    if (warp < kWarps) {
      multiply(warp);
    } else if (warp == kWarps) {
      if (S::kHasSides || threadIdx.x % 32 == 0) load_images();
    } else if (threadIdx.x == kWarps * 32 + 32) {
      load_weights();
    }
  }

  void load_weights() {
    if constexpr (S::kSplits) partial.expect(Sums::kRuns * kWarps);
    const char* const first = S::weights(p) + tiles.first_packed_row() * S::kRowBytes;
    const u32 bytes = tiles.packed_rows() * S::kRowBytes;
    for (Index tile = blockIdx.x; tile < tiles.count(); tile += gridDim.x) {
#pragma unroll 1
      for (int stage = first_unit * kUnitStages; stage < end_unit * kUnitStages; ++stage, weights.advance()) {
        weights.claim(S::kStageSteps * bytes);
#pragma unroll 1
        for (int i = 0; i < S::kStageSteps; ++i) {
          const char* const from = first + i64(stage * S::kStageSteps + i) * (S::kPackedRows * S::kRowBytes);
          copy_bulk(weights.stage() + i * kWeightStepBytes, from, bytes, weights.filled());
        }
      }
      if (keeps_weights) return;
    }
  }

  void load_images() {
    const bool leads = threadIdx.x % 32 == 0;
    if (leads) prefetch(p.map);
    wait_for_earlier_steps();
    for (Index tile = blockIdx.x; tile < tiles.count(); tile += gridDim.x) {
      if (leads) load_image(tile);
      if constexpr (S::kHasSides) {
        __syncwarp();
        Epilogue{tiles, tile}.prefetch(p);
      }
    }
  }

  void load_image(Index tile) {
    const int first_channel = tiles.group * S::kGroupChannels;
    const Cell corner = tiles.position(tile, 0);
    const int x = corner.x * S::kStrideX - tiles.sizes.pad_left;
    const int y = corner.y * S::kStrideY - tiles.sizes.pad_top;
#pragma unroll 1
    for (u32 unit = first_unit; unit < end_unit; ++unit, image.advance()) {
      image.claim(kImageBytes);
      if constexpr (Tile::kIsPatch) {
        copy_box(image.stage(), p.map, first_channel + unit * kChunkChannels, x, y, corner.n, image.filled());
      } else if constexpr (Tile::kIsStrip) {
        copy_im2col(image.stage(), p.map, first_channel + unit * kChunkChannels, x, y, corner.n, 0, 0, image.filled());
      } else {
#pragma unroll
        for (int i = 0; i < S::kStageSteps; ++i) {
          const u32 step = unit * S::kStageSteps + i;
          const u32 tap = step % kTaps;
          copy_im2col(image.stage() + i * kImageStepBytes, p.map, first_channel + step / kTaps * kChunkChannels, x, y,
                      corner.n, tap % S::kTapsX * S::kDilationX, tap / S::kTapsX * S::kDilationY, image.filled());
        }
      }
    }
  }

  void multiply(int warp) {
    Watch watch;
    for (Index tile = blockIdx.x; tile < tiles.count(); tile += gridDim.x) {
      Sums sums;
      sums.start_from(S::bias(p) + tiles.first_packed_row(), !S::kSplits || blockIdx.z == 0);
      Epilogue epilogue{tiles, tile};
      if (tile == blockIdx.x) wait_for_earlier_steps();
      if constexpr (!S::kSplits) epilogue.reserve(p);
      accumulate(sums, warp);
      if constexpr (S::kSplits) {
        finish_across_cluster(sums, epilogue, warp, watch);
        break;
      } else {
        epilogue.finish(p, sums, watch);
      }
    }
    watch.report(p.header);
  }

  // A stage is released one batch late, so that the tensor cores always have the next batch waiting.
  void accumulate(Sums& sums, int warp) {
    constexpr int kPitch = (Tile::kIsPatch ? kHaloWidth : 8) * S::kRowBytes;
    const bool leads = kReaders > kWarps || threadIdx.x % 32 == 0;
    Barrier image_read{};
    Barrier weights_read{};
    sums.pin();
#pragma unroll 1
    for (int unit = first_unit; unit < end_unit; ++unit) {
      u32 slabs[S::kSlabs];
#pragma unroll
      for (int slab = 0; slab < S::kSlabs; ++slab)
        slabs[slab] = image.stage() + slab_offset(warp / 4 * S::kSlabs + slab);
#pragma unroll
      for (int stage = 0; stage < kUnitStages; ++stage) {
        weights.filled().wait(weights.parity);
        if (stage == 0) image.filled().wait(image.parity);
        sums.open_batch();
#pragma unroll
        for (int i = 0; i < S::kStageSteps; ++i) {
          sums.template multiply<kPitch>(slabs, step_offset(stage * S::kStageSteps + i),
                                         weights.stage() + i * kWeightStepBytes);
        }
        sums.close_batch();
        if (leads && (stage > 0 || unit > first_unit)) {
          if (stage == 0) image_read.arrive();
          if (!keeps_weights) weights_read.arrive();
        }
        weights_read = weights.read();
        weights.advance();
      }
      image_read = image.read();
      image.advance();
    }
    sums.await_batches();
    if (leads) image_read.arrive();
    if (leads && !keeps_weights) weights_read.arrive();
    if (keeps_weights) weights.index = weights.parity = 0;
  }

  static u32 slab_offset(int slab) {
    if constexpr (Tile::kIsPatch)
      return (slab / S::kPatchSlabsX * kHaloWidth + slab % S::kPatchSlabsX) * 8 * S::kRowBytes;
    return slab * 64 * S::kRowBytes;
  }

  static constexpr u32 step_offset(int step) {
    if (!kReusesImage) return step * kImageStepBytes;
    return (step / S::kTapsX * S::kDilationY * kHaloWidth + step % S::kTapsX * S::kDilationX) * S::kRowBytes;
  }

  void finish_across_cluster(Sums& sums, const Epilogue& epilogue, int warp, Watch& watch) {
#pragma unroll
    for (int i = 0; i < Sums::kRuns; ++i) {
      partial.send(i * kWarps + warp, sums.get(i / Sums::kRunsPerRow, i % Sums::kRunsPerRow));
    }
#pragma unroll 1
    for (u32 slot = warp; partial.parcel_in(slot) < Sums::kRuns * kWarps; slot += kWarps) {
      const u32 parcel = partial.parcel_in(slot);
      const int run = parcel / kWarps % Sums::kRunsPerRow;
      const Cell at = tiles.position(epilogue.tile, Sums::row_of(parcel % kWarps, parcel / kWarps / Sums::kRunsPerRow));
      const auto sides = epilogue.fetch(p, at, run);
      epilogue.finish_run(p, at, run, partial.receive(slot), sides, watch);
    }
  }
};

template <class S, class Params>
inline void run_tma_gemm(const Params& p) {
  TmaGemm<S, Params>{p}.run();
}

}  // namespace kiln::device
