// A thread's share of finishing one tile of an implicit GEMM, straight from its accumulators.
//
// Sides are what the epilogue reads besides the sums, such as a residual. They are fetched before the main loop, to
// hide their latency, if they fit in kSpareRegisters, and otherwise a row at a time.
#pragma once

#include "cuda/kernels/cooperate.cuh"
#include "cuda/kernels/gemm_tile.cuh"

namespace kiln::device {

template <class S, int kSpareRegisters>
struct GemmEpilogue {
  using Tile = GemmTile<S>;
  using Sums = Accumulators<S>;

  static constexpr int kPieces = S::kRun / S::kWidth;  // The epilogue takes S::kWidth channels at a time.
  struct Sides {
    typename S::Side pieces[kPieces];
  };
  struct RowSides {
    Sides runs[Sums::kRunsPerRow];
  };
  static constexpr bool kFetchesEarly = sizeof(RowSides) * Sums::kRows <= 4 * kSpareRegisters;

  const Tile tiles;
  const Index tile;
  RowSides reserved[kFetchesEarly ? Sums::kRows : 1];

  // By one warp, well ahead of the tile's turn, so that fetching waits for L2 and not for memory.
  template <class Params>
  void prefetch(const Params& p) const {
    constexpr int kChannelsAtOnce = 64 / sizeof(typename S::Element);
#pragma unroll 1
    for (int row = threadIdx.x % 32; row < Tile::kRows; row += 32) {
      const Cell at = tiles.position(tile, row);
#pragma unroll
      for (int column = 0; column < S::kColumns; column += kChannelsAtOnce) {
        const Cell cell = tiles.cell_in_column(at, column);
        if (cell.exists) S::prefetch_side(p, cell);
      }
    }
  }

  template <class Params>
  Sides fetch(const Params& p, const Cell& at, int run) const {
    Sides sides = {};
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const Cell cell = tiles.output_cell(at, run, piece);
      if (cell.exists) sides.pieces[piece] = S::fetch(p, cell);
    }
    return sides;
  }

  template <class Params>
  void finish_run(const Params& p, const Cell& at, int run, const Pack<float, S::kRun>& sums, const Sides& sides,
                  Watch& watch) const {
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const Cell cell = tiles.output_cell(at, run, piece);
      const auto& part = reinterpret_cast<const Pack<float, S::kWidth>*>(&sums)[piece];
      if (cell.exists) S::finish(p, cell, part, sides.pieces[piece], watch);
    }
  }

  template <class Params>
  void reserve(const Params& p) {
    if constexpr (kFetchesEarly) {
#pragma unroll
      for (int row = 0; row < Sums::kRows; ++row) reserved[row] = fetch_row(p, row);
    }
  }

  template <class Params>
  void finish(const Params& p, Sums& sums, Watch& watch) const {
#pragma unroll
    for (int row = 0; row < Sums::kRows; row += S::kPools ? 2 : 1) {
      if constexpr (S::kPools) {
        pool(p, sums, row, watch);
      } else if constexpr (S::kProjections > 0) {
        project(p, sums, row, watch);
      } else {
        const RowSides sides = sides_of(p, row);
#pragma unroll
        for (int run = 0; run < Sums::kRunsPerRow; ++run)
          finish_run(p, position(row), run, sums.get(row, run), sides.runs[run], watch);
      }
    }
  }

  Cell position(int row) const { return tiles.position(tile, Sums::row_of(threadIdx.x / 32, row)); }

  template <class Params>
  RowSides fetch_row(const Params& p, int row) const {
    RowSides sides;
#pragma unroll
    for (int run = 0; run < Sums::kRunsPerRow; ++run) sides.runs[run] = fetch(p, position(row), run);
    return sides;
  }

  template <class Params>
  RowSides sides_of(const Params& p, int row) const {
    if constexpr (kFetchesEarly) return reserved[row];
    return fetch_row(p, row);
  }

  // Finishes a run, and returns it as it is stored.
  template <class Params>
  auto result_of(const Params& p, Sums& sums, int row, int run, const RowSides& sides, Watch& watch) const {
    const Cell cell = tiles.output_cell(position(row), run, 0);
    const auto finish = [&] { return S::finish(p, cell, sums.get(row, run), sides.runs[run].pieces[0], watch); };
    return cell.exists ? finish() : decltype(finish()){};
  }

  // A 2x2 maximum. In a patch, a thread's two rows are one above the other, and lane ^ 4 has the two beside them.
  template <class Params>
  void pool(const Params& p, Sums& sums, int row, Watch& watch) const {
    const RowSides upper = sides_of(p, row);
    const RowSides lower = sides_of(p, row + 1);
#pragma unroll
    for (int run = 0; run < Sums::kRunsPerRow; ++run) {
      const auto mine =
          extreme<true>(result_of(p, sums, row, run, upper, watch), result_of(p, sums, row + 1, run, lower, watch));
      const auto largest = extreme<true>(mine, exchange(mine, 4));
      Cell cell = tiles.output_cell(position(row + 1), run, 0);
      if (!cell.exists || cell.x % 2 == 0) continue;
      cell.y >>= 1;
      cell.x >>= 1;
      S::finish_follower(p, cell, largest, {}, watch);
    }
  }

  // A 1x1 convolution to a few channels. A pixel's channels are kPixelRuns runs of each of kPixelLanes lanes.
  template <class Params>
  void project(const Params& p, Sums& sums, int row, Watch& watch) const {
    const RowSides sides = sides_of(p, row);
    constexpr int kPixelLanes = least(Tile::kChannels / S::kRun, 4);
    constexpr int kPixelRuns = Tile::kChannels / S::kRun / kPixelLanes;
    float totals[most(S::kProjections, 1)];
#pragma unroll
    for (int run = 0; run < Sums::kRunsPerRow; ++run) {
      const auto x = widen(result_of(p, sums, row, run, sides, watch));
      Cell cell = tiles.output_cell(position(row), run, 0);
#pragma unroll
      for (int output = 0; output < S::kProjections; ++output) {
        const auto weights = S::projection_weights(p, output, Sums::column_of(run) % Tile::kChannels);
        if (run % kPixelRuns == 0) totals[output] = 0;
#pragma unroll
        for (int e = 0; e < S::kRun; ++e) totals[output] += x[e] * weights[e];
        if (run % kPixelRuns != kPixelRuns - 1) continue;
        const float total = across<kPixelLanes>(totals[output], [](float a, float b) { return a + b; });
        if (!cell.exists || threadIdx.x % kPixelLanes != output % kPixelLanes) continue;
        cell.c = output;
        S::finish_follower(p, cell, Pack<float, 1>{total + S::projection_bias(p, output)}, {}, watch);
      }
    }
  }
};

}  // namespace kiln::device
