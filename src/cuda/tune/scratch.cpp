#include "cuda/tune/scratch.h"

#include <algorithm>

namespace kiln::cuda {

void ScratchLimit::count_weights(const Kernel& kernel) {
  const std::scoped_lock lock(mutex_);
  for (const WeightSource& weights : kernel.weights) {
    if (counted_.insert(weights.key).second) room_ -= std::min(room_, weights.bytes);
  }
}

bool ScratchLimit::fits(const StepPlan& plan, const Step& step, const std::vector<int>& members) const {
  std::set<int> touched;
  for (const Write& write : step.writes) touched.insert(write.view.buffer);
  std::size_t bytes = 0;
  for (const int buffer : touched) bytes += plan.buffers[buffer].bytes();  // The expected results.
  for (const ValueId read : step.reads) touched.insert(plan.view(read).buffer);
  for (const int member : members) touched.insert(plan.steps[member].writes.front().view.buffer);
  for (const int buffer : touched) bytes += plan.buffers[buffer].bytes();
  return bytes <= room_;
}

bool ScratchLimit::fits(const StepPlan& plan, Concurrency concurrency) const {
  std::size_t bytes = schedule(plan, concurrency).arena_bytes;
  for (const Buffer& buffer : plan.buffers) bytes += buffer.kind == Buffer::Kind::kArena ? 0 : buffer.bytes();
  return bytes <= room_;
}

}  // namespace kiln::cuda
