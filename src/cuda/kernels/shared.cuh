// Shared memory by address, and the warp-wide matrix instructions that read it.
#pragma once

#include "cuda/kernels/pack.cuh"

namespace kiln::device {

extern __shared__ __align__(1024) char dynamic_shared[];

inline u32 shared_base() { return u32(__cvta_generic_to_shared(dynamic_shared)); }

template <class T>
inline T& shared_at(u32 address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

// Copies 16 bytes, or writes zeros. The copy is complete after await_copies().
inline void start_copy(u32 to, const void* from, bool is_real = true) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(is_real ? 16 : 0) : "memory");
#else
  shared_at<Pack<u32, 4>>(to) = is_real ? load<4>(static_cast<const u32*>(from)) : Pack<u32, 4>{};
#endif
}

inline void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// kCount matrices of 8 rows of 16 bytes. Lane 8 * i + r gives the address of row r of matrix i.
template <int kCount>
inline void load_matrices(u32* to, u32 address) {
  if constexpr (kCount == 4) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(to[0]), "=r"(to[1])
                 : "r"(address)
                 : "memory");
  }
}

// The reverse, on Hopper.
inline void store_matrices(u32 address, u32 a, u32 b, u32 c, u32 d) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(a), "r"(b),
               "r"(c), "r"(d)
               : "memory");
}

// sum (16 x 8) += a (16 x 32 bytes) * b (8 x 32 bytes). An Element of float means TF32.
template <class Element>
inline void mma(float* sum, const u32* a, const u32* b) {
#define KILN_SUM "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
#if __CUDA_ARCH__ >= 800
#define KILN_MMA(shape, type)                                                \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : KILN_SUM                                                             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (scalar::kSame<Element, half>) {
    KILN_MMA("m16n8k16", "f16");
  } else {
    KILN_MMA("m16n8k8", "tf32");
  }
#undef KILN_MMA
#else
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : KILN_SUM
        : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(b[i]));
  }
#endif
#undef KILN_SUM
}

}  // namespace kiln::device
