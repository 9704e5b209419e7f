// A driver for one card whose memory is the host's, and which runs no kernel.
#include <cuda.h>

#include <cstdio>
#include <cstring>

#include "setting.h"

namespace {

void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

template <class T, class Value>
CUresult give(T* into, Value value) {
  *into = value;
  return CUDA_SUCCESS;
}

CUresult copy(void* to, const void* from, size_t bytes) {
  std::memcpy(to, from, bytes);
  return CUDA_SUCCESS;
}

CUresult log_edge(const char* kind) {
  std::fprintf(stderr, "stub: %s edge\n", kind);
  return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

CUresult cuInit(unsigned) { return static_cast<CUresult>(setting("STUB_INIT", CUDA_SUCCESS)); }
CUresult cuDriverGetVersion(int* version) { return give(version, setting("STUB_CUDA", 13000)); }
CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
CUresult cuDeviceGetName(char* name, int, CUdevice) { return copy(name, "Stub", sizeof "Stub"); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return give(bytes, size_t{1} << 32); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  return give(context, reinterpret_cast<CUcontext>(1));
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return give(value, setting("STUB_ARCH", 80) / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return give(value, setting("STUB_ARCH", 80) % 10);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return give(value, setting("STUB_MULTIPROCESSORS", 108));
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return give(value, 166912);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      return give(value, 167936);
    default:
      return give(value, 1);
  }
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return give(address, reinterpret_cast<CUdeviceptr>(std::calloc(bytes, 1)));
}
CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned) { return give(memory, std::calloc(bytes, 1)); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream) {
  return copy(pointer(to), from, bytes);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream) {
  return copy(to, pointer(from), bytes);
}

CUresult cuModuleLoadData(CUmodule*, const void* image) {
  const bool is_cubin = std::memcmp(image, "\177ELF", 4) == 0;
  return is_cubin && setting("STUB_LOADS_KERNELS", 1) != 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuGraphAddDependencies(CUgraph, const CUgraphNode*, const CUgraphNode*, const CUgraphEdgeData*, size_t) {
  return log_edge("typed");
}

#undef cuGraphAddDependencies
CUresult cuGraphAddDependencies(CUgraph, const CUgraphNode*, const CUgraphNode*, size_t count) {
  return count == 1 ? log_edge("plain") : CUDA_ERROR_INVALID_VALUE;
}

#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float* milliseconds, CUevent, CUevent) { return give(milliseconds, 1.0F); }
}
