#pragma once

#include <cstddef>
#include <memory>

#include "plan/backend.h"

namespace kiln {

// Page-locked host memory that is kept from call to call, and grows as needed.
class PinnedBuffer {
 public:
  // Locked pages are lost to the rest of the machine, so a larger tensor takes the driver's slower path instead.
  static constexpr std::size_t kMostBytes = std::size_t{512} << 20;

  // Null for no bytes, or more than kMostBytes. The contents are not kept.
  std::shared_ptr<void> lend(Queue& queue, std::size_t bytes);
  bool is_lent() const;  // Whether a result of lend() is still held, by any thread.

 private:
  std::shared_ptr<void> memory_;
  std::size_t capacity_ = 0;
};

}  // namespace kiln
