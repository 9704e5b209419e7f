#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>

#include "kiln/engine.h"

namespace kiln {

// Counts an engine's weights and its contexts' working memory against its limit.
class MemoryBudget {
 public:
  explicit MemoryBudget(std::size_t limit) : limit_(limit) {}

  std::size_t limit() const { return limit_; }
  // What all the weights would take with this plan's. Plans of one precision share theirs.
  std::size_t weights_with(const PlanSummary& plan, Precision precision) const;
  bool fits(const PlanSummary& plan, Precision precision) const {
    return weights_with(plan, precision) + plan.context_bytes() <= limit_;
  }
  void add_weights(const PlanSummary& plan, Precision precision);

  // Holds `bytes` until it is released, which must be before the budget goes. Null if they are not free.
  std::shared_ptr<void> reserve(std::size_t bytes);
  std::size_t used() const;

 private:
  const std::size_t limit_;
  mutable std::mutex mutex_;
  std::map<Precision, std::size_t> weights_;
  std::size_t used_ = 0;
};

}  // namespace kiln
