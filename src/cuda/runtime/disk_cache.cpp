#include "cuda/runtime/disk_cache.h"

#include <fmt/format.h>

#include <algorithm>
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
}

void trim_cache(std::uintmax_t max_bytes) {
  struct Entry {
    fs::file_time_type used;
    std::uintmax_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder(), error); file != fs::directory_iterator(); file.increment(error)) {
    Entry entry{file->last_write_time(error), file->file_size(error), file->path()};
    if (!error && entry.path.filename().native().size() == kDigestLength) entries.push_back(std::move(entry));
  }
  std::ranges::sort(entries, std::greater{}, &Entry::used);
  std::uintmax_t kept = 0;
  for (const Entry& entry : entries) {
    kept += entry.bytes;
    if (kept > max_bytes) fs::remove(entry.path, error);
  }
}

}  // namespace kiln::cuda
