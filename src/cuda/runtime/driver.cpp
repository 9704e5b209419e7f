#include "cuda/runtime/driver.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <string>

#include "kiln/error.h"

namespace kiln::cuda {
namespace {

constexpr int kOldestVersion = 12000;
constexpr std::string_view kInstallHint = "install NVIDIA's driver 525 or later";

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

// Before CUDA 12.3 an edge carries no data, so each step waits for the end of the one before it.
CUresult (*add_plain_dependencies)(CUgraph, const CUgraphNode*, const CUgraphNode*, std::size_t) = nullptr;

CUresult add_dependencies_without_data(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
                                       const CUgraphEdgeData* /*data*/, std::size_t count) {
  return add_plain_dependencies(graph, from, to, count);
}

LoadedDriver load() {
  LoadedDriver loaded;
  void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    return {.problem = fmt::format("the NVIDIA driver cannot be loaded ({}); {}", dlerror(), kInstallHint)};
  Driver& functions = loaded.functions;
  // Keeps what the function was if the driver lacks the name.
  const auto find = [&]<class Function>(Function& function, const char* name) {
    if (void* const address = dlsym(library, name)) function = reinterpret_cast<Function>(address);
    return function != nullptr;
  };
  // The forerunners of two functions that came after CUDA 12.0.
  find(functions.cuEventElapsedTime, "cuEventElapsedTime");
  if (find(add_plain_dependencies, "cuGraphAddDependencies"))
    functions.cuGraphAddDependencies = add_dependencies_without_data;

  const char* lacking = nullptr;
  // cuda.h renames functions to their current versions by macro, so the name is expanded before it is quoted.
#define KILN_QUOTE(name) #name
#define KILN_FIND(name) \
  if (!find(functions.name, KILN_QUOTE(name))) lacking = KILN_QUOTE(name);
  KILN_DRIVER_FUNCTIONS(KILN_FIND)
#undef KILN_FIND
#undef KILN_QUOTE
  if (functions.cuDriverGetVersion != nullptr) functions.cuDriverGetVersion(&functions.version);
  if (functions.version > 0 && functions.version < kOldestVersion) {
    return {.problem = fmt::format("the NVIDIA driver is too old (it is for CUDA {}.{}); {}", functions.version / 1000,
                                   functions.version % 1000 / 10, kInstallHint)};
  }
  if (lacking != nullptr)
    return {.problem = fmt::format("the NVIDIA driver is too old (it lacks {}); {}", lacking, kInstallHint)};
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
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
      throw Error(
          fmt::format("{}\n  hint: the kernels may be too new for this driver, which is for CUDA {}. Update it, or "
                      "rebuild here: kiln build ENGINE -o NEW.kiln",
                      message, driver().version / 1000));
    default:
      throw Error(message);
  }
}

}  // namespace kiln::cuda
