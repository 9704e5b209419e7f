// The plain evaluator of every primitive. It folds constants, and is the oracle that back ends are tested against.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace kiln {

// Both throw Error if the operands do not fit or an index is out of range.
std::vector<Tensor> evaluate(const Op& op, std::span<const Tensor> operands);
std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs);

}  // namespace kiln
