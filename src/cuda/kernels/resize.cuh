// The input cells that one output cell of op::Resize reads along one axis.
#pragma once

#include "cuda/kernels/pack.cuh"

namespace kiln::device {

inline Index clamp_index(Index index, Index extent) { return max(Index(0), min(index, extent - 1)); }

template <class Weight, int kTaps>
struct ResizeTaps {
  Index index[kTaps];
  Weight weight[kTaps];

  ResizeTaps(double position, Index extent, float cubic_coefficient, bool exclude_outside) {
    const Index first = Index(scalar::floor(position)) - (kTaps == 4);
    Weight total = 0;
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      const Weight distance = scalar::abs(Weight(position - (first + tap)));
      index[tap] = clamp_index(first + tap, extent);
      weight[tap] = kTaps == 4 ? scalar::cubic_weight<Weight>(distance, cubic_coefficient) : 1 - distance;
      // Not by comparing with the clamped index, which NVRTC 13.0 compiles wrongly for Hopper.
      if (exclude_outside && Unsigned(first + tap) >= extent) weight[tap] = 0;
      total += weight[tap];
    }
    if (!exclude_outside || total == 0) return;
#pragma unroll
    for (Weight& share : weight) share /= total;
  }
};

}  // namespace kiln::device
