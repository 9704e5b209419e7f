// The walk over a framework's graph that all importers share. It finds the nodes between the chosen inputs and outputs,
// converts them in an order in which they can run, and reports all that fail together.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/builder.h"
#include "kiln/options.h"

namespace kiln {

// A node of the user's model, and the names of the tensors that it reads and writes. "" stands for none.
struct SourceNode {
  Origin origin;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

struct SourceInput {
  std::string name;
  DType dtype = DType::kFloat32;
  std::optional<Shape> shape;  // Empty if the file states no rank.
  std::vector<std::string> dimension_names;
  std::string refusal;  // Why Kiln cannot take this input, if it cannot: "has type string".
};

struct SourceGraph {
  std::vector<SourceNode> nodes;  // In any order.
  std::vector<SourceInput> inputs;
  std::vector<std::string> outputs;
  std::vector<SourceInput> annotations;  // What the file says of other tensors, in case the graph is cut there.
};

// A framework's side of the walk: what each name stands for in one Graph, and how to convert a node.
class Scope {
 public:
  virtual ~Scope() = default;

  virtual bool knows(const std::string& name) const = 0;  // Bound, converted already, or a weight.
  virtual void bind(const std::string& name, Value value) = 0;
  virtual Value value(const std::string& name) = 0;  // Throws Error if it is not a tensor.
  // Throws Error if no node of this kind can be imported. Also called for nodes whose inputs have failed.
  virtual void check(std::size_t node) const = 0;
  // Binds those of the node's outputs that are not known yet.
  virtual void convert(std::size_t node) = 0;
};

// Converts the nodes that `wanted` depends on, back to the names that `scope` knows. Throws NodeErrors.
void convert_nodes(Graph& graph, const std::vector<SourceNode>& nodes, const std::vector<std::string>& wanted,
                   Scope& scope);

// A whole model, cut at options.inputs and options.outputs. Nodes outside the cut need not be supported.
using ScopeFactory = std::function<std::unique_ptr<Scope>(Graph&)>;
Graph translate(const SourceGraph& source, const ImportOptions& options, const ScopeFactory& make_scope);

}  // namespace kiln
