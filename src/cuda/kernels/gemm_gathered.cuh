// Implicit GEMM whose threads gather the input themselves. It takes any layout, type and prologue, on any GPU.
//
// Compiled in: the tile, filter and epilogue (gemm_tile.cuh), and S::source, which gives S::kSourceWidth channels.
// Launch:      (row tiles, column tiles) blocks of 128 * S::kWarpgroups threads; shared memory for two steps.
// Numerics:    accumulates in float32.
//
// A step is one chunk of channels of one tap. Images with a few channels would waste most of such a chunk, so with
// S::kFoldsTaps each 16 bytes of it is a tap of its own. The next step loads into registers during this one's math.
#pragma once

#include "cuda/kernels/gemm_epilogue.cuh"

namespace kiln::device {

template <class S>
inline auto encode_operand(const Pack<half, 8>& x, Watch& /*watch*/) {
  return x;
}

template <class S, int N>
inline auto encode_operand(Pack<float, N> x, Watch& watch) {
  if constexpr (scalar::kSame<typename S::Element, half>) {
    return watch.narrow(x);
  } else {
    // Tensor cores would truncate, and the bias would add up over the layers.
    if constexpr (S::kMath != Math::kFma) {
#pragma unroll
      for (int e = 0; e < N; ++e) {
        u32 rounded;
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x[e]));
        x[e] = __uint_as_float(rounded);
      }
    }
    return x;
  }
}

template <class S, class Params>
inline void run_gathered_gemm(const Params& p) {
  using Tile = GemmTile<S>;
  using Bytes = Pack<u32, 4>;
  constexpr int kThreads = 128 * S::kWarpgroups;
  constexpr int kPieceChannels = 16 / sizeof(typename S::Element);
  constexpr int kRowPieces = S::kRowBytes / 16;
  constexpr int kImagePieces = Tile::kRows * kRowPieces / kThreads;
  constexpr int kWeightPieces = ceil_div(S::kColumns * kRowPieces, kThreads);
  constexpr int kImageBytes = Tile::kRows * S::kRowBytes;
  constexpr int kStepBytes = kImageBytes + S::kColumns * S::kRowBytes;
  constexpr int kTaps = S::kTapsY * S::kTapsX;

  start_step(p.header);
  const Tile tiles{p.header, S::sizes(p)};
  const int piece = threadIdx.x % kRowPieces;
  const int weight_pieces = tiles.packed_rows() * kRowPieces;
  const Bytes* const weights = reinterpret_cast<const Bytes*>(S::weights(p)) + tiles.first_packed_row() * kRowPieces;
  Watch watch;

  Cell corners[kImagePieces];
#pragma unroll
  for (int i = 0; i < kImagePieces; ++i) {
    corners[i] = tiles.position(blockIdx.x, (i * kThreads + threadIdx.x) / kRowPieces);
    corners[i].y = corners[i].y * S::kStrideY - tiles.sizes.pad_top;
    corners[i].x = corners[i].x * S::kStrideX - tiles.sizes.pad_left;
  }

  Pack<typename S::Source, kPieceChannels> image[kImagePieces];
  Bytes filter[kWeightPieces];
  const auto gather = [&](int step) {
    const int tap = S::kFoldsTaps ? step * kRowPieces + piece : step % kTaps;
    const int channel = S::kFoldsTaps ? 0 : (step / kTaps * kRowPieces + piece) * kPieceChannels;
#pragma unroll
    for (int i = 0; i < kImagePieces; ++i) {
      Cell at = corners[i];
      at.y += tap / S::kTapsX * S::kDilationY;
      at.x += tap % S::kTapsX * S::kDilationX;
      at.exists &= tap < kTaps && at.y >= 0 && at.y < tiles.sizes.in_height && at.x >= 0 && at.x < tiles.sizes.in_width;
      image[i] = {};
#pragma unroll
      for (int e = 0; e < kPieceChannels; e += S::kSourceWidth) {
        at.c = tiles.group * S::kGroupChannels + channel + e;
        auto* const parts = reinterpret_cast<Pack<typename S::Source, S::kSourceWidth>*>(&image[i]);
        if (at.exists && channel + e < S::kGroupChannels) parts[e / S::kSourceWidth] = S::source(p, at, watch);
      }
    }
#pragma unroll
    for (int i = 0; i < kWeightPieces; ++i) {
      filter[i] = weights[i64(step) * S::kPackedRows * kRowPieces + min(i * kThreads + threadIdx.x, weight_pieces - 1)];
    }
  };

  Accumulators<S> sums;
  sums.start_from(S::bias(p) + tiles.first_packed_row(), true);
  wait_for_earlier_steps();
  gather(0);
  for (int step = 0; step < S::kSteps; ++step) {
    // Every warp finished with this half two steps ago, before the last barrier.
    const u32 buffer = shared_base() + step % 2 * kStepBytes;
#pragma unroll
    for (int i = 0; i < kImagePieces; ++i) {
      const auto operand = encode_operand<S>(image[i], watch);
      const u32 address = swizzled<S::kRowBytes>(buffer + (i * kThreads + threadIdx.x) * 16);
      shared_at<Bytes>(address) = reinterpret_cast<const Bytes&>(operand);
    }
#pragma unroll
    for (int i = 0; i < kWeightPieces; ++i) {
      const int index = i * kThreads + threadIdx.x;
      if (index < S::kColumns * kRowPieces) shared_at<Bytes>(buffer + kImageBytes + index * 16) = filter[i];
    }
    if constexpr (S::kMath == Math::kWgmma) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    if (step + 1 < S::kSteps) gather(step + 1);

    u32 slabs[S::kSlabs];
#pragma unroll
    for (int slab = 0; slab < S::kSlabs; ++slab) {
      slabs[slab] = buffer + (threadIdx.x / 128 * S::kSlabs + slab) * 64 * S::kRowBytes;
    }
    sums.pin();
    sums.open_batch();
    sums.template multiply<8 * S::kRowBytes>(slabs, 0, buffer + kImageBytes);
    sums.close_batch();
    sums.await_batches();
  }

  GemmEpilogue<S, 32> epilogue{tiles, Index(blockIdx.x)};
  epilogue.reserve(p);
  epilogue.finish(p, sums, watch);
  watch.report(p.header);
}

}  // namespace kiln::device
