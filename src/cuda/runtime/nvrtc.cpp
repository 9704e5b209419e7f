#include "cuda/runtime/nvrtc.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <nvrtc.h>

#include <algorithm>

#include "graph/check.h"

// clang-format off
#define KILN_NVRTC_FUNCTIONS(X) \
  X(nvrtcVersion) X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcCompileProgram) \
  X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog) X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN) \
  X(nvrtcGetPTXSize) X(nvrtcGetPTX) X(nvrtcGetNumSupportedArchs) X(nvrtcGetSupportedArchs)
// clang-format on

namespace kiln::cuda {
namespace {

template <class GetSize, class Get>
std::string fetch(nvrtcProgram program, GetSize get_size, Get get) {
  std::size_t size = 0;
  ensure(get_size(program, &size) == NVRTC_SUCCESS, "NVRTC gave no result");
  std::string result(size, '\0');
  ensure(get(program, result.data()) == NVRTC_SUCCESS, "NVRTC gave no result");
  return result;
}

std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers(strings.size());
  std::ranges::transform(strings, pointers.begin(), [](const std::string& text) { return text.c_str(); });
  return pointers;
}

}  // namespace

struct Nvrtc::Functions {
#define KILN_MEMBER(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  KILN_NVRTC_FUNCTIONS(KILN_MEMBER)
#undef KILN_MEMBER
};

Nvrtc::Nvrtc(const std::string& file) : api_(std::make_shared<Functions>()) {
  void* const library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw Error(dlerror());
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr) throw Error(fmt::format("{} is not NVRTC 12 or later: it lacks {}", file, name));
  };
#define KILN_FIND(name) find(api_->name, #name);
  KILN_NVRTC_FUNCTIONS(KILN_FIND)
#undef KILN_FIND
  api_->nvrtcVersion(&major_, &minor_);
  Dl_info found{};
  path_ = dladdr(reinterpret_cast<void*>(api_->nvrtcVersion), &found) != 0 ? found.dli_fname : file;
  // NVRTC opens its other half by name, which fails if their folder is not on the library path.
  const std::string folder = path_.substr(0, path_.rfind('/') + 1);
  dlopen(fmt::format("{}libnvrtc-builtins.so.{}.{}", folder, major_, minor_).c_str(), RTLD_LAZY | RTLD_LOCAL);
}

bool Nvrtc::knows(int arch) const {
  int count = 0;
  api_->nvrtcGetNumSupportedArchs(&count);
  std::vector<int> archs(count);
  api_->nvrtcGetSupportedArchs(archs.data());
  return std::ranges::count(archs, arch) > 0;
}

NvrtcResult Nvrtc::compile(const NvrtcJob& job) const {
  nvrtcProgram program = nullptr;
  ensure(
      api_->nvrtcCreateProgram(&program, job.source.c_str(), "step.cu", static_cast<int>(job.header_names.size()),
                               c_strings(job.header_texts).data(), c_strings(job.header_names).data()) == NVRTC_SUCCESS,
      "NVRTC refused a program");
  const std::unique_ptr<nvrtcProgram, decltype(api_->nvrtcDestroyProgram)> owner(&program, api_->nvrtcDestroyProgram);
  const nvrtcResult status =
      api_->nvrtcCompileProgram(program, static_cast<int>(job.options.size()), c_strings(job.options).data());
  if (status != NVRTC_SUCCESS) return {status, fetch(program, api_->nvrtcGetProgramLogSize, api_->nvrtcGetProgramLog)};
  const bool is_ptx =
      std::ranges::any_of(job.options, [](const std::string& option) { return option.starts_with("-arch=compute"); });
  return {status, is_ptx ? fetch(program, api_->nvrtcGetPTXSize, api_->nvrtcGetPTX)
                         : fetch(program, api_->nvrtcGetCUBINSize, api_->nvrtcGetCUBIN)};
}

}  // namespace kiln::cuda
