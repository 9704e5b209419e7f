// Where an implicit GEMM's rows and columns lie in the output.
//
// A row is a window position. A column is an output channel or, in a transposed convolution, an output channel of one
// of the S::kPhasesY by S::kPhasesX output pixels that a window position yields.
#pragma once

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

  Cell output_cell(const Cell& at, int run, int piece) const {
    return cell_in_column(at, Sums::column_of(run) + piece * S::kWidth);
  }

  Cell cell_in_column(Cell at, u32 column) const {
    column += first_column;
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

 private:
  Unsigned patches_down() const { return ceil_div<Unsigned>(sizes.height, kPatchHeight); }
  Unsigned patches_across() const { return ceil_div<Unsigned>(sizes.width, kPatchWidth); }
};

}  // namespace kiln::device
