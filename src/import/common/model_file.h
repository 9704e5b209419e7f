#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kiln {

// What a format is recognised by.
struct ModelFile {
  explicit ModelFile(std::string path);  // Throws Error if it cannot be read.

  bool starts_with(std::string_view magic) const { return head.starts_with(magic); }
  bool has_at(std::size_t offset, std::string_view magic) const;
  bool has_extension(std::string_view extension) const { return path.ends_with(extension); }
  std::string_view text() const;  // `head` without a byte-order mark or leading white space.

  std::string path;
  bool is_folder = false;
  std::uint64_t size = 0;
  std::string head;  // The first few kilobytes.
};

// The path of the file `name`, which a model in `folder` refers to. Throws Error if it leads out of the folder.
std::string confined_path(const std::string& folder, const std::string& name);
std::string folder_of(const std::string& path);

}  // namespace kiln
