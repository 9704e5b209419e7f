// The saved values of a SavedModel's variables.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "import/tensorflow/body.h"
#include "import/tensorflow/bundle.h"

namespace kiln::tensorflow {

// Which entry of the bundle belongs to which variable is read from the nodes that restore them. That serves both
// TensorFlow 1, which keys them by name, and TensorFlow 2, which keys them by their path from the root object.
class Checkpoint {
 public:
  Checkpoint(std::string prefix, const Operations& graph, const Library& library, const std::string& restorer);

  Value value(Graph& graph, const std::string& variable);  // By the name of the variable's node.

 private:
  struct Entry {
    std::string key;
    std::string part;  // For a piece of a partitioned variable: "4 6 0,2:-" is two rows of a 4 by 6 matrix.
  };
  using Entries = std::map<std::string, Entry>;

  static Entries assigned_in(const Operations& operations);
  static void add_assigned_by(const Operation& call, const Operations& caller, const Library& library, int depth,
                              Entries& entries);

  std::string prefix_;
  Entries entries_;
  std::optional<Bundle> bundle_;
  std::map<std::string, Tensor> loaded_;  // By key.
};

}  // namespace kiln::tensorflow
