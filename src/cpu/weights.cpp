#include "cpu/weights.h"

#include "graph/elements.h"

namespace kiln::cpu {

std::shared_ptr<const PackedWeights> WeightCache::get(const Tensor& source, const std::string& layout,
                                                      const std::function<Tensor(const Tensor&)>& pack) {
  const std::scoped_lock lock(mutex_);
  const Key key = {source.data(), source.shape(), layout};
  if (auto weights = entries_[key].lock()) return weights;
  std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
  auto weights = std::make_shared<const PackedWeights>(source, pack(converted(source, DType::kFloat32)));
  entries_[key] = weights;
  return weights;
}

}  // namespace kiln::cpu
