// Lays buffers out in one block of memory, so that those which are never alive together share space.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace kiln {

// Which steps are sure to have finished before which others start.
class HappensBefore {
 public:
  // `waits[i]` lists the earlier steps that step i waits for.
  explicit HappensBefore(const std::vector<std::vector<int>>& waits);
  static HappensBefore in_sequence() { return {}; }

  bool operator()(int earlier, int later) const {
    return earlier < later && (ancestors_.empty() || ancestors_[later][earlier]);
  }

 private:
  HappensBefore() = default;
  std::vector<std::vector<bool>> ancestors_;
};

struct ArenaRequest {
  std::size_t bytes = 0;
  std::vector<int> steps;  // All that read or write it.
};

struct ArenaLayout {
  std::vector<std::size_t> offsets;
  std::size_t bytes = 0;
};

inline constexpr std::size_t kArenaAlignment = 256;

ArenaLayout lay_out_arena(std::span<const ArenaRequest> requests, const HappensBefore& order);

}  // namespace kiln
