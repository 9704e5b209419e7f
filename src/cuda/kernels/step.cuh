// What every step does besides its own work: overlap with its neighbours, and report faults.
//
// A step may start while the steps before it still run. Until wait_for_earlier_steps() it may read only weights.
// Some thread of every block must wait, so that a step's end implies the end of all that it follows.
#pragma once

#include "cuda/kernels/pack.cuh"

namespace kiln::device {

// The runner fills this in. Its layout is that of StepHeader in runtime/arguments.cpp.
struct StepHeader {
  int* fault;                 // In host memory. Takes Fault::Kind + 1.
  const char* later_weights;  // Those of a step to come, to be pulled into L2 meanwhile.
  u32 later_weight_bytes;
  u32 runs_backwards;

  // Steps take turns in direction, so that each starts on what the last one left in L2.
  Index in_order(Index index, Index count) const { return runs_backwards != 0 ? count - 1 - index : index; }
};

struct alignas(64) TensorMap {
  u64 opaque[16];
};

template <class T>
inline T* global(void* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return static_cast<T*>(pointer);
}

inline void start_step([[maybe_unused]] const StepHeader& header) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  constexpr u32 kShare = 16384;
  if (threadIdx.x != blockDim.x - 1) return;
  const u32 blocks = gridDim.x * gridDim.y * gridDim.z;
  const u32 bytes = header.later_weight_bytes;
  const u64 block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  for (u64 at = block * kShare; at < bytes; at += u64(blocks) * kShare) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(header.later_weights + at),
                 "r"(min(kShare, bytes - u32(at))));
  }
#endif
}

inline void wait_for_earlier_steps() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// One thread's record of what went wrong.
class Watch {
 public:
  // Rounds to float16, and notes a value that does not fit. A NaN counts too: weights of zero would spread it.
  template <int N>
  Pack<half, N> narrow(const Pack<float, N>& x) {
    return rounded(to_half(x));
  }

  template <int N>
  Pack<half, N> rounded(const Pack<half, N>& result) {
    if constexpr (N == 1) {
      // Not through note(): NVRTC 13.0 leaves the other half of the pair uncleared.
      if ((result[0].bits & 0x7C00) == 0x7C00) largest_ = 0x7C00;
    } else {
#pragma unroll
      for (int i = 0; i < N / 2; ++i) note(result.pairs[i]);
    }
    return result;
  }

  // An index from data, made safe to use.
  template <class T>
  Index checked(T index, Index extent) {
    const i64 from_start = scalar::is_negative(index) ? i64(index) + extent : i64(index);
    const bool fits = u64(from_start) < u64(extent);
    bad_index_ |= !fits;
    return fits ? Index(from_start) : 0;
  }

  void report(const StepHeader& header) const {
    if (bad_index_) {
      *header.fault = 2;
    } else if (is_infinite(largest_) != 0) {
      *header.fault = 1;
    }
  }

 private:
  static u32 is_infinite(u32 pair) { return ((pair & 0x7FFF7FFF) + 0x04000400) & 0x80008000; }

  void note(u32 pair) {
#if __CUDA_ARCH__ >= 860
    asm("max.NaN.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(largest_) : "r"(pair));
#else
    if (is_infinite(pair) != 0) largest_ = pair;
#endif
  }

  u32 largest_ = 0;  // Two float16 magnitudes.
  bool bad_index_ = false;
};

}  // namespace kiln::device
