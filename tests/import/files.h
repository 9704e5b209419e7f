// Scratch files, and the errors that importing them gives.
#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <string>

#include "import/import.h"
#include "kiln/error.h"
#include "support/files.h"

namespace kiln::test {

// A folder of the current test's own.
class Scratch {
 public:
  Scratch() {
    std::string pattern = testing::TempDir() + "kiln-import-XXXXXX";
    folder_ = mkdtemp(pattern.data());
  }
  ~Scratch() { std::filesystem::remove_all(folder_); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  std::string path(const std::string& name) const { return folder_ / name; }
  std::string write(const std::string& name, std::string_view content) const {
    std::filesystem::create_directories((folder_ / name).parent_path());
    write_atomically(path(name), content);
    return path(name);
  }

 private:
  std::filesystem::path folder_;
};

// The message with which the file is refused. It must name the file.
inline std::string refusal_of(const std::string& path, const ImportOptions& options = {}) {
  try {
    import_graph(path, options);
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), testing::HasSubstr(path));
    return error.what();
  }
  return "(it was imported)";
}

}  // namespace kiln::test
