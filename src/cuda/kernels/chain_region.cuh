// A tile chain's regions: the part of each layer's result that one tile needs, as float16 in shared memory.
//
// A region R is R::kHeight by R::kWidth pixels of R::kPitch bytes, at R::kAddress. The pitch is an odd multiple of 16
// bytes, so that 8 pixels fall in different banks; a stem's pixels are 4 channels in 8 bytes. Pixels outside the image
// hold R::kFill, the padding of the layer that reads them.
#pragma once

#include "cuda/kernels/fragments.cuh"
#include "cuda/kernels/step.cuh"
#if __CUDA_ARCH__ >= 900
#include "cuda/kernels/hopper.cuh"
#endif

namespace kiln::device {

// The first pixel of a tile, in the last layer's result.
struct Corner {
  Index n;
  int y, x;
};

template <class R>
struct Region {
  static constexpr int kPixels = R::kHeight * R::kWidth;

  static u32 address(int pixel, int channel) { return shared_base() + R::kAddress + pixel * R::kPitch + channel * 2; }
  // The block's first channel. Each block along z has a slice of them.
  static int first_channel() { return R::kSliced ? blockIdx.z * R::kChannels : 0; }

  // With R::kDealt, a line holds its even pixels and then its odd ones, so that a stride of 2 meets no bank twice.
  static constexpr u32 kEvenPixels = (R::kWidth + 1) / 2;
  static constexpr u32 place_in_line(u32 x) { return R::kDealt ? x % 2 * kEvenPixels + x / 2 : x; }
  static u32 x_of(u32 pixel) {
    const u32 place = pixel % R::kWidth;
    return !R::kDealt ? place : place < kEvenPixels ? 2 * place : 2 * (place - kEvenPixels) + 1;
  }

  static Cell cell(const Corner& corner, u32 pixel) {
    Cell at{corner.n, corner.y * R::kScaleY - R::kOffsetY + int(pixel / R::kWidth),
            corner.x * R::kScaleX - R::kOffsetX + int(x_of(pixel))};
    at.exists = pixel < kPixels && Unsigned(at.y) < R::kImageHeight && Unsigned(at.x) < R::kImageWidth;
    return at;
  }

  // The cell, or else some cell within the image. It exists if it is this tile's to write: regions overlap their
  // neighbours'.
  static Cell cell_to_keep(const Corner& corner, u32 pixel) {
    Cell at = cell(corner, pixel);
    at.exists &= pixel / R::kWidth - R::kOffsetY < R::kCoreHeight && x_of(pixel) - R::kOffsetX < R::kCoreWidth;
    at.y = min(Unsigned(at.y), Unsigned(R::kImageHeight - 1));
    at.x = min(Unsigned(at.x), Unsigned(R::kImageWidth - 1));
    return at;
  }

  static bool is_within_image(const Corner& corner) {
    return cell(corner, 0).exists && cell(corner, kPixels - R::kWidth + place_in_line(R::kWidth - 1)).exists;
  }
};

// Fills the first region, for the next tile, in two halves: fetch() may run while the region is still being read.
template <class R, bool kCopiedWhole = R::kCopiedWhole>
struct ChainInput {
  using Input = Region<R>;
  static constexpr int kPieceChannels = least(R::kChannels, 8);
  static constexpr int kPixelPieces = R::kChannels / kPieceChannels;
  static constexpr int kRounds = ceil_div(Input::kPixels * kPixelPieces, R::kThreads);
  static constexpr bool kIsStem = R::kChannels == 4;

  Pack<float, 4> pixels[kIsStem ? kRounds : 1];

  template <class Params>
  void prepare(const Params& /*p*/) {}
  void await() {}

  template <class Params>
  void fetch(const Params& p, const Corner& corner, Watch& watch) {
    if constexpr (kIsStem) {
#pragma unroll
      for (int i = 0; i < kRounds; ++i) {
        Cell at = Input::cell(corner, i * R::kThreads + threadIdx.x);
        pixels[i] = {};
        if (!at.exists) continue;
#pragma unroll
        for (at.c = 0; at.c < R::kImageChannels; ++at.c) pixels[i][at.c] = R::source(p, at, watch);
      }
    }
  }

  template <class Params>
  void commit(const Params& p, const Corner& corner, Watch& watch) {
#pragma unroll(kIsStem ? kRounds : 4)
    for (int i = 0; i < kRounds; ++i) {
      const u32 piece = i * R::kThreads + threadIdx.x;
      if (piece >= Input::kPixels * kPixelPieces) break;
      const u32 to = Input::address(piece / kPixelPieces, piece % kPixelPieces * 8);
      if constexpr (kIsStem) {
        shared_at<Pack<half, 4>>(to) = watch.narrow(pixels[i]);
      } else {
        Cell at = Input::cell(corner, piece / kPixelPieces);
        at.c = Input::first_channel() + piece % kPixelPieces * 8;
        if (at.exists && (R::kImageChannels % 16 == 0 || at.c < R::kImageChannels)) {
          start_copy(to, R::source(p, at));
        } else {
          shared_at<Pack<half, 8>>(to) = filled_with<8>(at.exists ? 0 : R::kFill);
        }
      }
    }
  }
};

#if __CUDA_ARCH__ >= 900
template <class R>
struct ChainInput<R, true> {
  const Barrier arrived{shared_base() + 8};
  u32 parity = 0;

  // Only the thread that initialises the barrier uses it before the block's next synchronisation.
  template <class Params>
  void prepare(const Params& p) {
    if (threadIdx.x != 0) return;
    prefetch(p.map);
    arrived.init(1);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  template <class Params>
  void fetch(const Params& /*p*/, const Corner& /*corner*/, Watch& /*watch*/) {}

  template <class Params>
  void commit(const Params& p, const Corner& corner, Watch& /*watch*/) {
    if (threadIdx.x != 0) return;
    const Cell first = Region<R>::cell(corner, 0);
    arrived.arrive_expecting(Region<R>::kPixels * R::kPitch);
    copy_box(Region<R>::address(0, 0), p.map, Region<R>::first_channel(), first.x, first.y, first.n, arrived);
  }

  void await() {
    arrived.wait(parity);
    parity ^= 1;
  }
};
#endif

}  // namespace kiln::device
