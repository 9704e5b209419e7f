#include "import/common/model_file.h"

#include <algorithm>
#include <filesystem>

#include "import/common/problems.h"
#include "support/files.h"

namespace kiln {

namespace fs = std::filesystem;

ModelFile::ModelFile(std::string file_path) : path(std::move(file_path)) {
  constexpr std::uint64_t kHeadSize = 8192;
  std::error_code ignored;  // InputFile gives the reason.
  is_folder = fs::is_directory(path, ignored);
  if (is_folder) return;
  const InputFile file(path);
  size = file.size();
  head.resize(std::min(size, kHeadSize));
  file.read(0, std::as_writable_bytes(std::span(head)));
}

bool ModelFile::has_at(std::size_t offset, std::string_view magic) const {
  return offset <= head.size() && std::string_view(head).substr(offset).starts_with(magic);
}

std::string_view ModelFile::text() const {
  std::string_view rest = head;
  if (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);
  return rest.substr(std::min(rest.size(), rest.find_first_not_of(" \t\r\n")));
}

std::string confined_path(const std::string& folder, const std::string& name) {
  std::error_code failure;
  const fs::path root = fs::canonical(folder, failure);
  const fs::path target = failure ? fs::path() : fs::weakly_canonical(root / name, failure);
  const bool inside = !failure && std::ranges::mismatch(root, target).in1 == root.end();
  if (!inside || name.find('\0') != std::string::npos || fs::path(name).is_absolute()) {
    throw Error("it refers to " + quote(name) + ", which is outside the model's folder; copy that file beside it");
  }
  return target;
}

std::string folder_of(const std::string& path) {
  const fs::path folder = fs::path(path).parent_path();
  return folder.empty() ? "." : folder.string();
}

}  // namespace kiln
