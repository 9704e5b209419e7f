#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "cuda/generate/kernel.h"
#include "plan/plan.h"

namespace kiln::cuda {

// What takes a pass over a constant to find out. Remembering it is what makes planning a new shape quick.
class ConstantFacts {
 public:
  struct Facts {
    std::string digest;
    float largest = 0;  // In magnitude; for float32 only.
  };

  // Reads the weights of the graph's convolutions in parallel, and holds on to them.
  void study(const Graph& graph);
  Facts of(const Tensor& tensor) const;

 private:
  using Key = std::pair<const void*, std::size_t>;
  mutable std::mutex mutex_;
  std::map<Key, std::pair<Tensor, Facts>> known_;
};

enum class Arithmetic : std::uint8_t { kFloat16, kTf32, kFloat32, kOther };

struct KernelContext {
  Target target;
  Precision precision = Precision::kFp32;
  bool general = false;  // Sizes are arguments rather than literals.
  const ConstantFacts* constants = nullptr;

  // How a convolution multiplies. Weights that float16 cannot hold keep it in float32.
  Arithmetic arithmetic(const Graph& graph, const Node& convolution) const;
};

inline Address address_of(const StepPlan& plan, const View& view) {
  return {.index = view.buffer, .offset = view.offset * static_cast<std::int64_t>(size_of(plan.stored_type(view)))};
}

// All of a tensor map but its box. Nothing unless the image is stored as `dtype`, in pixels aligned to 16 bytes.
std::optional<TensorMapSpec> image_tensor_map(const StepPlan& plan, ValueId image, DType dtype);

// The tensor's bytes as they are.
WeightSource plain_weights(const KernelContext& context, const Tensor& tensor);

// The largest power of two, up to `limit`, that divides `n`.
constexpr int power_of_two_in(std::int64_t n, int limit) {
  return n % limit == 0 ? limit : power_of_two_in(n, limit / 2);
}

}  // namespace kiln::cuda
