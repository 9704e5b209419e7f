// Graphs only grow, so a pass writes a new one. This keeps track of what each old value became.
#pragma once

#include <vector>

#include "graph/builder.h"

namespace kiln {

class Copier {
 public:
  explicit Copier(const Graph& source);  // Copies the inputs.

  Graph& target() { return target_; }
  Value operator[](ValueId source_value) { return {&target_, copies_[source_value]}; }
  std::vector<Value> operands(const Node& node);

  void work_on(const Node& node) { target_.set_origin(node.origin, node.precision); }
  const Node& copy(const Node& node);
  void bind(ValueId source_value, Value value) { copies_[source_value] = value.id; }
  void bind(const Node& node, const std::vector<Value>& results);

  Graph finish();  // Adds the outputs.

 private:
  const Graph& source_;
  Graph target_;
  std::vector<ValueId> copies_;
};

// For each node, whether an output depends on it.
std::vector<bool> live_nodes(const Graph& graph);

}  // namespace kiln
