// Reductions over the threads that share one result.
#pragma once

#include "cuda/kernels/pack.cuh"

namespace kiln::device {

template <class T>
inline T exchange(T value, int lane_mask) {
  u32 words[ceil_div<int>(sizeof(T), 4)] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (u32& word : words) word = __shfl_xor_sync(~0U, word, lane_mask);
  memcpy(&value, words, sizeof(T));
  return value;
}

// Combines the values of kParts adjacent threads, in a fixed order, and gives all of them the result.
// Every thread of the block must call it. More than a warp's worth must be the whole block.
template <int kParts, class T, class Combine>
inline T across(T value, Combine combine) {
#pragma unroll
  for (int mask = 1; mask < least(kParts, 32); mask *= 2) value = combine(value, exchange(value, mask));
  if constexpr (kParts > 32) {
    __shared__ T of_warp[kParts / 32];
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warp[threadIdx.x % (kParts / 32)];
    __syncthreads();
#pragma unroll
    for (int mask = 1; mask < kParts / 32; mask *= 2) value = combine(value, exchange(value, mask));
  }
  return value;
}

// A place in a ranking. The higher key comes first, and the lower index wins a tie.
struct Ranked {
  u64 key;
  i64 index;

  static Ranked none() { return {0, scalar::highest<i64>()}; }
  bool is_none() const { return index == scalar::highest<i64>(); }
  bool precedes(const Ranked& other) const { return key > other.key || (key == other.key && index < other.index); }
};

inline Ranked first_of(const Ranked& a, const Ranked& b) { return a.precedes(b) ? a : b; }

// Orders as the values do, with NaN above all.
template <class T>
inline u64 rank_key(T x) {
  constexpr u64 kSign = 1ULL << 63;
  if constexpr (scalar::kSame<T, float>) {
    const u32 bits = __float_as_uint(x + 0.0F);
    return scalar::is_nan(x) ? ~0ULL : bits >> 31 ? ~bits : bits | 1U << 31;
  } else if constexpr (scalar::kSame<T, double>) {
    const u64 bits = __double_as_longlong(x + 0.0);
    return scalar::is_nan(x) ? ~0ULL : bits & kSign ? ~bits : bits | kSign;
  } else {
    return scalar::kSigned<T> ? u64(i64(x)) ^ kSign : u64(x);
  }
}

}  // namespace kiln::device
