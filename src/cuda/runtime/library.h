// The kernels and packed weights on a device. Each exists once, however many steps and programs use it.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cuda/runtime/compiler.h"
#include "cuda/runtime/device.h"

namespace kiln::cuda {

struct Module {
  std::string code;
  std::shared_ptr<CUmod_st> handle;
  CUfunction function = nullptr;
};

struct Weights {
  Memory memory;  // On the host if the device is absent.
  std::size_t bytes = 0;
};

// A launch with all that it needs but activations.
struct LoadedStep {
  Launch launch;
  std::shared_ptr<const Module> module;
  std::vector<std::shared_ptr<const Weights>> weights;
};

// Not thread-safe. What it hands out lives as long as its users do.
class Library {
 public:
  // `target` may be an older GPU than the device.
  Library(const Gpu& device, const Target& target, std::shared_ptr<const SectionReader> saved);

  const Gpu& device() const { return device_; }

  // Holding this keeps the worker processes from one round of compiling to the next.
  std::shared_ptr<CompilePool> compilers();

  // A kernel may lack its source and its weights' packers if the saved sections hold them.
  std::vector<std::shared_ptr<const Module>> load_modules(std::span<const Kernel> kernels,
                                                          const ProgressCallback& progress = {});
  std::vector<LoadedStep> load(std::span<const Kernel> kernels, const ProgressCallback& progress = {});

  // Writes the steps' kernels and weights, and the kernels with the keys in `others`.
  void save(std::span<const LoadedStep* const> steps, const std::vector<std::string>& others,
            SectionWriter& writer) const;

 private:
  std::optional<std::size_t> saved_size(const std::string& section) const;
  std::string saved_code(const std::string& key) const;
  std::shared_ptr<const Module> make_module(const Kernel& kernel, CompilePool* pool) const;
  std::vector<std::shared_ptr<const Weights>> load_weights(std::span<const Kernel> kernels);

  const Gpu& device_;
  Target target_;
  std::shared_ptr<const SectionReader> saved_;
  std::weak_ptr<CompilePool> compilers_;
  std::map<std::string, std::weak_ptr<const Module>> modules_;
  std::map<std::string, std::weak_ptr<const Weights>> weights_;
};

}  // namespace kiln::cuda
