#include "support/parallel_copy.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <mutex>
#include <thread>
#include <vector>

#include "support/parallel.h"

namespace kiln {
namespace {

constexpr int kMostThreads = 8;
constexpr std::size_t kSmallestShared = 256 << 10;
constexpr std::size_t kSmallestPiece = 64 << 10;
constexpr std::size_t kMostPieces = 64;
// Waking a thread takes as long as copying a small image, so they stay awake between calls that follow closely.
constexpr std::chrono::microseconds kStayAwake{1000};

class Copiers {
 public:
  Copiers() {
    // Half of the cores, the caller's among them.
    for (int i = 1; i < std::min(kMostThreads, available_cores() / 2); ++i) threads_.emplace_back([this] { serve(); });
  }

  bool try_copy(void* to, const void* from, std::size_t bytes) {
    const std::unique_lock lock(busy_, std::try_to_lock);
    if (!lock) return false;
    to_ = static_cast<std::byte*>(to);
    from_ = static_cast<const std::byte*>(from);
    bytes_ = bytes;
    piece_ = (bytes / kMostPieces / kSmallestPiece + 1) * kSmallestPiece;
    const auto pieces = static_cast<int>((bytes + piece_ - 1) / piece_);
    unfinished_ = pieces;
    unclaimed_ = pieces;
    unclaimed_.notify_all();
    copy_pieces();
    while (unfinished_ != 0) std::this_thread::yield();
    return true;
  }

 private:
  // The copy cannot end while a claimed piece is unfinished, so its description is read only after a claim.
  void copy_pieces() {
    for (int left = unclaimed_; left > 0; left = unclaimed_) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
      const std::size_t start = (left - 1) * piece_;
      std::memcpy(to_ + start, from_ + start, std::min(piece_, bytes_ - start));
      --unfinished_;
    }
  }

  [[noreturn]] void serve() {
    while (true) {
      copy_pieces();
      const auto bedtime = std::chrono::steady_clock::now() + kStayAwake;
      while (unclaimed_ == 0) {
        if (std::chrono::steady_clock::now() > bedtime) unclaimed_.wait(0);
      }
    }
  }

  std::mutex busy_;
  std::byte* to_ = nullptr;
  const std::byte* from_ = nullptr;
  std::size_t bytes_ = 0;
  std::size_t piece_ = 0;
  std::atomic<int> unclaimed_ = 0;
  std::atomic<int> unfinished_ = 0;
  std::vector<std::thread> threads_;
};

}  // namespace

void parallel_copy(void* to, const void* from, std::size_t bytes) {
  if (bytes >= kSmallestShared) {
    static auto* const copiers = new Copiers;  // Never destroyed, as its threads never end.
    if (copiers->try_copy(to, from, bytes)) return;
  }
  if (bytes > 0) std::memcpy(to, from, bytes);
}

}  // namespace kiln
