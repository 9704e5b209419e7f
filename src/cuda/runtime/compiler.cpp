#include "cuda/runtime/compiler.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <nvrtc.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <vector>

#include "cuda/generate/headers.h"
#include "cuda/runtime/disk_cache.h"
#include "graph/check.h"

// clang-format off
#define KILN_NVRTC_FUNCTIONS(X) \
  X(nvrtcVersion) X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcCompileProgram) \
  X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog) X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN) \
  X(nvrtcGetPTXSize) X(nvrtcGetPTX)
// clang-format on

namespace kiln::cuda {
namespace {

std::atomic<std::size_t> requests = 0;

struct Nvrtc {
#define KILN_MEMBER(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  KILN_NVRTC_FUNCTIONS(KILN_MEMBER)
#undef KILN_MEMBER
  int major = 0;
  int minor = 0;
};

std::vector<std::string> places_to_look() {
  if (const char* path = std::getenv("KILN_NVRTC")) return {path};
  const std::string name = "libnvrtc.so.13";
  const char* home = std::getenv("CUDA_HOME");
  return {name, fmt::format("{}/lib64/{}", home != nullptr ? home : "/usr/local/cuda", name)};
}

Nvrtc load() {
  std::string reason;
  for (const std::string& path : places_to_look()) {
    void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
      reason = dlerror();
      continue;
    }
    Nvrtc nvrtc;
    const auto find = [&]<class Function>(Function& function, const char* name) {
      function = reinterpret_cast<Function>(dlsym(library, name));
      if (function == nullptr) throw Error(fmt::format("{} is not NVRTC: it lacks {}", path, name));
    };
#define KILN_FIND(name) find(nvrtc.name, #name);
    KILN_NVRTC_FUNCTIONS(KILN_FIND)
#undef KILN_FIND
    nvrtc.nvrtcVersion(&nvrtc.major, &nvrtc.minor);
    return nvrtc;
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

template <class GetSize, class Get>
std::string fetch(nvrtcProgram program, GetSize get_size, Get get) {
  std::size_t size = 0;
  ensure(get_size(program, &size) == NVRTC_SUCCESS, "NVRTC gave no result");
  std::string result(size, '\0');
  ensure(get(program, result.data()) == NVRTC_SUCCESS, "NVRTC gave no result");
  return result;
}

std::string run_nvrtc(const std::string& source, const std::vector<const char*>& options, CodeForm form) {
  const Nvrtc& api = nvrtc();
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const EmbeddedFile& file : kernel_headers()) {
    names.push_back(file.name.data());  // NOLINT(bugprone-suspicious-stringview-data-usage): both end in a null.
    texts.push_back(file.text.data());  // NOLINT(bugprone-suspicious-stringview-data-usage)
  }
  nvrtcProgram program = nullptr;
  ensure(api.nvrtcCreateProgram(&program, source.c_str(), "step.cu", static_cast<int>(names.size()), texts.data(),
                                names.data()) == NVRTC_SUCCESS,
         "NVRTC refused a program");
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(&program, api.nvrtcDestroyProgram);
  const nvrtcResult result = api.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  if (result != NVRTC_SUCCESS) {
    const std::string log = fetch(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
    if (result == NVRTC_ERROR_COMPILATION) bug(fmt::format("a kernel did not compile:\n{}\n{}", log.c_str(), source));
    throw Error(fmt::format("NVRTC {}.{} failed with code {}: {}", api.major, api.minor, static_cast<int>(result),
                            log.c_str()));
  }
  return form == CodeForm::kPtx ? fetch(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX)
                                : fetch(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
}

}  // namespace

std::string compile_kernel(const std::string& source, const Target& target, CodeForm form) {
  ++requests;
  const std::string arch = fmt::format("-arch={}_{}{}", form == CodeForm::kPtx ? "compute" : "sm", target.arch,
                                       target.is_hopper() ? "a" : "");
  // NVRTC's own cache would start the driver, and store every kernel a second time.
  const std::vector<const char*> options{arch.c_str(), "-std=c++20", "-default-device", "-no-cache", "-minimal", "-w"};
  std::string key = fmt::format("{} NVRTC {}.{}", key_of_source(source), nvrtc().major, nvrtc().minor);
  for (const char* option : options) key += option;
  if (std::optional<std::string> cached = read_cached(key)) return std::move(*cached);
  std::string code = run_nvrtc(source, options, form);
  write_cached(key, code);
  return code;
}

std::size_t kernels_requested() { return requests; }

}  // namespace kiln::cuda
