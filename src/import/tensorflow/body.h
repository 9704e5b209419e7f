// The operations that lead from some tensors to others: a whole model, a function, a branch or a loop's body.
#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "import/common/translate.h"
#include "import/tensorflow/operation.h"

namespace kiln::tensorflow {

struct Body {
  void set_arguments(std::vector<std::string> names);

  std::vector<Operation> operations;
  std::vector<SourceNode> nodes;  // One for each operation.
  std::vector<std::string> arguments;
  std::vector<std::string> results;
  std::vector<std::string> effects;  // The outputs that stand for changes to variables.
  std::vector<bool> unchanged;       // Whether each result is just the argument at its position.
};

// Those of `operations` that the results and effects need. Its arguments are what they read from elsewhere.
Body make_body(std::vector<Operation> operations, std::vector<std::string> results);

// Passes by the handlers that collect a node's errors, so that a model past a limit is refused at once.
struct LimitExceeded {
  std::string message;
};

// Counts one level of nesting for as long as it lives.
class Nesting {
 public:
  explicit Nesting(int& depth);
  ~Nesting() { --depth_; }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;

 private:
  int& depth_;
};

// The functions of a graph, each read when it is first used.
class Library {
 public:
  explicit Library(const pb::Graph& graph);

  const pb::Function* definition(const std::string& name) const;
  const Body& function(const std::string& name);

  // The part of a graph that computes `results`, cut at the tensors `given` and at placeholders.
  Body cut(const Operations& graph, std::vector<std::string> results, const std::unordered_set<std::string>& given);

 private:
  Body build(const Operations& source, std::vector<const Operation*> roots, std::vector<std::string> results,
             const std::unordered_set<std::string>& given);
  bool changes_variables(const Operation& operation);

  std::unordered_map<std::string, const pb::Function*> definitions_;
  std::unordered_map<std::string, Body> functions_;
  int depth_ = 0;
};

}  // namespace kiln::tensorflow
