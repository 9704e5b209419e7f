#include "cuda/runtime/compiler.h"

#include <fmt/format.h>
#include <nvrtc.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>
#include <vector>

#include "cuda/generate/headers.h"
#include "cuda/runtime/disk_cache.h"
#include "graph/check.h"

namespace kiln::cuda {
namespace {

std::atomic<std::size_t> requests = 0;

std::vector<std::string> places_to_look() {
  if (const char* path = std::getenv("KILN_NVRTC"); path != nullptr && *path != '\0') return {path};
  const char* home = std::getenv("CUDA_HOME");
  std::vector<std::string> places;
  for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12"}) {
    places.emplace_back(name);
    places.push_back(fmt::format("{}/lib64/{}", home != nullptr ? home : "/usr/local/cuda", name));
  }
  return places;
}

// Empty if it suits.
std::string objection_to(const Nvrtc& nvrtc, const Target& target) {
  if (nvrtc.major() < 12) return "is too old";
  if (target.is_hopper() && !nvrtc.is_at_least(12, 1)) return "is too old for sm_90";  // It lacks st.async.
  if (!nvrtc.knows(target.arch)) return fmt::format("cannot compile for sm_{}", target.arch);
  if (target.driver_major != 0 && nvrtc.major() > target.driver_major)
    return fmt::format("is newer than the driver, which is for CUDA {}", target.driver_major);
  return {};
}

Nvrtc find_nvrtc(const Target& target) {
  std::string reasons;
  for (const std::string& place : places_to_look()) {
    try {
      Nvrtc nvrtc(place);
      const std::string objection = objection_to(nvrtc, target);
      if (objection.empty()) return nvrtc;
      reasons += fmt::format("  {}: NVRTC {}.{} {}\n", nvrtc.path(), nvrtc.major(), nvrtc.minor(), objection);
    } catch (const Error& error) {
      reasons += fmt::format("  {}\n", error.what());
    }
  }
  // CUDA 13 dropped the cards before Turing.
  const bool needs_12 = target.arch < 75 || target.driver_major == 12;
  throw Error(
      fmt::format("a GPU kernel has to be compiled, and no suitable NVRTC can be loaded\n{0}"
                  "  hint: install CUDA {1}'s NVRTC (pip install nvidia-cuda-nvrtc{2}), and set KILN_NVRTC to its "
                  "libnvrtc.so.{1} if it is\n"
                  "        not on the library path; or run an engine that was built for this GPU; or pass --device cpu",
                  reasons, needs_12 ? 12 : 13, needs_12 ? "-cu12" : ""));
}

const Nvrtc& nvrtc_for(const Target& target) {
  static std::mutex mutex;
  static std::map<std::pair<int, int>, Nvrtc> found;
  const std::scoped_lock lock(mutex);
  const std::pair key(target.arch, target.driver_major);
  if (!found.contains(key)) found.emplace(key, find_nvrtc(target));
  return found.at(key);
}

std::vector<std::string> options_for(const Nvrtc& nvrtc, const Target& target, CodeForm form) {
  std::vector<std::string> options{fmt::format("-arch={}_{}{}", form == CodeForm::kPtx ? "compute" : "sm", target.arch,
                                               target.is_hopper() ? "a" : ""),
                                   "-std=c++20", "-default-device", "-w"};
  if (nvrtc.is_at_least(12, 4)) options.emplace_back("-minimal");
  // NVRTC's own cache would start the driver, and store every kernel a second time.
  if (nvrtc.is_at_least(12, 9)) options.emplace_back("-no-cache");
  return options;
}

std::string run_nvrtc(const Nvrtc& nvrtc, NvrtcJob job, CompilePool* pool) {
  for (const EmbeddedFile& file : kernel_headers()) {
    job.header_names.emplace_back(file.name);
    job.header_texts.emplace_back(file.text);
  }
  NvrtcResult result = pool != nullptr ? pool->compile(nvrtc, job) : nvrtc.compile(job);
  if (result.status == NVRTC_SUCCESS) return std::move(result.output);
  const char* const log = result.output.c_str();
  if (result.status == NVRTC_ERROR_COMPILATION) bug(fmt::format("a kernel did not compile:\n{}\n{}", log, job.source));
  throw Error(fmt::format("NVRTC {}.{} failed with code {}: {}", nvrtc.major(), nvrtc.minor(), result.status, log));
}

}  // namespace

std::string compile_kernel(const std::string& source, const Target& target, CodeForm form, CompilePool* pool) {
  ++requests;
  const Nvrtc& nvrtc = nvrtc_for(target);
  const std::vector<std::string> options = options_for(nvrtc, target, form);
  std::string key = fmt::format("{} NVRTC {}.{}", key_of_source(source), nvrtc.major(), nvrtc.minor());
  for (const std::string& option : options) key += option;
  if (std::optional<std::string> cached = read_cached(key)) return std::move(*cached);
  std::string code = run_nvrtc(nvrtc, {source, options}, pool);
  write_cached(key, code);
  return code;
}

std::size_t kernels_requested() { return requests; }

}  // namespace kiln::cuda
