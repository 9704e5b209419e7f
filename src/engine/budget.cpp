#include "engine/budget.h"

#include <algorithm>

namespace kiln {

std::size_t MemoryBudget::weights_with(const PlanSummary& plan, Precision precision) const {
  const std::scoped_lock lock(mutex_);
  std::size_t own = plan.weight_bytes;
  std::size_t others = 0;
  for (const auto& [held_in, bytes] : weights_) {
    if (held_in == precision) {
      own = std::max(own, bytes);
    } else {
      others += bytes;
    }
  }
  return own + others;
}

void MemoryBudget::add_weights(const PlanSummary& plan, Precision precision) {
  const std::scoped_lock lock(mutex_);
  std::size_t& held = weights_[precision];
  if (plan.weight_bytes <= held) return;
  used_ += plan.weight_bytes - held;
  held = plan.weight_bytes;
}

std::shared_ptr<void> MemoryBudget::reserve(std::size_t bytes) {
  {
    const std::scoped_lock lock(mutex_);
    if (used_ + bytes > limit_) return nullptr;
    used_ += bytes;
  }
  return {this, [bytes](MemoryBudget* budget) {
            const std::scoped_lock lock(budget->mutex_);
            budget->used_ -= bytes;
          }};
}

std::size_t MemoryBudget::used() const {
  const std::scoped_lock lock(mutex_);
  return used_;
}

}  // namespace kiln
