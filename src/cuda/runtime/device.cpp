#include "cuda/runtime/device.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "cuda/runtime/architectures.h"

namespace kiln::cuda {
namespace {

CUdevice handle_of(int ordinal) {
  int count = 0;
  KILN_CUDA(cuDeviceGetCount, &count);
  if (ordinal < 0 || ordinal >= count)
    throw Error(fmt::format("there is no GPU {}: this machine has {}", ordinal, count));
  CUdevice device = 0;
  KILN_CUDA(cuDeviceGet, &device, ordinal);
  return device;
}

// Dense FP16 with FP32 sums. Consumer cards run that at half the rate of the rest.
double tensor_flops_per_clock(const Target& target) {
  if (!target.uses_tensor_cores()) return 0;
  return target.arch == 90 ? 4096 : target.arch == 80 ? 2048 : target.arch / 10 == 10 ? 8192 : 512;
}

}  // namespace

DeviceDescription describe_device(int ordinal) {
  const CUdevice device = handle_of(ordinal);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    KILN_CUDA(cuDeviceGetAttribute, &value, which, device);
    return value;
  };
  std::array<char, 256> name{};
  KILN_CUDA(cuDeviceGetName, name.data(), name.size(), device);
  std::size_t memory_bytes = 0;
  KILN_CUDA(cuDeviceTotalMem, &memory_bytes, device);
  const Target target{
      .arch = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
              attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
      .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .shared_bytes_per_block = std::max(attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
                                         attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)),
      .shared_bytes_per_multiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
      .driver_major = driver().version / 1000};
  if (target.arch < kOldestArch) {
    throw Error(fmt::format("{} has compute capability {}.{}, and Kiln needs 6.0 or later", name.data(),
                            target.arch / 10, target.arch % 10));
  }
  return {{.kind = "cuda",
           .name = name.data(),
           .target = plan_target(target.arch),
           .fp16_flops_per_second = tensor_flops_per_clock(target) * target.multiprocessors * 1e3 *
                                    attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
           .bytes_per_second = 2e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                               attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8,
           .memory_bytes = memory_bytes},
          target};
}

template <class Key>
const Gpu& Gpu::only_one(const Key& key) {
  static std::mutex mutex;
  // Never destroyed: an engine in another static object may outlive it.
  static auto* const devices = new std::map<Key, Gpu>;
  const std::scoped_lock lock(mutex);
  if (!devices->contains(key)) devices->emplace(key, Gpu(key));
  return devices->at(key);
}

const Gpu& Gpu::get(int ordinal) { return only_one(ordinal); }
const Gpu& Gpu::absent(const std::string& architecture) { return only_one(architecture); }

Gpu::Gpu(const std::string& architecture) {
  const Target target = typical_target(architecture);
  description_ = {{.kind = "cuda", .name = architecture, .target = plan_target(target.arch)}, target};
}

Gpu::Gpu(int ordinal) : description_(describe_device(ordinal)) {
  KILN_CUDA(cuDevicePrimaryCtxRetain, &context_, handle_of(ordinal));
}

Gpu::Scope::Scope(const Gpu& device) {
  if (!device.is_present()) {
    throw Error(fmt::format("an engine built for the target {} cannot run as it is: save it, and load the file",
                            device.info().name));
  }
  KILN_CUDA(cuCtxPushCurrent, device.context_);
}

Gpu::Scope::~Scope() {
  CUcontext popped = nullptr;
  driver().cuCtxPopCurrent(&popped);
}

Memory Gpu::allocate(std::size_t bytes) const {
  const Scope scope(*this);
  CUdeviceptr address = 0;
  const CUresult result = driver().cuMemAlloc(&address, std::max<std::size_t>(bytes, 1));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    std::size_t free = 0;
    std::size_t total = 0;
    KILN_CUDA(cuMemGetInfo, &free, &total);
    throw Error(fmt::format(
        "{} is out of memory: {} MiB more are needed, and {} of {} MiB are free; use a smaller batch, or free some",
        info().name, (bytes >> 20) + 1, free >> 20, total >> 20));
  }
  check(result, "cuMemAlloc");
  return own(reinterpret_cast<void*>(address), [](void* owned) { driver().cuMemFree(address_of(owned)); });
}

Memory Gpu::allocate_on_host(std::size_t bytes) const {
  const Scope scope(*this);
  void* memory = nullptr;
  KILN_CUDA(cuMemHostAlloc, &memory, std::max<std::size_t>(bytes, 1), CU_MEMHOSTALLOC_DEVICEMAP);
  std::memset(memory, 0, bytes);
  return own(memory, driver().cuMemFreeHost);
}

Stream::Stream(const Gpu& device) : device_(device) {
  const Gpu::Scope scope(device);
  KILN_CUDA(cuStreamCreate, &handle_, CU_STREAM_NON_BLOCKING);
  owned_ = device.own(handle_, driver().cuStreamDestroy);
}

bool Stream::is_pinned(const void* host) const {
  const Gpu::Scope scope(device_);
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned type = 0;  // Stays so for memory that the driver does not know.
  void* answer = &type;
  KILN_CUDA(cuPointerGetAttributes, 1, &attribute, &answer, address_of(host));
  return type == CU_MEMORYTYPE_HOST;
}

void Stream::upload(void* device, const void* host, std::size_t bytes) {
  const Gpu::Scope scope(device_);
  if (bytes > 0) KILN_CUDA(cuMemcpyHtoDAsync, address_of(device), host, bytes, handle_);
}

void Stream::download(void* host, const void* device, std::size_t bytes) {
  const Gpu::Scope scope(device_);
  if (bytes > 0) KILN_CUDA(cuMemcpyDtoHAsync, host, address_of(device), bytes, handle_);
}

void Stream::copy(void* to, const void* from, std::size_t bytes) {
  const Gpu::Scope scope(device_);
  if (bytes > 0) KILN_CUDA(cuMemcpyDtoDAsync, address_of(to), address_of(from), bytes, handle_);
}

void Stream::wait() {
  const Gpu::Scope scope(device_);
  KILN_CUDA(cuStreamSynchronize, handle_);
}

double Stream::time(const std::function<void()>& enqueue) {
  const Gpu::Scope scope(device_);
  for (auto& event : events_) {
    if (event) continue;
    CUevent handle = nullptr;
    KILN_CUDA(cuEventCreate, &handle, CU_EVENT_DEFAULT);
    event = device_.own(handle, driver().cuEventDestroy);
  }
  KILN_CUDA(cuEventRecord, events_[0].get(), handle_);
  enqueue();
  KILN_CUDA(cuEventRecord, events_[1].get(), handle_);
  KILN_CUDA(cuEventSynchronize, events_[1].get());
  float milliseconds = 0;
  KILN_CUDA(cuEventElapsedTime, &milliseconds, events_[0].get(), events_[1].get());
  return milliseconds / 1e3;
}

}  // namespace kiln::cuda
