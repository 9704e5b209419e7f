// The calls into the HDF5 library. Only the child process of an Hdf5File makes them, and its end closes the file.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/tensor.h"

namespace kiln::keras {

inline constexpr std::string_view kDamagedHdf5 = "this HDF5 file is truncated or damaged; copy or save it again";
// The processor time for one item. A weight that must be converted gets a second more for each MiB.
inline constexpr int kMaxHdf5Seconds = 2;

class Hdf5Library {
 public:
  struct Weight {
    TensorType type;
    std::optional<std::uint64_t> offset;  // Where the file holds the elements just as a Tensor does.
    Tensor elements;                      // Otherwise.
  };

  Hdf5Library(const std::string& path, std::uint64_t size);
  explicit Hdf5Library(std::span<char> image);

  bool has(const std::string& path) const;
  std::optional<std::vector<std::string>> strings(const std::string& path, const std::string& attribute) const;
  Weight read(const std::string& path);

 private:
  explicit Hdf5Library(std::uint64_t size);

  std::uint64_t size_;
  std::uint64_t bytes_read_ = 0;
  std::int64_t file_ = -1;
  std::int64_t access_ = -1;  // The properties under which links are followed.
};

}  // namespace kiln::keras
