// Where an implicit GEMM's rows and columns lie in the output, and the epilogue that puts them there.
//
// A row is a window position. A column is an output channel or, in a transposed convolution, an output channel of one
// of the S::kPhasesY by S::kPhasesX output pixels that a window position yields.
#pragma once

#include "cuda/kernels/cooperate.cuh"
#include "cuda/kernels/gemm_math.cuh"
#include "cuda/kernels/step.cuh"

namespace kiln::device {

struct GemmSizes {
  Index batch, in_height, in_width;
  Index height, width;  // In window positions.
  Index pad_top, pad_left;
  Index out_height, out_width;
  Index crop_top, crop_left;
};

template <class S>
struct GemmTile {
  using Sums = Accumulators<S>;

  static constexpr int kRows = S::kWarpgroups * S::kSlabs * 64;
  // A tile is kRows positions in raster order, unless it is a patch: a rectangle of the image, in slabs of 8 by 8. In a
  // strip, the raster has padding between its lines, so that each tap is a fixed distance away.
  static constexpr bool kIsStrip = S::kStripWidth > 0;
  static constexpr bool kIsPatch = S::kPatchSlabsX > 0;
  static constexpr int kPatchWidth = most(S::kPatchSlabsX, 1) * 8;
  static constexpr int kPatchHeight = kRows / kPatchWidth;
  static constexpr int kTilesPerGroup = ceil_div(S::kGroupColumns, S::kColumns);
  static constexpr int kChannels = S::kGroupColumns / (S::kPhasesY * S::kPhasesX);
  static constexpr int kPieces = S::kRun / S::kWidth;  // The epilogue takes S::kWidth channels at a time.

  const StepHeader& header;
  const GemmSizes sizes;
  const int group = S::kGroups == 1 ? 0 : blockIdx.y / kTilesPerGroup;
  const int first_column = kTilesPerGroup == 1 ? 0 : (blockIdx.y - group * kTilesPerGroup) * S::kColumns;

  int first_packed_row() const { return group * S::kPackedGroupRows + first_column; }
  int packed_rows() const { return min(S::kColumns, S::kPackedGroupRows - first_column); }

  Index count() const {
    if constexpr (kIsPatch) return sizes.batch * patches_down() * patches_across();
    if constexpr (kIsStrip) {
      return ceil_div<Index>(((sizes.batch - 1) * S::kStripHeight + sizes.height - 1) * S::kStripWidth + sizes.width,
                             kRows);
    }
    return ceil_div<Index>(sizes.batch * sizes.height * sizes.width, kRows);
  }

  Cell position(Index tile, int row) const {
    tile = header.in_order(tile, count());
    Cell at{};
    if constexpr (kIsPatch) {
      const Unsigned line = Unsigned(tile) / patches_across();
      at.n = line / patches_down();
      at.y = line % patches_down() * kPatchHeight + row / 64 / S::kPatchSlabsX * 8 + row / 8 % 8;
      at.x = Unsigned(tile) % patches_across() * kPatchWidth + row / 64 % S::kPatchSlabsX * 8 + row % 8;
      at.exists = at.y < sizes.height && at.x < sizes.width;
    } else {
      const Unsigned index = Unsigned(tile) * kRows + row;
      const Unsigned width = kIsStrip ? S::kStripWidth : sizes.width;
      const Unsigned height = kIsStrip ? S::kStripHeight : sizes.height;
      at.n = index / width / height;
      at.y = index / width % height;
      at.x = index % width;
      at.exists = at.n < sizes.batch && (!kIsStrip || (at.y < sizes.height && at.x < sizes.width));
    }
    return at;
  }

  Cell output_cell(Cell at, int run, int piece) const {
    const u32 column = first_column + Sums::column_of(run) + piece * S::kWidth;
    if constexpr (S::kGroupColumns % S::kColumns != 0) at.exists &= column < S::kGroupColumns;
    at.c = group * kChannels + column;
    if constexpr (S::kPhasesY * S::kPhasesX > 1) {
      const u32 phase = column / kChannels;
      at.c -= phase * kChannels;
      at.y = at.y * S::kPhasesY + Index(phase / S::kPhasesX) - sizes.crop_top;
      at.x = at.x * S::kPhasesX + Index(phase % S::kPhasesX) - sizes.crop_left;
      at.exists &= Unsigned(at.y) < sizes.out_height && Unsigned(at.x) < sizes.out_width;
    }
    return at;
  }

  // What the epilogue of one run reads besides the sums, such as a residual. Fetched early, to hide the latency.
  struct Sides {
    typename S::Side pieces[kPieces];
  };

  template <class Params>
  Sides fetch(const Params& p, const Cell& at, int run) const {
    Sides sides = {};
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const Cell cell = output_cell(at, run, piece);
      if (cell.exists) sides.pieces[piece] = S::fetch(p, cell);
    }
    return sides;
  }

  template <class Params>
  void finish(const Params& p, const Cell& at, int run, const Pack<float, S::kRun>& sums, const Sides& sides,
              Watch& watch) const {
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const Cell cell = output_cell(at, run, piece);
      const auto& part = reinterpret_cast<const Pack<float, S::kWidth>*>(&sums)[piece];
      if (cell.exists) S::finish(p, cell, part, sides.pieces[piece], watch);
    }
  }

  // A thread's share of a whole tile. `reserve` fetches all its sides at once, if they fit in kSpareRegisters.
  template <int kSpareRegisters>
  struct Epilogue {
    static constexpr int kThreadRows = S::kSlabs * 2;
    static constexpr bool kFetchesEarly = sizeof(Sides) * Sums::kRuns <= 4 * kSpareRegisters;

    const GemmTile& tiles;
    Index tile;
    Sides sides[kThreadRows][Sums::kRunsPerRow];

    Cell position(int row) const { return tiles.position(tile, Sums::row_of(threadIdx.x / 32, row)); }

    template <class Params>
    void fetch_row(const Params& p, int row) {
#pragma unroll
      for (int run = 0; run < Sums::kRunsPerRow; ++run) sides[row][run] = tiles.fetch(p, position(row), run);
    }

    template <class Params>
    void reserve(const Params& p) {
#pragma unroll
      for (int row = 0; kFetchesEarly && row < kThreadRows; ++row) fetch_row(p, row);
    }

    template <class Params>
    void finish(const Params& p, Sums& sums, Watch& watch) {
#pragma unroll
      for (int row = 0; row < kThreadRows; row += S::kPools ? 2 : 1) {
        if constexpr (!kFetchesEarly) fetch_row(p, row);
        if constexpr (!kFetchesEarly && S::kPools) fetch_row(p, row + 1);
        if constexpr (S::kPools) {
          pool(p, sums, row, watch);
        } else if constexpr (S::kProjections > 0) {
          project(p, sums, row, watch);
        } else {
          const Cell at = position(row);
#pragma unroll
          for (int run = 0; run < Sums::kRunsPerRow; ++run)
            tiles.finish(p, at, run, sums.get(row, run), sides[row][run], watch);
        }
      }
    }

    // Finishes a run, and returns it as it is stored.
    template <class Params>
    auto result_of(const Params& p, Sums& sums, int row, int run, Watch& watch) {
      const Cell cell = tiles.output_cell(position(row), run, 0);
      const auto finish = [&] { return S::finish(p, cell, sums.get(row, run), sides[row][run].pieces[0], watch); };
      return cell.exists ? finish() : decltype(finish()){};
    }

    // A 2x2 maximum. In a patch, a thread's two rows are one above the other, and lane ^ 4 has the two beside them.
    template <class Params>
    void pool(const Params& p, Sums& sums, int row, Watch& watch) {
#pragma unroll
      for (int run = 0; run < Sums::kRunsPerRow; ++run) {
        const auto mine = extreme<true>(result_of(p, sums, row, run, watch), result_of(p, sums, row + 1, run, watch));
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
    void project(const Params& p, Sums& sums, int row, Watch& watch) {
      constexpr int kPixelLanes = least(kChannels / S::kRun, 4);
      constexpr int kPixelRuns = kChannels / S::kRun / kPixelLanes;
#pragma unroll
      for (int first = 0; first < Sums::kRunsPerRow; first += kPixelRuns) {
        float totals[most(S::kProjections, 1)] = {};
#pragma unroll
        for (int i = 0; i < kPixelRuns; ++i) {
          const int run = first + i;
          const auto x = widen(result_of(p, sums, row, run, watch));
#pragma unroll
          for (int output = 0; output < S::kProjections; ++output) {
            const auto weights = S::projection_weights(p, output, Sums::column_of(run) % kChannels);
#pragma unroll
            for (int e = 0; e < S::kRun; ++e) totals[output] += x[e] * weights[e];
          }
        }
        Cell cell = tiles.output_cell(position(row), first, 0);
#pragma unroll
        for (int output = 0; output < S::kProjections; ++output) {
          cell.c = output;
          const float total = across<kPixelLanes>(totals[output], [](float a, float b) { return a + b; });
          if (!cell.exists || threadIdx.x % kPixelLanes != cell.c % kPixelLanes) continue;
          S::finish_follower(p, cell, Pack<float, 1>{total + S::projection_bias(p, cell.c)}, {}, watch);
        }
      }
    }
  };

 private:
  Unsigned patches_down() const { return ceil_div<Unsigned>(sizes.height, kPatchHeight); }
  Unsigned patches_across() const { return ceil_div<Unsigned>(sizes.width, kPatchWidth); }
};

}  // namespace kiln::device
