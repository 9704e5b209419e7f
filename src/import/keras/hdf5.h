// Reads an HDF5 file, and only that file: external links, external storage and plugins are refused.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "import/common/child_process.h"
#include "kiln/tensor.h"
#include "support/files.h"

namespace kiln::keras {

// The HDF5 library trusts a file's structure, and one wrong byte can crash it or loop it for ever. So it runs in a
// child process, which this asks for each item.
class Hdf5File {
 public:
  struct Image {
    std::string bytes;
  };

  explicit Hdf5File(const std::string& path);
  explicit Hdf5File(Image image);

  bool has(const std::string& path) const;
  // An attribute that is a string or a list of them. Empty if there is no such attribute.
  std::optional<std::vector<std::string>> strings(const std::string& path, const std::string& attribute) const;
  Tensor read(const std::string& path) const;

 private:
  enum class Question : std::uint8_t { kHas, kStrings, kRead };

  ChildProcess start();
  void serve(const Channel& parent);
  Channel ask(Question question, const std::string& path, const std::string& attribute = {}) const;

  std::optional<InputFile> file_;
  std::string image_;
  std::uint64_t size_;
  ChildProcess child_ = start();
};

}  // namespace kiln::keras
