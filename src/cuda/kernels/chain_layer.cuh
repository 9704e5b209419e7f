// One layer of a tile chain: reads the region L::From, and writes its own region, or memory, or both.
//
// Convolutions go to the warps in items of L::kTiles * 16 pixels by L::kColumns channels. Weights lie in shared memory
// in the order of the tensor cores' registers.
#pragma once

#include "cuda/kernels/chain_region.cuh"

namespace kiln::device {

enum class LayerKind { kStem, kDense, kDepthwise, kMaxPool };

template <class L>
struct ChainLayer {
  using From = typename L::From;
  using Out = Region<L>;
  using Sums = Fragments<L::kTiles, L::kColumns, L::kRun>;

  static constexpr int kTaps = L::kTapsY * L::kTapsX;
  static constexpr int kColumnItems = L::kChannels / L::kColumns;
  static constexpr int kItems = ceil_div(Out::kPixels, 16 * L::kTiles) * kColumnItems;
  static constexpr int kPieces = L::kRun / L::kPieceChannels;

  struct Sides {
    typename L::Side pieces[kPieces];
  };

  // Weights are a record of L::kRecordBytes for every 16 channels. A layer that reads a slice of the channels needs
  // only its slice of each record.
  static void load_weights(const char* weights) {
    if constexpr (L::kKind != LayerKind::kMaxPool) {
      constexpr int kRecordPieces = L::kRecordBytes / 16;
      const char* const bias = weights + L::kPackedBias + Out::first_channel() * 4;
      for (int piece = threadIdx.x; piece < L::kChannels / 4; piece += L::kThreads) {
        start_copy(shared_base() + L::kBiasAddress + piece * 16, bias + piece * 16);
      }
      weights += L::kPackedWeights + Out::first_channel() / 16 * L::kPackedRecordBytes;
      if constexpr (L::kPartial) weights += blockIdx.z * L::kRecordBytes;
#pragma unroll 4
      for (u32 piece = threadIdx.x; piece < L::kChannels / 16 * kRecordPieces; piece += L::kThreads) {
        start_copy(shared_base() + L::kWeightAddress + piece * 16,
                   weights + piece / kRecordPieces * L::kPackedRecordBytes + piece % kRecordPieces * 16);
      }
    }
  }

  static int first_column(u32 item) { return item % kColumnItems * L::kColumns; }
  static u32 first_pixel(u32 item) { return item / kColumnItems * 16 * L::kTiles; }
  static u32 pixel_of(u32 item, int row) { return first_pixel(item) + row * 8 + threadIdx.x % 32 / 4; }

  static Sums sum(u32 item) {
    Sums sums;
    sums.start_from(&shared_at<float>(shared_base() + L::kBiasAddress) + first_column(item),
                    !L::kPartial || blockIdx.z == 0);
    const u32 records = shared_base() + L::kWeightAddress + first_column(item) / 16 * L::kRecordBytes;
    if constexpr (L::kKind == LayerKind::kStem) {
      add_stem(sums, item, records);
    } else {
      u32 windows[L::kTiles];
#pragma unroll
      for (int tile = 0; tile < L::kTiles; ++tile)
        windows[tile] = window(first_pixel(item) + tile * 16 + threadIdx.x % 16);
      if constexpr (L::kKind == LayerKind::kDense) add_dense(sums, windows, records);
      if constexpr (L::kKind == LayerKind::kDepthwise) {
        if constexpr (L::kRun == 2) add_depthwise(sums, windows, records, first_column(item));
        if constexpr (L::kRun == 4) add_depthwise_in_runs(sums, windows, records, first_column(item));
      }
    }
    return sums;
  }

  template <class Params>
  static Sides fetch(const Params& p, Cell at, int column) {
    Sides sides = {};
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      at.c = Out::first_channel() + column + piece * L::kPieceChannels;
      if (at.exists && is_channel(at.c)) sides.pieces[piece] = L::fetch(p, at);
    }
    return sides;
  }

  // Runs the epilogue on one run of a cell that exists, or else of a pixel within the image, and returns the first
  // piece.
  template <class Params, class T>
  static auto finish(const Params& p, Cell at, int column, const Pack<T, L::kRun>& run, const Sides& sides,
                     Watch& watch) {
    const auto piece = [&](int i) {
      at.c = Out::first_channel() + column + i * L::kPieceChannels;
      const auto& part = reinterpret_cast<const Pack<T, L::kPieceChannels>*>(&run)[i];
      const auto finish = [&] { return L::finish(p, at, part, sides.pieces[i], watch); };
      return is_channel(at.c) ? finish() : decltype(finish()){};
    };
#pragma unroll
    for (int i = 1; i < kPieces; ++i) piece(i);
    return piece(0);
  }

  template <class Params>
  static void run(const Params& p, const Corner& corner, Watch& watch) {
    if constexpr (L::kKind == LayerKind::kMaxPool) {
      pool(p, corner, watch);
    } else {
#pragma unroll 1
      for (u32 item = threadIdx.x / 32; item < kItems; item += L::kThreads / 32) {
        Sides sides[Sums::kRows][Sums::kRunsPerRow];
#pragma unroll
        for (int i = 0; i < Sums::kRuns; ++i) {
          const int row = i / Sums::kRunsPerRow;
          const int run = i % Sums::kRunsPerRow;
          sides[row][run] = fetch(p, Out::cell(corner, pixel_of(item, row)), first_column(item) + Sums::column_of(run));
        }
        Sums sums = sum(item);
        if constexpr (L::kIsLast) {
          write_item(p, corner, item, sums, sides, watch);
        } else {
          keep_item(p, corner, item, sums, sides, watch);
        }
      }
    }
  }

 private:
  using ItemSides = Sides[Sums::kRows][Sums::kRunsPerRow];

  template <class Params>
  static void write_item(const Params& p, const Corner& corner, u32 item, Sums& sums, const ItemSides& sides,
                         Watch& watch) {
#pragma unroll
    for (int row = 0; row < Sums::kRows; ++row) {
      const Cell at = Out::cell(corner, pixel_of(item, row));
      if (!at.exists) continue;
#pragma unroll
      for (int run = 0; run < Sums::kRunsPerRow; ++run) {
        finish(p, at, first_column(item) + Sums::column_of(run), sums.get(row, run), sides[row][run], watch);
      }
    }
  }

  // Every pixel is finished and stored with no branch. The few that lie outside the image are then overwritten.
  template <class Params>
  static void keep_item(const Params& p, const Corner& corner, u32 item, Sums& sums, const ItemSides& sides,
                        Watch& watch) {
#pragma unroll
    for (int tile = 0; tile < L::kTiles; ++tile) {
      Pack<half, L::kRun> results[Sums::kRunsPerRow][2];
#pragma unroll
      for (int i = 0; i < 2 * Sums::kRunsPerRow; ++i) {
        const int row = 2 * tile + i % 2;
        results[i / 2][i % 2] =
            finish(p, Out::cell_to_keep(corner, pixel_of(item, row)), first_column(item) + Sums::column_of(i / 2),
                   sums.get(row, i / 2), sides[row][i / 2], watch);
      }
      store_tile(item, tile, results);
    }
    if (!L::kIsPadded || Out::is_within_image(corner)) return;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 16 * L::kTiles; i += 32) {
      const u32 pixel = first_pixel(item) + i + threadIdx.x % 32;
      if (i + threadIdx.x % 32 >= 16 * L::kTiles || pixel >= Out::kPixels || Out::cell(corner, pixel).exists) continue;
#pragma unroll
      for (int column = 0; column < L::kColumns; column += 8) {
        shared_at<Pack<half, 8>>(Out::address(pixel, first_column(item) + column)) = filled_with<8>(L::kFill);
      }
    }
  }

  static void store_tile(u32 item, int tile, const Pack<half, L::kRun> (&results)[Sums::kRunsPerRow][2]) {
#if __CUDA_ARCH__ >= 900
    if constexpr (L::kRun == 2) {
      // Regions have room for whole tiles.
      const u32 first = first_pixel(item) + tile * 16;
      if (Out::kPixels % (16 * L::kTiles) != 0 && first >= Out::kPixels) return;
      const u32 to = Out::address(first + threadIdx.x % 16, first_column(item)) + (threadIdx.x & 16);
#pragma unroll
      for (int run = 0; run < Sums::kRunsPerRow; run += 2)
        store_matrices(to + run * 16, results[run][0].pairs[0], results[run][1].pairs[0], results[run + 1][0].pairs[0],
                       results[run + 1][1].pairs[0]);
      return;
    }
#endif
#pragma unroll
    for (int i = 0; i < 2 * Sums::kRunsPerRow; ++i) {
      const u32 pixel = pixel_of(item, 2 * tile + i % 2);
      const u32 to = Out::address(pixel, first_column(item) + Sums::column_of(i / 2));
      if (pixel < Out::kPixels) shared_at<Pack<half, L::kRun>>(to) = results[i / 2][i % 2];
    }
  }

  static bool is_channel(int channel) { return L::kImageChannels % L::kChannels == 0 || channel < L::kImageChannels; }

  // The corner of a pixel's window. Rows past the last pixel repeat it.
  static u32 window(u32 pixel) {
    pixel = min(pixel, Out::kPixels - 1);
    return Region<From>::address(
        pixel / L::kWidth * (L::kStrideY * From::kWidth) + Out::x_of(pixel) * (From::kDealt ? 1 : L::kStrideX), 0);
  }

  // Taps past the last, which have weights of zero, repeat it.
  static constexpr u32 tap_offset(u32 tap) {
    tap = tap < kTaps ? tap : kTaps - 1;
    return (tap / L::kTapsX * L::kDilationY * From::kWidth +
            Region<From>::place_in_line(tap % L::kTapsX * L::kDilationX)) *
           From::kPitch;
  }

  static void add_step(Sums& sums, const u32 (&rows)[L::kTiles][4], u32 records, int step) {
#pragma unroll
    for (int record = 0; record < L::kColumns / 16; ++record) {
      const auto columns =
          shared_at<Pack<u32, 4>>(records + record * L::kRecordBytes + step * 512 + threadIdx.x % 32 * 16);
#pragma unroll
      for (int i = 0; i < 2 * L::kTiles; ++i)
        mma<half>(&sums.sums[i / 2][record * 8 + i % 2 * 4], rows[i / 2], &columns[i % 2 * 2]);
    }
  }

  // A step is 16 channels of one tap.
  static void add_dense(Sums& sums, const u32 (&windows)[L::kTiles], u32 records) {
#pragma unroll(most(10 / kTaps, 1))
    for (int chunk = 0; chunk < From::kChannels / 16; ++chunk) {
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) {
        u32 rows[L::kTiles][4];
#pragma unroll
        for (int tile = 0; tile < L::kTiles; ++tile) {
          load_matrices<4>(rows[tile], windows[tile] + (threadIdx.x & 16) + chunk * 32 + tap_offset(tap));
        }
        add_step(sums, rows, records, chunk * kTaps + tap);
      }
    }
  }

  // A stem's 16 bytes of depth are two taps side by side, and a step is two such pairs.
  static void add_stem(Sums& sums, u32 item, u32 records) {
    constexpr bool kIsAligned = L::kStrideX % 2 == 0;
    u32 windows[Sums::kRows];
#pragma unroll
    for (int row = 0; row < Sums::kRows; ++row) {
      windows[row] = kIsAligned ? window(first_pixel(item) + row * 8 + threadIdx.x % 16)
                                : window(pixel_of(item, row)) + threadIdx.x % 4 * 4;
    }
#pragma unroll
    for (int step = 0; step < ceil_div(kTaps, 4); ++step) {
      const u32 offsets[2] = {tap_offset(4 * step), tap_offset(least(4 * step + 2, kTaps - 2))};
      u32 rows[L::kTiles][4];
#pragma unroll
      for (int tile = 0; tile < L::kTiles; ++tile) {
        if constexpr (kIsAligned) {
          load_matrices<4>(rows[tile], windows[2 * tile] + (threadIdx.x & 16 ? offsets[1] : offsets[0]));
        } else {
#pragma unroll
          for (int i = 0; i < 4; ++i) rows[tile][i] = shared_at<u32>(windows[2 * tile + i % 2] + offsets[i / 2]);
        }
      }
      add_step(sums, rows, records, step);
    }
  }

  // A step is 2 taps of 8 channels, times two diagonal matrices. That wastes 7 products in 8, and still takes a fifth
  // of the instructions that converting and multiplying one by one would.
  static void add_depthwise(Sums& sums, const u32 (&windows)[L::kTiles], u32 records, int first_channel) {
    const u32 channel = threadIdx.x % 32 / 4;
    // Selectors that put a tap's weight where this thread has a cell of the diagonal, and zeros elsewhere.
    const u32 first_tap = channel / 2 != threadIdx.x % 4 ? 0x4444 : channel % 2 == 0 ? 0x4410 : 0x1044;
    const u32 second_tap = channel / 2 != threadIdx.x % 4 ? 0x4444 : channel % 2 == 0 ? 0x4432 : 0x3244;
#pragma unroll
    for (int step = 0; step < ceil_div(kTaps, 2); ++step) {
      const u32 offset = first_channel * 2 + (threadIdx.x & 16 ? tap_offset(2 * step + 1) : tap_offset(2 * step));
#pragma unroll
      for (int block = 0; block < L::kColumns / 8; ++block) {
        const u32 taps =
            shared_at<Pack<u32, 2>>(records + block / 2 * L::kRecordBytes + step * 64 + channel * 8)[block % 2];
        const u32 diagonals[2] = {__byte_perm(taps, 0, first_tap), __byte_perm(taps, 0, second_tap)};
#pragma unroll
        for (int tile = 0; tile < L::kTiles; ++tile) {
          u32 rows[4];
          load_matrices<4>(rows, windows[tile] + offset + block * 16);
          mma<half>(&sums.sums[tile][block * 4], rows, diagonals);
        }
      }
    }
  }

  // For a result that goes to memory, where a run must fill its sector. A step is then one tap of 16 channels, times
  // a diagonal matrix with its columns in the order of the runs.
  static void add_depthwise_in_runs(Sums& sums, const u32 (&windows)[L::kTiles], u32 records, int first_channel) {
    const u32 column = threadIdx.x % 32 / 4;
    const auto mask = [&](int block, int upper) {
      return column / 2 * 2 + block == threadIdx.x % 4 + 4 * upper ? 0xFFFFU << column % 2 * 16 : 0;
    };
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
#pragma unroll
      for (int record = 0; record < L::kColumns / 16; ++record) {
        const auto taps = shared_at<Pack<u32, 2>>(records + record * L::kRecordBytes + tap / 2 * 64 + column * 8);
        u32 diagonals[4];
#pragma unroll
        for (int i = 0; i < 4; ++i)
          diagonals[i] = __byte_perm(taps[i / 2], 0, tap % 2 == 0 ? 0x1010 : 0x3232) & mask(i / 2, i % 2);
#pragma unroll
        for (int tile = 0; tile < L::kTiles; ++tile) {
          u32 rows[4];
          load_matrices<4>(rows,
                           windows[tile] + first_channel * 2 + (threadIdx.x & 16) + record * 32 + tap_offset(tap));
          mma<half>(&sums.sums[tile][record * 8], rows, diagonals);
          mma<half>(&sums.sums[tile][record * 8 + 4], rows, diagonals + 2);
        }
      }
    }
  }

  template <class Params>
  static void pool(const Params& p, const Corner& corner, Watch& watch) {
    constexpr int kPixelRuns = L::kChannels / 8;
#pragma unroll 1
    for (u32 index = threadIdx.x; index < Out::kPixels * kPixelRuns; index += L::kThreads) {
      const u32 pixel = index / kPixelRuns;
      const int column = index % kPixelRuns * 8;
      Cell at = Out::cell(corner, pixel);
      const Sides sides = fetch(p, at, column);
      const auto maximum = [&] {
        auto largest = shared_at<Pack<half, 8>>(window(pixel) + column * 2);
#pragma unroll
        for (int tap = 1; tap < kTaps; ++tap) {
          largest = extreme<true>(largest, shared_at<Pack<half, 8>>(window(pixel) + column * 2 + tap_offset(tap)));
        }
        return largest;
      };
      if constexpr (L::kIsLast) {
        if (at.exists) finish(p, at, column, maximum(), sides, watch);
      } else {
        shared_at<Pack<half, 8>>(Out::address(pixel, column)) =
            at.exists ? finish(p, Out::cell_to_keep(corner, pixel), column, maximum(), sides, watch)
                      : filled_with<8>(L::kFill);
      }
    }
  }
};

}  // namespace kiln::device
