#include "cuda/runtime/compiler.h"

#include <fmt/format.h>
#include <nvrtc.h>

#include <atomic>
#include <cstdlib>
#include <vector>

#include "cuda/generate/headers.h"
#include "cuda/runtime/disk_cache.h"
#include "graph/check.h"

namespace kiln::cuda {
namespace {

std::atomic<std::size_t> requests = 0;

std::vector<std::string> places_to_look() {
  if (const char* path = std::getenv("KILN_NVRTC")) return {path};
  const std::string name = "libnvrtc.so.13";
  const char* home = std::getenv("CUDA_HOME");
  return {name, fmt::format("{}/lib64/{}", home != nullptr ? home : "/usr/local/cuda", name)};
}

Nvrtc load() {
  std::string reason;
  for (const std::string& path : places_to_look()) {
    try {
      return Nvrtc(path);
    } catch (const Error& error) {
      reason = error.what();
    }
  }
  throw Error(
      fmt::format("a GPU kernel has to be compiled, and NVRTC cannot be loaded ({})\n"
                  "  hint: install CUDA 13's NVRTC (pip install nvidia-cuda-nvrtc), and set KILN_NVRTC to its "
                  "libnvrtc.so.13 if it is\n"
                  "        not on the library path; or run an engine that was built for this GPU; or pass --device cpu",
                  reason));
}

const Nvrtc& nvrtc() {
  static const Nvrtc loaded = load();
  return loaded;
}

std::string run_nvrtc(NvrtcJob job, CompilePool* pool) {
  for (const EmbeddedFile& file : kernel_headers()) {
    job.header_names.emplace_back(file.name);
    job.header_texts.emplace_back(file.text);
  }
  NvrtcResult result = pool != nullptr ? pool->compile(nvrtc(), job) : nvrtc().compile(job);
  if (result.status == NVRTC_SUCCESS) return std::move(result.output);
  const char* const log = result.output.c_str();
  if (result.status == NVRTC_ERROR_COMPILATION) bug(fmt::format("a kernel did not compile:\n{}\n{}", log, job.source));
  throw Error(fmt::format("NVRTC {}.{} failed with code {}: {}", nvrtc().major(), nvrtc().minor(), result.status, log));
}

}  // namespace

std::string compile_kernel(const std::string& source, const Target& target, CodeForm form, CompilePool* pool) {
  ++requests;
  const std::string arch = fmt::format("-arch={}_{}{}", form == CodeForm::kPtx ? "compute" : "sm", target.arch,
                                       target.is_hopper() ? "a" : "");
  // NVRTC's own cache would start the driver, and store every kernel a second time.
  const std::vector<std::string> options{arch, "-std=c++20", "-default-device", "-no-cache", "-minimal", "-w"};
  std::string key = fmt::format("{} NVRTC {}.{}", key_of_source(source), nvrtc().major(), nvrtc().minor());
  for (const std::string& option : options) key += option;
  if (std::optional<std::string> cached = read_cached(key)) return std::move(*cached);
  std::string code = run_nvrtc({source, options}, pool);
  write_cached(key, code);
  return code;
}

std::size_t kernels_requested() { return requests; }

}  // namespace kiln::cuda
