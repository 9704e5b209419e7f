// Whether a trial run fits under the memory limit, beside the plan's weights.
#pragma once

#include <mutex>
#include <set>
#include <string>

#include "cuda/generate/kernel.h"
#include "plan/schedule.h"

namespace kiln::cuda {

class ScratchLimit {
 public:
  explicit ScratchLimit(std::size_t limit) : room_(limit) {}

  void count_weights(const Kernel& kernel);  // May be called from many threads.

  // As StepBench and PlanBench allocate. `members` are the steps that a chain is checked against.
  bool fits(const StepPlan& plan, const Step& step, const std::vector<int>& members) const;
  bool fits(const StepPlan& plan, Concurrency concurrency) const;

 private:
  std::mutex mutex_;
  std::set<std::string> counted_;
  std::size_t room_;
};

}  // namespace kiln::cuda
