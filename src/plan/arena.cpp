#include "plan/arena.h"

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "graph/elements.h"

namespace kiln {

HappensBefore::HappensBefore(const std::vector<std::vector<int>>& waits) : ancestors_(waits.size()) {
  for (std::size_t step = 0; step < waits.size(); ++step) {
    std::vector<bool>& mine = ancestors_[step];
    mine.resize(step);
    for (const int earlier : waits[step]) {
      if (mine[earlier]) continue;
      mine[earlier] = true;
      for (int i = 0; i < earlier; ++i) mine[i] = mine[i] || ancestors_[earlier][i];
    }
  }
}

namespace {

bool is_done_before(const ArenaRequest& first, const ArenaRequest& second, const HappensBefore& order) {
  return std::ranges::all_of(first.steps, [&](int earlier) {
    return std::ranges::all_of(second.steps, [&](int later) { return order(earlier, later); });
  });
}

std::size_t aligned_size(const ArenaRequest& request) {
  return round_up(static_cast<std::int64_t>(request.bytes), kArenaAlignment);
}

}  // namespace

// Largest first, each at the lowest offset that is free for its whole life.
ArenaLayout lay_out_arena(std::span<const ArenaRequest> requests, const HappensBefore& order) {
  std::vector<std::size_t> by_size(requests.size());
  std::iota(by_size.begin(), by_size.end(), 0);
  std::ranges::stable_sort(by_size, std::greater{}, [&](std::size_t i) { return requests[i].bytes; });

  ArenaLayout layout{.offsets = std::vector<std::size_t>(requests.size())};
  const auto offset_of = [&](std::size_t i) { return layout.offsets[i]; };
  std::vector<std::size_t> placed;  // By offset.
  for (const std::size_t next : by_size) {
    const ArenaRequest& request = requests[next];
    std::size_t offset = 0;
    for (const std::size_t other : placed) {
      if (offset_of(other) >= offset + aligned_size(request)) break;
      if (is_done_before(request, requests[other], order) || is_done_before(requests[other], request, order)) continue;
      offset = std::max(offset, offset_of(other) + aligned_size(requests[other]));
    }
    layout.offsets[next] = offset;
    layout.bytes = std::max(layout.bytes, offset + aligned_size(request));
    placed.insert(std::ranges::upper_bound(placed, offset, {}, offset_of), next);
  }
  return layout;
}

}  // namespace kiln
