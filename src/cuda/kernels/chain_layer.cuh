// One layer of a tile chain: reads the region L::From, and writes its own region, or memory, or both.
//
// Convolutions go to the warps in items of L::kTiles * 16 pixels by L::kColumns channels. Weights lie in shared memory
// in the order of the tensor cores' registers.
#pragma once

#include "cuda/kernels/chain_region.cuh"

namespace kiln::device {

enum class LayerKind { kStem, kDense, kDepthwise, kMaxPool };

inline u32 max_of_pairs(u32 a, u32 b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
#else
  const auto x = widen(Pack<half, 2>{a});
  const auto y = widen(Pack<half, 2>{b});
  return to_half(Pack<float, 2>{scalar::max(x[0], y[0]), scalar::max(x[1], y[1])}).pairs[0];
#endif
}

template <class L>
struct ChainLayer {
  using From = typename L::From;
  using Out = Region<L>;
  using Sums = Fragments<L::kTiles, L::kColumns, L::kRun>;
  using Run = Pack<float, L::kRun>;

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
      if constexpr (L::kKind == LayerKind::kDepthwise) add_depthwise(sums, windows, records, first_column(item));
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

  // Runs the epilogue on kRuns runs of one pixel. `run(i)` gives each one's sums, and `column(i)` its first channel.
  template <int kRuns, class Params, class GetRun, class GetColumn>
  static void finish(const Params& p, const Corner& corner, u32 pixel, GetRun run, GetColumn column, const Sides* sides,
                     Watch& watch) {
    Cell at = Out::cell(corner, pixel);
    if (at.exists) {
      at.exists = L::kIsLast || Out::is_core(pixel);
#pragma unroll
      for (int i = 0; i < kRuns; ++i) {
        Run values = run(i);
#pragma unroll
        for (int piece = 0; piece < kPieces; ++piece) {
          at.c = Out::first_channel() + column(i) + piece * L::kPieceChannels;
          auto& part = reinterpret_cast<Pack<float, L::kPieceChannels>*>(&values)[piece];
          part = is_channel(at.c) ? L::finish(p, at, part, sides[i].pieces[piece], watch)
                                  : Pack<float, L::kPieceChannels>{};
        }
        if constexpr (!L::kIsLast)
          shared_at<Pack<half, L::kRun>>(Out::address(pixel, column(i))) = watch.narrow(values);
      }
    } else if (!L::kIsLast && pixel < Out::kPixels) {
#pragma unroll
      for (int i = 0; i < kRuns; ++i) {
        shared_at<Pack<u32, L::kRun / 2>>(Out::address(pixel, column(i))) = spread<L::kRun / 2>(Pack<u32, 1>{L::kFill});
      }
    }
  }

  template <class Params>
  static void run(const Params& p, const Corner& corner, Watch& watch) {
    if constexpr (L::kKind == LayerKind::kMaxPool) {
      pool(p, corner, watch);
    } else {
#pragma unroll 1
      for (u32 item = threadIdx.x / 32; item < kItems; item += L::kThreads / 32) {
        const auto column = [&](int run) { return first_column(item) + Sums::column_of(run); };
        Sides sides[Sums::kRows][Sums::kRunsPerRow];
#pragma unroll
        for (int i = 0; i < Sums::kRuns; ++i) {
          const int row = i / Sums::kRunsPerRow;
          sides[row][i % Sums::kRunsPerRow] =
              fetch(p, Out::cell(corner, pixel_of(item, row)), column(i % Sums::kRunsPerRow));
        }
        Sums sums = sum(item);
#pragma unroll
        for (int row = 0; row < Sums::kRows; ++row) {
          finish<Sums::kRunsPerRow>(
              p, corner, pixel_of(item, row), [&](int run) { return sums.get(row, run); }, column, sides[row], watch);
        }
      }
    }
  }

 private:
  static bool is_channel(int channel) { return L::kImageChannels % L::kChannels == 0 || channel < L::kImageChannels; }

  // The corner of a pixel's window. Rows past the last pixel repeat it.
  static u32 window(u32 pixel) {
    pixel = min(pixel, Out::kPixels - 1);
    return Region<From>::address(pixel / L::kWidth * (L::kStrideY * From::kWidth) + pixel % L::kWidth * L::kStrideX, 0);
  }

  // Taps past the last, which have weights of zero, repeat it.
  static constexpr u32 tap_offset(u32 tap) {
    tap = tap < kTaps ? tap : kTaps - 1;
    return (tap / L::kTapsX * L::kDilationY * From::kWidth + tap % L::kTapsX * L::kDilationX) * From::kPitch;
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

  // A step is 4 taps of 4 channels, and each thread reads one tap of its two pixels.
  static void add_stem(Sums& sums, u32 item, u32 records) {
    u32 windows[Sums::kRows];
#pragma unroll
    for (int row = 0; row < Sums::kRows; ++row) windows[row] = window(pixel_of(item, row));
#pragma unroll
    for (int step = 0; step < ceil_div(kTaps, 4); ++step) {
      const u32 offset = tap_offset(step * 4 + threadIdx.x % 4);
      u32 rows[L::kTiles][4];
#pragma unroll
      for (int row = 0; row < Sums::kRows; ++row) {
        const auto channels = shared_at<Pack<u32, 2>>(windows[row] + offset);
        rows[row / 2][row % 2] = channels[0];
        rows[row / 2][row % 2 + 2] = channels[1];
      }
      add_step(sums, rows, records, step);
    }
  }

  // A step is 2 taps of 8 channels, times two diagonal matrices. That wastes 7 products in 8, and still takes a fifth
  // of the instructions that converting and multiplying one by one would.
  static void add_depthwise(Sums& sums, const u32 (&windows)[L::kTiles], u32 record, int first_channel) {
    const u32 channel = threadIdx.x % 32 / 4;
    // Selectors that put a tap's weight where this thread has a cell of the diagonal, and zeros elsewhere.
    const u32 first_tap = channel / 2 != threadIdx.x % 4 ? 0x4444 : channel % 2 == 0 ? 0x4410 : 0x1044;
    const u32 second_tap = channel / 2 != threadIdx.x % 4 ? 0x4444 : channel % 2 == 0 ? 0x4432 : 0x3244;
#pragma unroll
    for (int step = 0; step < ceil_div(kTaps, 2); ++step) {
      const u32 offset = first_channel * 2 + (threadIdx.x & 16 ? tap_offset(2 * step + 1) : tap_offset(2 * step));
      const auto taps = shared_at<Pack<u32, 2>>(record + step * 64 + channel * 8);
#pragma unroll
      for (int block = 0; block < 2; ++block) {
        const u32 diagonals[2] = {__byte_perm(taps[block], 0, first_tap), __byte_perm(taps[block], 0, second_tap)};
#pragma unroll
        for (int tile = 0; tile < L::kTiles; ++tile) {
          u32 rows[4];
          load_matrices<4>(rows, windows[tile] + offset + block * 16);
          mma<half>(&sums.sums[tile][block * 4], rows, diagonals);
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
      const auto maximum = [&](int /*run*/) {
        auto largest = shared_at<Pack<half, 8>>(window(pixel) + column * 2);
#pragma unroll
        for (int tap = 1; tap < kTaps; ++tap) {
          const auto next = shared_at<Pack<half, 8>>(window(pixel) + column * 2 + tap_offset(tap));
#pragma unroll
          for (int i = 0; i < 4; ++i) largest.pairs[i] = max_of_pairs(largest.pairs[i], next.pairs[i]);
        }
        return widen(largest);
      };
      const Sides sides = fetch(p, Out::cell(corner, pixel), column);
      finish<1>(p, corner, pixel, maximum, [&](int /*run*/) { return column; }, &sides, watch);
    }
  }
};

}  // namespace kiln::device
