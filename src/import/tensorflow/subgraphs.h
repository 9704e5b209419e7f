// Conditions and loops over items, as op::If and op::Loop over the tensors in them.
#pragma once

#include <functional>
#include <vector>

#include "import/tensorflow/call.h"

namespace kiln::tensorflow {

// These add nodes to a graph, given arguments that are in it. They may be called more than once.
using Branch = std::function<Results(Graph&, const std::vector<Item>&)>;
using Test = std::function<Value(Graph&, const std::vector<Item>&)>;

Results add_condition(Value predicate, const Branch& if_true, const Branch& if_false,
                      const std::vector<Item>& arguments);

// A model with an is_training input can still run with it false, though its training branches cannot be imported.
bool is_model_input(Value value);
Results only_if_false(Value flag, const Branch& if_false, const std::vector<Item>& arguments);

// `unchanged` marks the arguments that `step` is known to return as they are.
Results add_loop(Graph& graph, const Test& goes_on, const Branch& step, const std::vector<bool>& unchanged,
                 const std::vector<Item>& arguments);

}  // namespace kiln::tensorflow
