// Fused loop: any stage, one item of its result at a time. The tactic of last resort for every primitive.
//
// Compiled in: S::kThreads, S::kParts (threads that share an item), S::items(p), S::compute(...).
// Launch:      enough blocks for items * kParts threads. No workspace.
// Numerics:    accumulates in float32, or wider if the type is.
//
// An item is a pack of adjacent results, or a whole line of a softmax. Threads past the last item repeat it without
// storing, so that reductions across threads need no mask.
#pragma once

#include "cuda/kernels/cooperate.cuh"
#include "cuda/kernels/resize.cuh"
#include "cuda/kernels/step.cuh"

namespace kiln::device {

template <class S, class Params>
inline void run_loop(const Params& p) {
  start_step(p.header);
  const Index items = S::items(p);
  const Index item = p.header.in_order(blockIdx.x, gridDim.x) * (S::kThreads / S::kParts) + threadIdx.x / S::kParts;
  Watch watch;
  wait_for_earlier_steps();
  S::compute(p, min(item, items - 1), threadIdx.x % S::kParts, item < items, watch);
  watch.report(p.header);
}

}  // namespace kiln::device
