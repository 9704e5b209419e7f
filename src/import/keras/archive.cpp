#include "import/keras/archive.h"

#include <unistd.h>
#include <zip.h>

#include <memory>

#include "import/common/limits.h"
#include "import/common/problems.h"
#include "support/files.h"

namespace kiln::keras {

std::optional<std::string> read_member(const ModelFile& archive, const std::string& name) {
  if (archive.is_folder) {
    const std::string path = archive.path + "/" + name;
    return access(path.c_str(), F_OK) == 0 ? std::optional(read_file(path)) : std::nullopt;
  }
  constexpr std::string_view kDamaged = "this zip file is truncated or damaged; copy or save it again";
  const std::unique_ptr<zip_t, void (*)(zip_t*)> zip(zip_open(archive.path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  require(zip != nullptr, kDamaged);
  zip_stat_t member;
  if (zip_stat(zip.get(), name.c_str(), 0, &member) != 0) return {};
  require(member.size / (member.comp_method == ZIP_CM_STORE ? 1 : kMaxInflation) <= archive.size, kDamaged);
  require(!name.ends_with(".json") || member.size <= kMaxJsonBytes, name + " is too large");
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(zip.get(), member.index, 0), zip_fclose);
  require(file != nullptr, kDamaged);
  std::string bytes(member.size, '\0');
  char past_end = 0;  // Reaching the end is what checks the checksum.
  require(zip_fread(file.get(), bytes.data(), bytes.size()) == std::ssize(bytes) &&
              zip_fread(file.get(), &past_end, 1) == 0,
          kDamaged);
  return bytes;
}

}  // namespace kiln::keras
