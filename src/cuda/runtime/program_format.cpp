// A program as CBOR. It is a cache, valid for one DeviceInfo::target, so the format is free to change with that.
#include <nlohmann/json.hpp>

#include "cuda/runtime/program.h"

namespace kiln {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TensorType, dtype, shape)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepInfo, name, operations, tactic, device, output, flops, bytes)

namespace cuda {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Address, space, index, offset)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TensorMapSpec, address, element, sizes, byte_strides, box, im2col, swizzled,
                                   lower_corner, upper_corner, steps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Launch, kernel, grid, threads, cluster, shared_bytes, maps, pointers, numbers,
                                   weights)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Layout::Place, kind, port, offset, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Layout, places, waits, arena_bytes, overlap)

std::vector<std::byte> CudaProgram::save() const {
  nlohmann::json saved{{"layout", layout_}, {"steps", info_.steps}, {"launches", nlohmann::json::array()}};
  for (const LoadedStep& step : steps_) saved["launches"].push_back(step.launch);
  const std::vector<std::uint8_t> bytes = nlohmann::json::to_cbor(saved);
  const auto view = std::as_bytes(std::span(bytes));
  return {view.begin(), view.end()};
}

std::shared_ptr<const CudaProgram> CudaProgram::restore(Library& library, std::span<const std::byte> saved) {
  try {
    const nlohmann::json parsed = nlohmann::json::from_cbor(saved.begin(), saved.end());
    std::vector<Kernel> kernels;
    for (const nlohmann::json& launch : parsed.at("launches")) kernels.push_back({.launch = launch.get<Launch>()});
    return std::make_shared<const CudaProgram>(library.device(), library.load(kernels),
                                               parsed.at("layout").get<Layout>(),
                                               parsed.at("steps").get<std::vector<StepInfo>>());
  } catch (const nlohmann::json::exception& error) {
    throw Error(std::string("the engine's GPU plan is malformed; build it again (") + error.what() + ")");
  }
}

}  // namespace cuda
}  // namespace kiln
