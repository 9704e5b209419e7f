#include "plan/arena.h"

#include <algorithm>
#include <cstdint>
#include <map>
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

// No layout is smaller than this.
std::size_t peak_of_live_bytes(std::span<const ArenaRequest> requests) {
  std::map<int, std::int64_t> changes;
  for (const ArenaRequest& request : requests) {
    const auto [first, last] = std::ranges::minmax(request.steps);
    changes[first] += static_cast<std::int64_t>(aligned_size(request));
    changes[last + 1] -= static_cast<std::int64_t>(aligned_size(request));
  }
  std::int64_t live = 0;
  std::int64_t peak = 0;
  for (const auto& [step, change] : changes) peak = std::max(peak, live += change);
  return peak;
}

// Each in its turn, at the lowest offset that is free for its whole life.
ArenaLayout place(std::span<const ArenaRequest> requests, const std::vector<std::size_t>& turns,
                  const HappensBefore& order) {
  ArenaLayout layout{.offsets = std::vector<std::size_t>(requests.size())};
  const auto offset_of = [&](std::size_t i) { return layout.offsets[i]; };
  std::vector<std::size_t> placed;  // By offset.
  for (const std::size_t next : turns) {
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

}  // namespace

// Largest first usually meets the peak. Where it leaves holes, the buffer that ended up on top goes first next time.
ArenaLayout lay_out_arena(std::span<const ArenaRequest> requests, const HappensBefore& order) {
  constexpr std::size_t kMostRetries = 32;
  constexpr std::size_t kMostPairs = 1 << 22;  // Over all retries, since each may compare every pair.
  std::vector<std::size_t> turns(requests.size());
  std::iota(turns.begin(), turns.end(), 0);
  std::ranges::stable_sort(turns, std::greater{}, [&](std::size_t i) { return requests[i].bytes; });

  const std::size_t good_enough = peak_of_live_bytes(requests) * 21 / 20;
  const std::size_t retries = std::min(kMostRetries, kMostPairs / (requests.size() * requests.size() + 1));
  ArenaLayout latest = place(requests, turns, order);
  ArenaLayout best = latest;
  for (std::size_t retry = 0; retry < retries && best.bytes > good_enough; ++retry) {
    const auto top =
        std::ranges::max_element(turns, {}, [&](std::size_t i) { return latest.offsets[i] + requests[i].bytes; });
    std::rotate(turns.begin(), top, top + 1);
    latest = place(requests, turns, order);
    if (latest.bytes < best.bytes) best = latest;
  }
  return best;
}

}  // namespace kiln
