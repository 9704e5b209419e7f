// Which nodes are computed before the model runs.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "rewrite/passes.h"

namespace kiln::rewrite {

// Whether the node's time and memory would be reasonable, were its operands constants.
bool is_foldable(const Graph& graph, const Node& node);

// For each value, whether it is a constant or a foldable expression of constants.
std::vector<bool> fixed_values(const Graph& graph);

// The node's results, if inference gives them or they are quick to compute.
std::optional<std::vector<Tensor>> fold_small(const Graph& graph, const Node& node, Budget& budget);

}  // namespace kiln::rewrite
