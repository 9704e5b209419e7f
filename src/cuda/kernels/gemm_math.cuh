// The implicit GEMM's accumulators, and the three ways of multiplying into them.
//
// A warpgroup owns S::kSlabs slabs of 64 rows (pixels) by S::kColumns (output channels). All three maths keep wgmma's
// register layout and read the same swizzled tiles, whose rows are S::kRowBytes of depth.
#pragma once

#include "cuda/kernels/fragments.cuh"

namespace kiln::device {

enum class Math { kWgmma, kMma, kFma };

template <int kRowBytes>
inline u32 swizzled(u32 address) {
  return address ^ (address >> 3 & (kRowBytes - 16));
}

template <class S>
struct Accumulators : Fragments<S::kSlabs, S::kColumns, S::kRun> {
  using Accumulators::Fragments::sums;

  static int row_of(int warp, int row) {
    return (warp / 4 * S::kSlabs + row / 2) * 64 + warp % 4 * 16 + row % 2 * 8 + threadIdx.x % 32 / 4;
  }

  // Calls to multiply() stand between these two.
  void open_batch() {
    if constexpr (S::kMath == Math::kWgmma) asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  }
  // Returns once the batch before this one has read its tiles.
  void close_batch() {
    if constexpr (S::kMath == Math::kWgmma) {
      asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
    }
  }
  void await_batches() {
    if constexpr (S::kMath == Math::kWgmma) {
      asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
      pin();
    }
  }
  // Keeps the compiler from moving the sums' other uses into a stretch where the tensor cores own them.
  void pin() {
#pragma unroll
    for (int i = 0; i < S::kSlabs * S::kColumns / 2; ++i) {
      asm volatile("" : "+f"(sums[i / (S::kColumns / 2)][i % (S::kColumns / 2)])::"memory");
    }
  }

  // `a[slab] + offset` is a slab's first row, and its groups of 8 rows lie kPitch bytes apart.
  template <int kPitch>
  void multiply(const u32 (&a)[S::kSlabs], u32 offset, u32 b) {
#pragma unroll(S::kMath == Math::kFma ? 1 : 4)
    for (int depth = 0; depth < S::kDepthBytes; depth += 32) {
      if constexpr (S::kMath == Math::kWgmma) {
#pragma unroll
        for (int slab = 0; slab < S::kSlabs; ++slab) {
          S::wgmma(sums[slab], descriptor(a[slab] + offset, depth, kPitch), descriptor(b, depth, 8 * S::kRowBytes));
        }
      } else if constexpr (S::kMath == Math::kMma) {
        multiply_by_warp<kPitch>(a, offset + depth, b + depth);
      } else {
        multiply_by_thread<kPitch>(a, offset + depth, b + depth);
        multiply_by_thread<kPitch>(a, offset + depth + 16, b + depth + 16);
      }
    }
  }

 private:
  static u32 swizzle(u32 address) { return swizzled<S::kRowBytes>(address); }

  static u64 descriptor(u32 address, int depth, u32 pitch) {
    constexpr u64 kSwizzle = S::kRowBytes == 128 ? 1 : S::kRowBytes == 64 ? 2 : 3;
    return u64((address >> 4 & 0x3FFF | 1U << 16) + depth / 16) | u64(pitch >> 4) << 32 | kSwizzle << 62;
  }

  template <int kPitch>
  void multiply_by_warp(const u32 (&a)[S::kSlabs], u32 offset, u32 b) {
    constexpr int kBlocks = S::kColumns % 16 == 0 ? 2 : 1;
    const u32 lane = threadIdx.x % 32;
    offset += (threadIdx.x / 32 % 4 * 2 + lane / 8 % 2) * kPitch + lane % 8 * S::kRowBytes + lane / 16 * 16;
    b += (lane / 16 % kBlocks * 8 + lane % 8) * S::kRowBytes + lane / 8 % 2 * 16;
    u32 rows[S::kSlabs][4];
#pragma unroll
    for (int slab = 0; slab < S::kSlabs; ++slab) load_matrices<4>(rows[slab], swizzle(a[slab] + offset));
#pragma unroll
    for (int column = 0; column < S::kColumns; column += 8 * kBlocks) {
      u32 columns[2 * kBlocks];
      load_matrices<2 * kBlocks>(columns, swizzle(b) + column * S::kRowBytes);
#pragma unroll
      for (int i = 0; i < S::kSlabs * kBlocks; ++i) {
        const int slab = i / kBlocks;
        const int block = i % kBlocks;
        mma<typename S::Element>(&sums[slab][column / 2 + block * 4], rows[slab], &columns[2 * block]);
      }
    }
  }

  template <int kPitch>
  void multiply_by_thread(const u32 (&a)[S::kSlabs], u32 offset, u32 b) {
    offset += threadIdx.x / 32 % 4 * 2 * kPitch + threadIdx.x % 32 / 4 * S::kRowBytes;
    Pack<float, 4> rows[S::kSlabs * 2];
#pragma unroll
    for (int row = 0; row < S::kSlabs * 2; ++row) {
      rows[row] = shared_at<Pack<float, 4>>(swizzle(a[row / 2] + offset + row % 2 * kPitch));
    }
#pragma unroll
    for (int i = 0; i < S::kColumns / 4; ++i) {
      const u32 first = swizzle(b + (threadIdx.x % 4 * 2 + i % 2) * S::kRowBytes);
      const auto column = shared_at<Pack<float, 4>>(first + i / 2 * 8 * S::kRowBytes);
#pragma unroll
      for (int row = 0; row < S::kSlabs * 2; ++row) {
#pragma unroll
        for (int k = 0; k < 4; ++k) sums[row / 2][i / 2 * 4 + row % 2 * 2 + i % 2] += rows[row][k] * column[k];
      }
    }
  }
};

}  // namespace kiln::device
