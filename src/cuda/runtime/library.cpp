#include "cuda/runtime/library.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <mutex>
#include <set>

#include "plan/arena.h"
#include "support/parallel.h"

namespace kiln::cuda {
namespace {

constexpr std::size_t kLeastKernelsForWorkers = 3;

constexpr int kMostReaders = 4;  // Of saved weights: enough to keep the driver's copy busy.

std::string kernel_section(const std::string& key) { return "kernel/" + key; }
std::string weights_section(const std::string& key) { return "weights/" + key; }

template <class T>
std::shared_ptr<const T> find(const std::map<std::string, std::weak_ptr<const T>>& known, const std::string& key) {
  const auto found = known.find(key);
  return found == known.end() ? nullptr : found->second.lock();
}

Weights pack_on_host(const WeightSource& source) {
  const auto bytes = std::make_shared<std::vector<std::byte>>(source.bytes);
  source.pack(*bytes);
  return {Memory(bytes, bytes->data()), source.bytes};
}

}  // namespace

Library::Library(const Gpu& device, const Target& target, std::shared_ptr<const SectionReader> saved)
    : device_(device), target_(target), saved_(std::move(saved)) {}

std::optional<std::size_t> Library::saved_size(const std::string& section) const {
  return saved_ ? saved_->size(section) : std::nullopt;
}

std::string Library::saved_code(const std::string& key) const {
  const std::optional<std::size_t> size = saved_size(kernel_section(key));
  if (!size) throw Error("the engine lacks a kernel that its plan names; build it again");
  std::string code(*size, '\0');
  saved_->read(kernel_section(key), std::as_writable_bytes(std::span(code)));
  return code;
}

std::shared_ptr<CompilePool> Library::compilers() {
  std::shared_ptr<CompilePool> pool = compilers_.lock();
  if (!pool) compilers_ = pool = std::make_shared<CompilePool>();
  return pool;
}

std::shared_ptr<const Module> Library::make_module(const Kernel& kernel, CompilePool* pool) const {
  const std::string& key = kernel.launch.kernel;
  const CodeForm form = target_.arch == device_.target().arch ? CodeForm::kCubin : CodeForm::kPtx;
  Module module{.code = kernel.source.empty() || saved_size(kernel_section(key))
                            ? saved_code(key)
                            : compile_kernel(kernel.source, target_, form, pool)};
  if (!device_.is_present()) return std::make_shared<const Module>(std::move(module));
  const Gpu::Scope scope(device_);
  CUmodule handle = nullptr;
  KILN_CUDA(cuModuleLoadData, &handle, module.code.data());
  module.handle = device_.own(handle, driver().cuModuleUnload);
  KILN_CUDA(cuModuleGetFunction, &module.function, handle, kEntryPoint);
  int static_bytes = 0;
  KILN_CUDA(cuFuncGetAttribute, &static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, module.function);
  KILN_CUDA(cuFuncSetAttribute, module.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            target_.shared_bytes_per_block - static_bytes);
  // A multiprocessor must drain to change its split between cache and shared memory, which would stop steps
  // overlapping.
  if (target_.overlaps_launches()) {
    KILN_CUDA(cuFuncSetAttribute, module.function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
              CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
  }
  return std::make_shared<const Module>(std::move(module));
}

std::vector<std::shared_ptr<const Module>> Library::load_modules(std::span<const Kernel> kernels,
                                                                 const ProgressCallback& progress) {
  std::erase_if(modules_, [](const auto& entry) { return entry.second.expired(); });
  std::map<std::string, std::shared_ptr<const Module>> held;
  std::vector<const Kernel*> missing;
  for (const Kernel& kernel : kernels) {
    const auto [entry, is_new] = held.try_emplace(kernel.launch.kernel, find(modules_, kernel.launch.kernel));
    if (is_new && !entry->second) missing.push_back(&kernel);
  }
  const std::shared_ptr<CompilePool> pool = missing.size() >= kLeastKernelsForWorkers ? compilers() : nullptr;
  std::mutex mutex;
  std::size_t done = 0;
  parallel_for(missing.size(), 0, [&](std::size_t i) {
    const std::string& key = missing[i]->launch.kernel;
    const std::shared_ptr<const Module> module = make_module(*missing[i], pool.get());
    const std::scoped_lock lock(mutex);
    modules_[key] = held[key] = module;
    if (progress) progress("compiling kernels", ++done, missing.size());
  });
  std::vector<std::shared_ptr<const Module>> modules;
  for (const Kernel& kernel : kernels) modules.push_back(held[kernel.launch.kernel]);
  return modules;
}

// Those that are new share one allocation, since the driver would round each up. Returns all, for the caller to hold.
std::vector<std::shared_ptr<const Weights>> Library::load_weights(std::span<const Kernel> kernels) {
  std::erase_if(weights_, [](const auto& entry) { return entry.second.expired(); });
  struct Job {
    WeightSource source;
    std::size_t offset;
    bool is_saved;
  };
  std::vector<Job> jobs;
  std::vector<std::shared_ptr<const Weights>> held;
  std::set<std::string> seen;
  std::size_t total = 0;
  for (const Kernel& kernel : kernels) {
    for (std::size_t i = 0; i < kernel.launch.weights.size(); ++i) {
      const std::string& key = kernel.launch.weights[i];
      if (!seen.insert(key).second || held.emplace_back(find(weights_, key))) continue;
      const std::optional<std::size_t> saved = saved_size(weights_section(key));
      if (!saved && kernel.weights.empty()) throw Error("the engine lacks weights that its plan names; build it again");
      const auto read = [this, key](std::span<std::byte> into) { saved_->read(weights_section(key), into); };
      jobs.push_back({saved ? WeightSource{key, *saved, read} : kernel.weights[i], total, saved.has_value()});
      total += round_up(static_cast<std::int64_t>(jobs.back().source.bytes), kArenaAlignment);
    }
  }
  if (jobs.empty()) return held;
  if (!device_.is_present()) {
    std::vector<Weights> packed(jobs.size());
    parallel_for(jobs.size(), 0, [&](std::size_t i) { packed[i] = pack_on_host(jobs[i].source); });
    for (std::size_t i = 0; i < jobs.size(); ++i)
      weights_[jobs[i].source.key] = held.emplace_back(std::make_shared<const Weights>(packed[i]));
    return held;
  }

  const Memory block = device_.allocate(total);
  const auto start_of = [&](const Job& job) { return static_cast<std::byte*>(block.get()) + job.offset; };
  std::ranges::sort(jobs, std::greater{}, [](const Job& job) { return job.source.bytes; });
  Stream stream(device_);
  // Faulting fresh pages in costs more than reading them, so each thread keeps the buffer of its first, largest job.
  const int threads =
      std::ranges::all_of(jobs, &Job::is_saved) ? std::min(kMostReaders, available_cores()) : available_cores();
  std::atomic<std::size_t> next = 0;
  parallel_for(std::min<std::size_t>(threads, jobs.size()), threads, [&](std::size_t) {
    std::unique_ptr<std::byte[]> buffer;
    for (std::size_t i = next++; i < jobs.size(); i = next++) {
      if (!buffer) buffer = std::make_unique_for_overwrite<std::byte[]>(jobs[i].source.bytes);
      const std::span staging(buffer.get(), jobs[i].source.bytes);
      if (!jobs[i].is_saved) std::ranges::fill(staging, std::byte{});
      jobs[i].source.pack(staging);
      // A copy from pageable memory has read it by the time that the call returns.
      stream.upload(start_of(jobs[i]), staging.data(), staging.size());
    }
  });
  stream.wait();
  for (const Job& job : jobs) {
    weights_[job.source.key] =
        held.emplace_back(std::make_shared<const Weights>(Memory(block, start_of(job)), job.source.bytes));
  }
  return held;
}

std::vector<LoadedStep> Library::load(std::span<const Kernel> kernels, const ProgressCallback& progress) {
  // The two change no member in common.
  auto weights = std::async(std::launch::async, [&] { return load_weights(kernels); });
  const auto modules = load_modules(kernels, progress);
  const auto held = weights.get();
  std::vector<LoadedStep> steps;
  for (const Kernel& kernel : kernels) {
    LoadedStep& step = steps.emplace_back(kernel.launch, modules[steps.size()]);
    for (const std::string& key : kernel.launch.weights) step.weights.push_back(find(weights_, key));
  }
  return steps;
}

void Library::save(std::span<const LoadedStep* const> steps, const std::vector<std::string>& others,
                   SectionWriter& writer) const {
  std::set<std::string> kernels(others.begin(), others.end());
  std::set<std::string> written;
  std::optional<Stream> stream;
  if (device_.is_present()) stream.emplace(device_);
  std::vector<std::byte> staging;
  const auto contents_of = [&](const Weights& weights) -> std::span<const std::byte> {
    if (!stream) return {static_cast<const std::byte*>(weights.memory.get()), weights.bytes};
    staging.resize(weights.bytes);
    stream->download(staging.data(), weights.memory.get(), staging.size());
    stream->wait();
    return staging;
  };
  for (const LoadedStep* step : steps) {
    kernels.insert(step->launch.kernel);
    for (std::size_t i = 0; i < step->weights.size(); ++i) {
      if (!written.insert(step->launch.weights[i]).second) continue;
      writer.write(weights_section(step->launch.weights[i]), contents_of(*step->weights[i]));
    }
  }
  for (const std::string& key : kernels) {
    const std::shared_ptr<const Module> module = find(modules_, key);
    const std::string code = module ? module->code : saved_code(key);
    writer.write(kernel_section(key), std::as_bytes(std::span(code)));
  }
}

}  // namespace kiln::cuda
