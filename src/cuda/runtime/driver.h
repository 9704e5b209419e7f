// The CUDA driver, loaded on first use so that Kiln also starts where there is none.
#pragma once

#include <cuda.h>

#include <memory>
#include <string_view>

// clang-format off
#define KILN_DRIVER_FUNCTIONS(X) \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString) \
  X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetAttribute) X(cuDeviceTotalMem) \
  X(cuDevicePrimaryCtxRetain) X(cuCtxPushCurrent) X(cuCtxPopCurrent) \
  X(cuMemAlloc) X(cuMemFree) X(cuMemGetInfo) X(cuMemHostAlloc) X(cuMemFreeHost) X(cuPointerGetAttributes) \
  X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyDtoDAsync) \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventSynchronize) X(cuEventElapsedTime) \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncSetAttribute) X(cuFuncGetAttribute) \
  X(cuLaunchKernel) X(cuTensorMapEncodeTiled) X(cuTensorMapEncodeIm2col) \
  X(cuGraphCreate) X(cuGraphDestroy) X(cuGraphAddKernelNode) X(cuGraphKernelNodeSetAttribute) \
  X(cuGraphAddDependencies) X(cuGraphInstantiate) X(cuGraphExecDestroy) X(cuGraphExecKernelNodeSetParams) \
  X(cuGraphLaunch)
// clang-format on

namespace kiln::cuda {

struct Driver {
#define KILN_MEMBER(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  KILN_DRIVER_FUNCTIONS(KILN_MEMBER)
#undef KILN_MEMBER
  int version = 0;  // Of the newest CUDA that it supports: 12040 is 12.4.
};

// Loaded and initialised. Throws Error, saying what to install, if it cannot be.
const Driver& driver();

// Whether a driver is installed and sees no device, as when CUDA_VISIBLE_DEVICES hides them all.
bool driver_sees_no_device();

// Throws Error for what the machine can cause, and InternalError for the rest.
void check(CUresult result, std::string_view call);

#define KILN_CUDA(function, ...) ::kiln::cuda::check(::kiln::cuda::driver().function(__VA_ARGS__), #function)

}  // namespace kiln::cuda
