// Rewrites a graph, checks that it still gives the same answers, and spells out what it became.
#pragma once

#include <functional>
#include <string>

#include "tests/support/sample.h"

namespace kiln::test {

// The outputs as expressions: "relu(conv(a))". Inputs are a, b, c... Only an Elementwise shows its constants: a scalar
// as its value, and any other as k.
std::string spelled(const Graph& graph);

// `graph` with these axes of every input left free.
Graph with_free_axes(const Graph& graph, const Ints& axes);

using Drawing = std::function<Value(Sketch&)>;

Sample drawn(const Drawing& draw);

// Fails the test if the answers change.
Graph simplified_graph(const Drawing& draw, const Ints& free_axes = {});
std::string simplified(const Drawing& draw, const Ints& free_axes = {});

}  // namespace kiln::test
