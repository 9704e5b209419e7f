// Reads an HDF5 file, and only that file: external links, external storage and plugins are refused.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "kiln/tensor.h"

namespace kiln::keras {

class Hdf5File {
 public:
  struct Image {
    std::string bytes;
  };

  explicit Hdf5File(const std::string& path);
  explicit Hdf5File(Image image);
  ~Hdf5File();
  Hdf5File(const Hdf5File&) = delete;
  Hdf5File& operator=(const Hdf5File&) = delete;

  bool has(const std::string& path) const;
  // An attribute that is a string or a list of them. Empty if there is no such attribute.
  std::optional<std::vector<std::string>> strings(const std::string& path, const std::string& attribute) const;
  Tensor read(const std::string& path) const;

 private:
  Hdf5File();

  std::unique_lock<std::recursive_mutex> lock_;  // The library is not thread-safe.
  std::string image_;
  std::uint64_t size_ = 0;
  mutable std::uint64_t bytes_read_ = 0;
  std::int64_t file_ = -1;
  std::int64_t access_ = -1;  // The properties under which links are followed.
};

}  // namespace kiln::keras
