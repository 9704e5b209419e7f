#include "cuda/generate/context.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "cuda/generate/emitter.h"
#include "plan/fusion.h"
#include "support/hash.h"
#include "support/parallel.h"

namespace kiln::cuda {
namespace {

ConstantFacts::Facts examine(const Tensor& tensor) {
  // Magnitudes order as their bits do, and an integer maximum vectorises.
  std::uint32_t largest = 0;
  if (tensor.dtype() == DType::kFloat32) {
    for (const float x : tensor.elements<float>()) largest = std::max(largest, std::bit_cast<std::uint32_t>(x) << 1);
  }
  return {digest({static_cast<const char*>(tensor.data()), tensor.bytes().size()}), std::bit_cast<float>(largest >> 1)};
}

}  // namespace

void ConstantFacts::study(const Graph& graph) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::pair<Tensor, Facts>*> fresh;
  for (const Node& node : graph.nodes()) {
    const Tensor* weights = is_convolution(node) ? graph.constant(node.inputs[1]) : nullptr;
    if (weights == nullptr) continue;
    const auto [entry, is_new] = known_.try_emplace({weights->data(), weights->bytes().size()}, *weights, Facts{});
    if (is_new) fresh.push_back(&entry->second);
  }
  parallel_for(fresh.size(), 0, [&](std::size_t i) { fresh[i]->second = examine(fresh[i]->first); });
}

ConstantFacts::Facts ConstantFacts::of(const Tensor& tensor) const {
  {
    const std::scoped_lock lock(mutex_);
    const auto found = known_.find({tensor.data(), tensor.bytes().size()});
    if (found != known_.end()) return found->second.second;
  }
  return examine(tensor);
}

Arithmetic KernelContext::arithmetic(const Graph& graph, const Node& convolution) const {
  // Below the first, a layer's weights would be subnormal and lose their digits.
  constexpr float kSmallestSafe = 0x1p-12F;
  constexpr float kLargestSafe = 65504;
  const Tensor* weights = graph.constant(convolution.inputs[1]);
  if (weights == nullptr) return Arithmetic::kOther;
  if (weights->dtype() == DType::kFloat16)
    return target.uses_tensor_cores() ? Arithmetic::kFloat16 : Arithmetic::kOther;
  if (weights->dtype() != DType::kFloat32) return Arithmetic::kOther;
  const Precision wanted = convolution.precision.value_or(precision);
  if (wanted == Precision::kFp16 && target.uses_tensor_cores()) {
    const float largest = constants->of(*weights).largest;
    if (largest == 0 || (largest >= kSmallestSafe && largest <= kLargestSafe)) return Arithmetic::kFloat16;
  }
  return wanted != Precision::kStrictFp32 && target.arch >= 80 ? Arithmetic::kTf32 : Arithmetic::kFloat32;
}

std::optional<TensorMapSpec> image_tensor_map(const StepPlan& plan, ValueId image, DType dtype) {
  const auto& view = plan.views[image];
  const Shape& shape = plan.graph->shape(image);
  if (!view || plan.stored_type(*view) != dtype || !is_vectorisable(*view, dtype, 8) ||
      std::ranges::min(view->strides) <= 0 || std::ranges::max(shape) >= std::int64_t{1} << 31) {
    return {};
  }
  using Element = TensorMapSpec::Element;
  TensorMapSpec map{.address = address_of(plan, *view),
                    .element = dtype == DType::kFloat16 ? Element::kFloat16 : Element::kFloat32};
  std::ranges::reverse_copy(shape, map.sizes.begin());
  for (int axis = 0; axis < 3; ++axis) map.byte_strides[axis] = view->strides[2 - axis] * size_of(dtype);
  return map;
}

WeightSource plain_weights(const KernelContext& context, const Tensor& tensor) {
  return {context.constants->of(tensor).digest, tensor.bytes().size(),
          [tensor](std::span<std::byte> into) { std::memcpy(into.data(), tensor.data(), into.size()); }};
}

}  // namespace kiln::cuda
