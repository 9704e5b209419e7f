// A Graph in an engine file: the section "graph", and a section for each large constant.
#pragma once

#include "engine/sections.h"
#include "graph/graph.h"

namespace kiln {

void write_graph(const Graph& graph, SectionWriter& writer);
// Adds the nodes one by one, so a stored graph passes the same checks as an imported one.
Graph read_graph(const SectionFile& file);

}  // namespace kiln
