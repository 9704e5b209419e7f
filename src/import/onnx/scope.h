#pragma once

#include <unordered_map>

#include "import/onnx/call.h"

namespace kiln::onnx {

// The names of one ONNX graph, subgraph or function body, as it is written into one Graph.
class GraphScope : public Scope {
 public:
  GraphScope(const Model& model, Graph& graph) : model_(model), definition_(model.graph), graph_(graph) {}
  // For a subgraph or function inside `outer`. It inherits no names: they are defined one by one.
  GraphScope(const GraphScope& outer, const GraphDef& definition, Graph& graph);

  bool knows(const std::string& name) const override;
  void bind(const std::string& name, Value value) override { define(name, value); }
  Value value(const std::string& name) override { return tensor_in(symbol(name)); }
  void check(std::size_t node) const override;
  void convert(std::size_t node) override;

  Graph& graph() const { return graph_; }
  void define(const std::string& name, Symbol symbol) { symbols_[name] = std::move(symbol); }
  const Symbol& symbol(const std::string& name);
  const Attribute* resolve(const Attribute& attribute) const;  // Null for one that the function's caller left out.

  // Converts the whole definition, with `arguments` for its inputs, and returns its outputs.
  std::vector<Symbol> run(const std::vector<Symbol>& arguments);

 private:
  const FunctionDef* function_for(const NodeDef& node) const;
  Results call_function(const FunctionDef& function, const NodeDef& node, const Call& call);

  const Model& model_;
  const GraphDef& definition_;
  Graph& graph_;
  std::unordered_map<std::string, Symbol> symbols_;
  Attributes function_attributes_;
  int depth_ = 0;
  std::shared_ptr<std::int64_t> converted_ = std::make_shared<std::int64_t>(0);  // Nodes, in all scopes together.
};

const Operator* find_operator(const NodeDef& node);

}  // namespace kiln::onnx
