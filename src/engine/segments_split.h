// Splits a graph whose shapes or control flow depend on data into stages. A segment is a stage that becomes static once
// the shapes of its inputs, and the values of a few small ones, are known. Every other stage is one If or Loop.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace kiln::segments {

struct Flow;

struct Stage {
  std::vector<NodeId> nodes;  // Without the constants that they read.
  std::vector<ValueId> inputs;
  std::vector<bool> pinned;  // For each input, whether a shape depends on its value.
  std::vector<ValueId> outputs;
  std::vector<ValueId> expired;  // No later stage reads these.
  std::vector<Flow> bodies;      // An If's branches or a Loop's body.
  std::size_t index = 0;         // Among all the stages, nested ones included.

  bool is_segment() const { return bodies.empty(); }
};

struct Flow {
  Graph graph;
  std::vector<Stage> stages;
};

// Whether a back end can compile this result of specialise() whole.
bool is_static_graph(const Graph& specialised);

// As few stages as the data allow: each node runs as early as it can.
Flow split(const Graph& specialised);

// What a segment is given for one of its inputs.
struct Argument {
  TensorType type;
  std::optional<Tensor> value;  // If so, it is compiled in.
};

// A segment made static.
struct Instance {
  // Where an output of the segment comes from.
  struct Source {
    enum class Kind : std::uint8_t { kConstant, kSegmentInput, kGraphOutput };
    Kind kind{};
    std::size_t position = 0;
    Tensor constant;
  };

  Graph graph;                      // It has no outputs if there is nothing to compute.
  std::vector<std::size_t> inputs;  // The positions of the graph's inputs among the segment's.
  std::vector<Source> outputs;
};

// Throws Error, naming the node, if the segment cannot take the arguments.
Instance instantiate(const Graph& graph, const Stage& segment, std::span<const Argument> arguments);

}  // namespace kiln::segments
