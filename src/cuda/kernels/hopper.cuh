// Hopper's asynchronous copies, the barriers that they complete on, and clusters.
#pragma once

#include "cuda/kernels/shared.cuh"
#include "cuda/kernels/step.cuh"

namespace kiln::device {

struct Barrier {
  u32 address;

  void init(u32 arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }
  void arrive_expecting(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  void wait(u32 parity) const {
    asm volatile("{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again;}"
                 :
                 : "r"(address), "r"(parity)
                 : "memory");
  }
};

// Makes freshly initialised barriers usable by the copy engine, and by the block or its whole cluster.
template <bool kCluster>
inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  if constexpr (kCluster) {
    asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
  }
}

inline void copy_bulk(u32 to, const void* from, u32 bytes, Barrier done) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :
               : "r"(to), "l"(from), "r"(bytes), "r"(done.address)
               : "memory");
}

inline void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

inline void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

inline void copy_box(u32 to, const TensorMap& map, int c, int x, int y, int n, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2];"
      :
      : "r"(to), "l"(&map), "r"(done.address), "r"(c), "r"(x), "r"(y), "r"(n)
      : "memory");
}

// One tap of the windows that follow the one whose corner is (x, y, n).
inline void copy_im2col(u32 to, const TensorMap& map, int c, int x, int y, int n, u16 dx, u16 dy, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
      :
      : "r"(to), "l"(&map), "r"(done.address), "r"(c), "r"(x), "r"(y), "r"(n), "h"(dx), "h"(dy)
      : "memory");
}

inline u32 in_block(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

// Partial sums on their way between the blocks of a cluster, each of which has summed a share of the depth.
//
// A parcel is N sums from each lane of a warp. Parcel i belongs to block i % blocks: every block pushes its version
// there, and the owner adds them up in a fixed order. Unlike pulling, this needs no barrier across the cluster.
template <int N, bool kPowerOfTwoBlocks>
struct PartialSums {
  static constexpr int kWords = least(N, 4);
  static constexpr int kParcelBytes = 32 * N * 4;
  static constexpr int kMaxBlocks = 8;

  u32 room;
  Barrier arrived;
  u32 rank;
  u32 blocks;

  u32 owned(u32 parcels) const { return (parcels + blocks - 1 - rank) / blocks; }
  u32 parcel_in(u32 slot) const { return slot * blocks + rank; }
  // By one thread, once.
  void expect(u32 parcels) const { arrived.arrive_expecting(owned(parcels) * blocks * kParcelBytes); }

  void send(u32 parcel, const Pack<float, N>& sums) const {
    const u32 owner = kPowerOfTwoBlocks ? parcel & (blocks - 1) : parcel % blocks;
    const u32 to = in_block(room + (parcel - owner + rank) * kParcelBytes + threadIdx.x % 32 * kWords * 4, owner);
    const u32 barrier = in_block(arrived.address, owner);
#pragma unroll
    for (int e = 0; e < N; e += kWords) {
      if constexpr (kWords == 4) {
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];"
                     :
                     : "r"(to + e * 128), "r"(barrier), "f"(sums[e]), "f"(sums[e + 1]), "f"(sums[e + 2]),
                       "f"(sums[e + 3])
                     : "memory");
      } else {
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%2, %3}, [%1];"
                     :
                     : "r"(to), "r"(barrier), "f"(sums[0]), "f"(sums[1])
                     : "memory");
      }
    }
  }

  Pack<float, N> receive(u32 slot) const {
    arrived.wait(0);
    const u32 from = room + slot * blocks * kParcelBytes + threadIdx.x % 32 * kWords * 4;
    Pack<float, N> total = {};
#pragma unroll
    for (int block = 0; block < kMaxBlocks; ++block) {
      if (block >= blocks) continue;
#pragma unroll
      for (int e = 0; e < N; e += kWords) {
        const auto part = shared_at<Pack<float, kWords>>(from + block * kParcelBytes + e * 128);
#pragma unroll
        for (int i = 0; i < kWords; ++i) total[e + i] += part[i];
      }
    }
    return total;
  }
};

}  // namespace kiln::device
