// The passes that rewrite.cpp lists. Each returns nothing if it would change nothing.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace kiln::rewrite {

// What one call of simplify() or specialise() may still spend, so that a small model cannot grow without bound.
struct Budget {
  std::int64_t folded_bytes = 0;
  std::int64_t unrolled_nodes = 0;
  std::int64_t trial_nodes = 0;  // For counting the iterations of loops.
  int depth = 0;                 // Of the subgraph in hand.
};

// Applies the rules, folds small constants, merges equal nodes and drops dead ones, until none of these is left to do.
std::optional<Graph> apply_rules(const Graph& graph, Budget& budget);

// Moves Transposes toward the outputs, where most meet their inverses.
std::optional<Graph> sink_transposes(const Graph& graph, Budget& budget);

// Computes the large expressions of constants. Rules only write these down, so that no half-folded weights are kept.
std::optional<Graph> fold_weights(const Graph& graph, Budget& budget);

// Moves constants and shapes into the bodies of conditions and loops, rewrites those, and unrolls short loops.
std::optional<Graph> rewrite_subgraphs(const Graph& graph, Budget& budget);

Graph run_passes(const Graph& graph, Budget& budget);

}  // namespace kiln::rewrite
