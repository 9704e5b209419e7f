// A TensorFlow checkpoint: PREFIX.index, a sorted table of entries, and the data files PREFIX.data-N-of-M.
#pragma once

#include <map>
#include <string>

#include "kiln/tensor.h"

namespace kiln::tensorflow {

class Bundle {
 public:
  explicit Bundle(std::string prefix);  // Reads the index.

  Tensor read(const std::string& key) const;  // Checks the tensor against its checksum.

 private:
  std::string prefix_;
  std::map<std::string, std::string> entries_;  // Serialised BundleEntry messages.
  int shard_count_ = 0;
};

}  // namespace kiln::tensorflow
