// The tuner's test data: fills a buffer with repeatable noise, and compares two results.
#pragma once

#include "cuda/kernels/cooperate.cuh"

namespace kiln::device {

enum class SampleKind : u32 { kBytes, kFloat16, kFloat32 };

// Between -1 and 1. Bytes are zeros, since they may be indices.
inline float noise(u64 index, SampleKind kind) {
  if (kind == SampleKind::kBytes) return 0;
  u64 bits = (index + 1) * 0x9E3779B97F4A7C15ULL;
  bits = (bits ^ bits >> 29) * 0xBF58476D1CE4E5B9ULL;
  return (int(bits >> 53) - 1024) / 1024.0F;
}

inline float sample_at(const void* buffer, u64 index, SampleKind kind) {
  if (kind == SampleKind::kBytes) return static_cast<const unsigned char*>(buffer)[index];
  if (kind == SampleKind::kFloat16) return widen(load<1>(static_cast<const half*>(buffer) + index))[0];
  return static_cast<const float*>(buffer)[index];
}

struct SampleJob {
  void* buffer;
  const void* expected;  // Null to fill `buffer`, else to compare with it.
  double* sums;          // Of squares: the differences', then the expected values'.
  u64 count;
  SampleKind kind;
};

// An expected element that still holds its noise was not computed, and is passed over.
inline void run_sample_job(const SampleJob& job) {
  float gap = 0;
  float size = 0;
  for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < job.count; i += gridDim.x * blockDim.x) {
    const float fill = noise(i, job.kind);
    if (job.expected != nullptr) {
      const float want = sample_at(job.expected, i, job.kind);
      if (want == fill || !(scalar::abs(want) < 1e15F)) continue;
      const float difference = sample_at(job.buffer, i, job.kind) - want;
      gap += difference * difference;
      size += want * want;
    } else if (job.kind == SampleKind::kBytes) {
      static_cast<unsigned char*>(job.buffer)[i] = 0;
    } else if (job.kind == SampleKind::kFloat16) {
      store(static_cast<half*>(job.buffer) + i, to_half(Pack<float, 1>{fill}));
    } else {
      static_cast<float*>(job.buffer)[i] = fill;
    }
  }
  if (job.expected == nullptr) return;
  const auto add = [](double a, double b) { return a + b; };
  const double gaps = across<32>(double(gap), add);
  const double sizes = across<32>(double(size), add);
  if (threadIdx.x % 32 != 0) return;
  atomicAdd(job.sums, gaps);
  atomicAdd(job.sums + 1, sizes);
}

}  // namespace kiln::device
