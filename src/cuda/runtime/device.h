#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <memory>

#include "cuda/generate/kernel.h"
#include "cuda/runtime/driver.h"
#include "plan/backend.h"

namespace kiln::cuda {

struct DeviceDescription {
  DeviceInfo info;
  Target target;
};

DeviceDescription describe_device(int ordinal);  // Creates no context.

// Whole allocations and parts of them. The last owner frees it.
using Memory = std::shared_ptr<void>;

inline CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

// A GPU's primary context, which Kiln shares with every other library in the process and never lets go of.
class Gpu {
 public:
  static const Gpu& get(int ordinal);
  // Stands for any card of an architecture such as "sm_86". It needs no driver, and nothing can run on it.
  static const Gpu& absent(const std::string& architecture);

  // Makes the context current, and restores the caller's afterwards. Every call into the driver stands inside one.
  class Scope {
   public:
    explicit Scope(const Gpu& device);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
  };

  bool is_present() const { return context_ != nullptr; }
  const DeviceInfo& info() const { return description_.info; }
  const Target& target() const { return description_.target; }

  Memory allocate(std::size_t bytes) const;
  Memory allocate_on_host(std::size_t bytes) const;  // Zeroed, and visible to kernels at the same address.

  // Takes ownership of a driver handle. A failure to release it has nobody to go to, and is dropped.
  template <class Handle, class Release>
  std::shared_ptr<Handle> own(Handle* handle, Release release) const {
    return {handle, [this, release](Handle* owned) {
              if (driver().cuCtxPushCurrent(context_) != CUDA_SUCCESS) return;
              release(owned);
              CUcontext popped = nullptr;
              driver().cuCtxPopCurrent(&popped);
            }};
  }

 private:
  explicit Gpu(int ordinal);
  explicit Gpu(const std::string& architecture);
  template <class Key>
  static const Gpu& only_one(const Key& key);

  DeviceDescription description_;
  CUcontext context_ = nullptr;
};

class Stream : public Queue {
 public:
  explicit Stream(const Gpu& device);
  Stream(const Gpu& device, CUstream borrowed) : device_(device), handle_(borrowed) {}

  CUstream handle() const { return handle_; }

  Memory allocate(std::size_t bytes) override { return device_.allocate(bytes); }
  Memory allocate_pinned(std::size_t bytes) override { return device_.allocate_on_host(bytes); }
  bool is_pinned(const void* host) const override;
  void upload(void* device, const void* host, std::size_t bytes) override;
  void download(void* host, const void* device, std::size_t bytes) override;
  void copy(void* to, const void* from, std::size_t bytes) override;
  void wait() override;

  // The seconds that the work which `enqueue` puts on this stream takes.
  double time(const std::function<void()>& enqueue);

 private:
  const Gpu& device_;
  CUstream handle_ = nullptr;
  std::shared_ptr<CUstream_st> owned_;
  std::array<std::shared_ptr<CUevent_st>, 2> events_;
};

}  // namespace kiln::cuda
