// Sums in the tensor cores' register layout, and the cells of an image that they belong to.
#pragma once

#include "cuda/kernels/shared.cuh"

namespace kiln::device {

struct Cell {
  Index n, y, x;
  int c;
  bool exists;
};

// A warp's kTiles tiles of 16 pixels by kColumns channels. A thread has two rows of each, 8 apart.
//
// The hardware gives a thread two adjacent columns out of every eight. Weights are packed in an order that turns those
// into runs of kRun adjacent channels, which the thread can store without a trip through shared memory.
template <int kTiles, int kColumns, int kRun>
struct Fragments {
  static constexpr int kRows = kTiles * 2;
  static constexpr int kRunsPerRow = kColumns / 4 / kRun;
  static constexpr int kRuns = kRows * kRunsPerRow;

  float sums[kTiles][kColumns / 2];

  static int column_of(int run) { return (run * 4 + threadIdx.x % 4) * kRun; }

  float& at(int row, int run, int lane) { return sums[row / 2][(run * kRun + lane) / 2 * 4 + row % 2 * 2 + lane % 2]; }

  Pack<float, kRun> get(int row, int run) {
    Pack<float, kRun> result;
#pragma unroll
    for (int e = 0; e < kRun; ++e) result[e] = at(row, run, e);
    return result;
  }

  void start_from(const float* bias, bool with_bias) {
#pragma unroll
    for (int run = 0; run < kRunsPerRow; ++run) {
      Pack<float, kRun> first = {};
      if (with_bias) first = load<kRun>(bias + column_of(run));
#pragma unroll
      for (int i = 0; i < kRows * kRun; ++i) at(i / kRun, run, i % kRun) = first[i % kRun];
    }
  }
};

}  // namespace kiln::device
