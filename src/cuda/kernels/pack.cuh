// A few adjacent elements in registers, and their way to and from memory.
#pragma once

#include "graph/scalar.h"

namespace kiln::device {

using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;
// Each source declares Index, the type of its offsets, before it includes this.
using Unsigned = decltype(scalar::wrapping(Index()));

// For storage only: arithmetic is in float.
struct half {
  u16 bits;
};

constexpr int least(int a, int b) { return a < b ? a : b; }
constexpr int most(int a, int b) { return a > b ? a : b; }
template <class T>
constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

// A pack of one stands for the same value in every lane.
template <class T, int N>
struct alignas(least(sizeof(T) * N, 16)) Pack {
  T lanes[N];
  T& operator[](int lane) { return lanes[N == 1 ? 0 : lane]; }
  const T& operator[](int lane) const { return lanes[N == 1 ? 0 : lane]; }
};

template <int N>
  requires(N > 1)
struct alignas(2 * N) Pack<half, N> {
  u32 pairs[N / 2];
};

template <int N, class T, int M>
inline Pack<T, N> spread(const Pack<T, M>& x) {
  Pack<T, N> result;
#pragma unroll
  for (int e = 0; e < N; ++e) result[e] = x[e];
  return result;
}

template <class T>
inline T from_bits(u64 bits) {
  if constexpr (scalar::kSame<T, float>) {
    return __uint_as_float(u32(bits));
  } else if constexpr (scalar::kSame<T, double>) {
    return __longlong_as_double(bits);
  } else {
    return T(bits);
  }
}

template <class T, int N>
inline Pack<T, N> widen(const Pack<T, N>& x) {
  return x;
}

template <int N>
inline Pack<float, N> widen(const Pack<half, N>& x) {
  Pack<float, N> result;
  if constexpr (N == 1) {
    asm("cvt.f32.f16 %0, %1;" : "=f"(result[0]) : "h"(x[0].bits));
  } else {
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      asm("{.reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
          : "=f"(result[2 * i]), "=f"(result[2 * i + 1])
          : "r"(x.pairs[i]));
    }
  }
  return result;
}

template <int N>
inline Pack<half, N> to_half(const Pack<float, N>& x) {
  Pack<half, N> result;
  if constexpr (N == 1) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result[0].bits) : "f"(x[0]));
  } else {
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
#if __CUDA_ARCH__ >= 800
      asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(result.pairs[i]) : "f"(x[2 * i]), "f"(x[2 * i + 1]));
#else
      asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
          : "=r"(result.pairs[i])
          : "f"(x[2 * i]), "f"(x[2 * i + 1]));
#endif
    }
  }
  return result;
}

// The lane-wise maximum or minimum. Like scalar::max, it passes a NaN on.
template <bool kLargest, class T, int N>
inline Pack<T, N> extreme(Pack<T, N> a, const Pack<T, N>& b) {
  if constexpr (!scalar::kSame<T, half>) {
#pragma unroll
    for (int e = 0; e < N; ++e) a[e] = kLargest ? scalar::max(a[e], b[e]) : scalar::min(a[e], b[e]);
  } else {
#if __CUDA_ARCH__ >= 800
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      if constexpr (kLargest) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a.pairs[i]) : "r"(b.pairs[i]));
      if constexpr (!kLargest) asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(a.pairs[i]) : "r"(b.pairs[i]));
    }
#else
    a = to_half(extreme<kLargest>(widen(a), widen(b)));
#endif
  }
  return a;
}

template <int N>
inline Pack<half, N> filled_with(u16 bits) {
  Pack<half, N> result;
#pragma unroll
  for (u32& pair : result.pairs) pair = bits * 0x10001U;
  return result;
}

template <int N>
inline Pack<half, N> relu_to_half(const Pack<float, N>& x) {
#if __CUDA_ARCH__ >= 800
  Pack<half, N> result;
#pragma unroll
  for (int i = 0; i < N / 2; ++i) {
    asm("cvt.rn.relu.f16x2.f32 %0, %2, %1;" : "=r"(result.pairs[i]) : "f"(x[2 * i]), "f"(x[2 * i + 1]));
  }
  return result;
#else
  return to_half(extreme<true>(x, Pack<float, N>{}));
#endif
}

template <int N, class T>
inline Pack<T, N> load(const T* from) {
  return *reinterpret_cast<const Pack<T, N>*>(from);
}

template <int N, class T>
inline auto load_strided(const T* from, Index stride) {
  auto result = spread<N>(widen(load<1>(from)));
#pragma unroll
  for (int e = 1; e < N; ++e) result[e] = widen(load<1>(from + e * stride))[0];
  return result;
}

template <int N, class T>
inline void store(T* to, const Pack<T, N>& x) {
  *reinterpret_cast<Pack<T, N>*>(to) = x;
}

template <int N, class T>
inline void store_strided(T* to, Index stride, const Pack<T, N>& x) {
#pragma unroll
  for (int e = 0; e < N; ++e) {
    if constexpr (scalar::kSame<T, half> && N > 1) {
      to[e * stride].bits = x.pairs[e / 2] >> (e % 2 * 16);
    } else {
      to[e * stride] = x[e];
    }
  }
}

}  // namespace kiln::device
