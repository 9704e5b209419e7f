// The nodes of a TensorFlow graph or function, with one way to name a tensor: "node", or "node:k" past its first.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "import/tensorflow/messages.h"

namespace kiln::tensorflow {

namespace pb {
class Function;
}

struct Body;

struct TensorName {
  explicit TensorName(std::string_view name);  // Also reads "node:0".
  TensorName(std::string_view node, int index) : node(node), index(index) {}
  std::string text() const;

  std::string_view node;
  int index = 0;
};

struct Operation {
  struct Output {
    int index = 0;  // kEffect for the name that stands for a change to a variable.
    std::string name;
  };
  static constexpr int kEffect = -1;

  std::string name;
  std::string type;
  Attributes attributes;
  std::vector<std::string> inputs;
  std::string written;  // What it gives a variable. Not among the inputs: only which variable changes matters.
  std::vector<std::string> controls;  // Nodes that run first.
  std::vector<Output> outputs;        // Those that something reads. Filled in when a Body is made.
  // For an If or While made from Switch and Merge nodes: its branches, or its condition and body.
  std::vector<std::shared_ptr<const Body>> bodies;
};

// Operations, found by name.
class Operations {
 public:
  explicit Operations(const pb::Graph& graph);
  explicit Operations(const pb::Function& function);
  Operations(const Operations&) = delete;
  Operations& operator=(const Operations&) = delete;

  const std::vector<Operation>& all() const { return all_; }
  const Operation* named(std::string_view name) const;
  const Operation* producer(std::string_view tensor) const { return named(TensorName(tensor).node); }
  const std::string& before_identities(const std::string& tensor) const;

  // Of a function.
  const std::vector<std::string>& arguments() const { return arguments_; }
  const std::vector<std::string>& results() const { return results_; }

 private:
  void read(const auto& nodes, bool in_function);
  std::string tensor_in_function(std::string_view reference) const;

  std::vector<Operation> all_;
  std::unordered_map<std::string_view, const Operation*> by_name_;
  std::vector<std::string> arguments_;
  std::vector<std::string> results_;
};

}  // namespace kiln::tensorflow
