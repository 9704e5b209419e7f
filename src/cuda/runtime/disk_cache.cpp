#include "cuda/runtime/disk_cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <vector>

#include "kiln/error.h"
#include "support/files.h"
#include "support/hash.h"

namespace kiln::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kDigestLength = 32;

fs::path folder() { return fs::path(cache_directory()) / "cuda"; }
fs::path path_of(const std::string& key) { return folder() / digest(key); }

// An entry, or a temporary file so old that its writer must have been killed.
bool is_removable(std::string_view name, fs::file_time_type used) {
  if (name.starts_with(".kiln-")) return fs::file_time_type::clock::now() - used > std::chrono::hours(1);
  return name.size() == kDigestLength && name.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::uintmax_t limit_in_bytes() {
  const char* const text = std::getenv("KILN_CACHE_MIB");
  std::uint32_t mebibytes = 1024;
  if (text != nullptr && *text != '\0') {
    const auto [end, error] = std::from_chars(text, text + std::strlen(text), mebibytes);
    if (error != std::errc() || *end != '\0')
      throw Error(fmt::format("KILN_CACHE_MIB is \"{}\", not a whole number", text));
  }
  return std::uintmax_t{mebibytes} << 20;
}

// Removes the entries that were used longest ago, until the rest take at most `max_bytes`.
void trim(std::uintmax_t max_bytes) {
  struct Entry {
    fs::file_time_type used;
    std::uintmax_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder(), error); file != fs::directory_iterator(); file.increment(error)) {
    Entry entry{file->last_write_time(error), file->file_size(error), file->path()};
    if (!error && is_removable(entry.path.filename().native(), entry.used)) entries.push_back(std::move(entry));
  }
  std::ranges::sort(entries, std::greater{}, &Entry::used);
  std::uintmax_t kept = 0;
  for (const Entry& entry : entries) {
    kept += entry.bytes;
    if (kept > max_bytes) fs::remove(entry.path, error);
  }
}

// Listing the folder is slow, so a process does it on its first write, and then as it adds to it.
void keep_within_limit(std::size_t added_bytes) {
  static std::mutex mutex;
  static std::optional<std::uintmax_t> since_trim;
  const std::uintmax_t limit = limit_in_bytes();
  const std::uintmax_t headroom = limit / 16;
  std::unique_lock lock(mutex);
  if (since_trim) *since_trim += added_bytes;
  if (since_trim && *since_trim <= headroom) return;
  since_trim = 0;
  lock.unlock();
  trim(limit - headroom);
}

}  // namespace

std::optional<std::string> read_cached(const std::string& key) {
  const fs::path path = path_of(key);
  std::string entry;
  try {
    entry = read_file(path);
  } catch (const Error&) {
    return {};
  }
  if (entry.size() < kDigestLength) return {};
  std::string contents = entry.substr(kDigestLength);
  if (!entry.starts_with(digest(contents))) return {};
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return contents;
}

void write_cached(const std::string& key, std::string_view contents) {
  try {
    std::error_code ignored;
    fs::create_directories(folder(), ignored);
    write_atomically(path_of(key), digest(contents).append(contents));
  } catch (const Error& error) {
    static std::once_flag once;
    std::call_once(once, [&] {
      fmt::print(stderr, "warning: builds are not being cached ({}); set KILN_CACHE_DIR to a writable folder\n",
                 error.what());
    });
  }
  keep_within_limit(kDigestLength + contents.size());
}

}  // namespace kiln::cuda
