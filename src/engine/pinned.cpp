#include "engine/pinned.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "engine/device.h"
#include "engine/state.h"
#include "kiln/pipeline.h"

namespace kiln {

std::shared_ptr<void> PinnedBuffer::lend(Queue& queue, std::size_t bytes) {
  if (bytes == 0 || bytes > kMostBytes) return nullptr;
  if (bytes > capacity_) {
    const std::size_t grown = std::clamp(2 * std::exchange(capacity_, 0), bytes, kMostBytes);
    memory_.reset();
    memory_ = queue.allocate_pinned(grown);
    capacity_ = grown;
  }
  return memory_;
}

bool PinnedBuffer::is_lent() const {
  const bool lent = memory_.use_count() > 1;
  std::atomic_thread_fence(std::memory_order_acquire);  // The last holder may have been another thread.
  return lent;
}

Tensor pinned_tensor(const Engine& engine, TensorType type) {
  check_not_forked();
  if (!is_static(type.shape)) throw Error("a tensor cannot have the shape " + to_string(type.shape));
  const std::unique_ptr<Queue> queue = engine.state()->plans.backend()->create_queue(std::nullopt);
  const std::shared_ptr<void> memory = queue->allocate_pinned(type.byte_size());
  return {std::move(type), memory.get(), memory};
}

}  // namespace kiln
