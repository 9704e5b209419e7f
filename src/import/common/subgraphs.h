#pragma once

#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "graph/builder.h"

namespace kiln {

// A branch or a loop's body while it is being written.
class Body {
 public:
  explicit Body(const Graph& outer);

  Graph& graph() { return *graph_; }
  Value input(TensorType type);
  // A value of the outer graph: as a constant if it is known, and otherwise as a further input.
  Value capture(Value outer);
  const std::vector<Value>& captured() const { return captured_; }  // What those inputs are to be given.
  Subgraph finish(const std::vector<Value>& results);

 private:
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  std::unordered_map<ValueId, Value> copies_;
  std::vector<Value> captured_;
};

// Given the iteration and the carried values, returns whether to go on, the new carried values, and rows to stack.
using LoopStep = std::function<std::vector<Value>(Body&, Value iteration, const std::vector<Value>& carried)>;

// op::Loop: returns the last carried values, then the stacked rows. `step` is called again, with freer shapes, if it
// changes the shape of a carried value.
std::vector<Value> loop(Value limit, Value condition, const std::vector<Value>& initial, const LoopStep& step);
// The same with no condition, so `step` returns none.
std::vector<Value> repeat(Value count, const std::vector<Value>& initial, const LoopStep& step);

}  // namespace kiln
