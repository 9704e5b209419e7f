// Greedy selection, for top-k and non-maximum suppression: takes the best candidate of a row, again and again.
//
// Compiled in: S::kThreads, S::rank (a candidate's place, or none), S::conflicts (whether a taken candidate rules
//              another out), S::take (stores a choice), S::taken (reads one back).
// Launch:      a block per row. No workspace, and no limit on the number of candidates.
//
// Each thread holds the best survivor of its own share of the row, and looks for another only when that one is taken
// or ruled out. A round so costs one reduction over the block.
#pragma once

#include "cuda/kernels/cooperate.cuh"
#include "cuda/kernels/resize.cuh"
#include "cuda/kernels/step.cuh"

namespace kiln::device {

template <class S, class Params>
inline void run_selection(const Params& p) {
  start_step(p.header);
  const Index row = blockIdx.x;
  const Index length = S::length(p);
  Watch watch;

  // The best of this thread's candidates after `bound`, that none of the first `count` taken rules out.
  const auto best_after = [&](const Ranked* bound, Index count) {
    Ranked best = Ranked::none();
    for (Index i = threadIdx.x; i < length; i += S::kThreads) {
      const Ranked next = S::rank(p, row, i, watch);
      bool survives = next.precedes(best) && (bound == nullptr || bound->precedes(next));
      if constexpr (S::kSuppresses) {
        for (Index k = 0; survives && k < count; ++k) survives = !S::conflicts(p, row, S::taken(p, row, k), i, watch);
      }
      if (survives) best = next;
    }
    return best;
  };

  wait_for_earlier_steps();
  Ranked mine = best_after(nullptr, 0);
  const Index limit = S::limit(p);
  Index round = 0;
  for (; round < limit; ++round) {
    const Ranked winner = across<S::kThreads>(mine, [](Ranked a, Ranked b) { return first_of(a, b); });
    if (winner.is_none()) break;
    bool is_gone = mine.index == winner.index;
    if (is_gone) S::take(p, row, round, winner.index, watch);
    if constexpr (S::kSuppresses) {
      __syncthreads();
      is_gone = is_gone || (!mine.is_none() && S::conflicts(p, row, winner.index, mine.index, watch));
    }
    if (is_gone) mine = best_after(&mine, round + 1);
  }
  if constexpr (S::kSuppresses) {
    for (round += threadIdx.x; round < limit; round += S::kThreads) S::take(p, row, round, -1, watch);
  }
  watch.report(p.header);
}

}  // namespace kiln::device
