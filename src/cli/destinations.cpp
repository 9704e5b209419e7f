#include "cli/destinations.h"

#include <fmt/format.h>

#include <filesystem>
#include <set>

#include "kiln/error.h"
#include "support/files.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

// Comparing files rather than paths sees through symbolic and hard links. A SavedModel is a folder.
bool overwrites(const fs::path& destination, const fs::path& source) {
  std::error_code ignored;
  if (!is_regular_file(destination, ignored)) return false;
  for (fs::path part = destination; part.has_relative_path(); part = part.parent_path()) {
    if (equivalent(part, source, ignored)) return true;
  }
  return false;
}

}  // namespace

void check_destinations(const std::vector<std::string>& written, const std::vector<std::string>& read) {
  std::set<fs::path> seen;
  for (const std::string& path : written) {
    if (path.empty()) throw Error("an output path is empty");
    std::error_code ignored;
    if (is_other(fs::status(path, ignored))) continue;  // Such as /dev/null.
    const fs::path destination = weakly_canonical(fs::absolute(path), ignored);
    for (const std::string& source : read) {
      if (overwrites(destination, source)) {
        throw Error(
            fmt::format("{}: writing it would overwrite the input {}\n  hint: choose another path", path, source));
      }
    }
    const AtomicWriter trial(path);  // Never committed.
    if (!seen.insert(destination).second) throw Error(fmt::format("{}: two outputs would be written to it", path));
  }
}

}  // namespace kiln::cli
