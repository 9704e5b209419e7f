#include "cuda/runtime/driver.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <string>

#include "kiln/error.h"

namespace kiln::cuda {
namespace {

constexpr std::string_view kInstallHint = "install NVIDIA's driver 580 or later";

struct LoadedDriver {
  Driver functions;
  CUresult status = CUDA_ERROR_NOT_INITIALIZED;
  std::string problem;
};

std::string explain(const Driver& functions, CUresult result) {
  const char* name = "unknown error";
  const char* text = "";
  functions.cuGetErrorName(result, &name);
  functions.cuGetErrorString(result, &text);
  return fmt::format("{}: {}", name != nullptr ? name : "unknown error", text != nullptr ? text : "");
}

LoadedDriver load() {
  LoadedDriver loaded;
  void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    return {.problem = fmt::format("the NVIDIA driver cannot be loaded ({}); {}", dlerror(), kInstallHint)};
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr)
      loaded.problem = fmt::format("the NVIDIA driver is too old (it lacks {}); {}", name, kInstallHint);
  };
  // cuda.h renames functions to their current versions by macro, so the name is expanded before it is quoted.
#define KILN_QUOTE(name) #name
#define KILN_FIND(name) find(loaded.functions.name, KILN_QUOTE(name));
  KILN_DRIVER_FUNCTIONS(KILN_FIND)
#undef KILN_FIND
#undef KILN_QUOTE
  if (!loaded.problem.empty()) return loaded;
  loaded.status = loaded.functions.cuInit(0);
  if (loaded.status != CUDA_SUCCESS) {
    loaded.problem = fmt::format("the NVIDIA driver cannot start ({})", explain(loaded.functions, loaded.status));
  }
  return loaded;
}

const LoadedDriver& loaded_driver() {
  static const LoadedDriver loaded = load();
  return loaded;
}

}  // namespace

const Driver& driver() {
  const LoadedDriver& loaded = loaded_driver();
  if (!loaded.problem.empty()) throw Error(loaded.problem);
  return loaded.functions;
}

bool driver_sees_no_device() { return loaded_driver().status == CUDA_ERROR_NO_DEVICE; }

void check(CUresult result, std::string_view call) {
  if (result == CUDA_SUCCESS) return;
  const std::string message = fmt::format("{} failed ({})", call, explain(driver(), result));
  switch (result) {
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
      throw InternalError(message);
    default:
      throw Error(message);
  }
}

}  // namespace kiln::cuda
