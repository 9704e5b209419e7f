#include "import/onnx/scope.h"

#include <fmt/format.h>

#include "import/common/limits.h"

namespace kiln::onnx {

GraphScope::GraphScope(const GraphScope& outer, const GraphDef& definition, Graph& graph)
    : model_(outer.model_),
      definition_(definition),
      graph_(graph),
      function_attributes_(outer.function_attributes_),
      depth_(outer.depth_ + 1),
      converted_(outer.converted_) {
  if (depth_ > kMaxNesting)
    throw LimitError(fmt::format("subgraphs and functions nest more than {} deep", kMaxNesting));
}

bool GraphScope::knows(const std::string& name) const {
  return symbols_.contains(name) || definition_.initializers.contains(name);
}

const Symbol& GraphScope::symbol(const std::string& name) {
  if (const auto found = symbols_.find(name); found != symbols_.end()) return found->second;
  const auto weight = definition_.initializers.find(name);
  require(weight != definition_.initializers.end(), "nothing in the graph defines " + quote(name));
  const Value value = constant(graph_, weight->second.get());
  return symbols_[name] = value;
}

const Attribute* GraphScope::resolve(const Attribute& attribute) const {
  const auto* reference = std::get_if<AttributeReference>(&attribute);
  if (reference == nullptr) return &attribute;
  const auto found = function_attributes_.find(reference->name);
  return found == function_attributes_.end() ? nullptr : &found->second;
}

const FunctionDef* GraphScope::function_for(const NodeDef& node) const {
  const auto found = model_.functions.find(function_key(node.domain, node.type, node.overload));
  return found == model_.functions.end() ? nullptr : &found->second;
}

void GraphScope::check(std::size_t node) const {
  const NodeDef& definition = definition_.nodes[node];
  if (function_for(definition) != nullptr || find_operator(definition) != nullptr) return;
  if (definition.type.starts_with("Random") || definition.type == "Bernoulli" || definition.type == "Multinomial") {
    throw Unsupported("random numbers are not supported", "", "make them an input, by cutting the graph with --inputs");
  }
  throw Unsupported("this operator is not supported", "",
                    "export the model without it, or cut it off with --inputs or --outputs");
}

Results GraphScope::call_function(const FunctionDef& function, const NodeDef& node, const Call& call) {
  GraphScope body(*this, function.body, graph_);
  body.function_attributes_ = function.defaults;
  for (const auto& [name, attribute] : node.attributes) {
    if (const Attribute* value = resolve(attribute)) body.function_attributes_[name] = *value;
  }
  std::vector<Symbol> arguments;
  for (int i = 0; i < std::max<int>(call.input_count(), std::ssize(function.body.source.inputs)); ++i) {
    arguments.push_back(call.symbol(i));
  }
  return Results(body.run(arguments));
}

void GraphScope::convert(std::size_t node) {
  if (++*converted_ > kMaxImportedNodes) throw too_many_nodes();
  const NodeDef& definition = definition_.nodes[node];
  const SourceNode& wiring = definition_.source.nodes[node];
  const Call call(*this, definition, wiring);
  const FunctionDef* function = function_for(definition);
  Results results =
      function != nullptr ? call_function(*function, definition, call) : find_operator(definition)->convert(call);
  for (int i = 0; i < call.output_count(); ++i) {
    if (!call.wants_output(i) || knows(wiring.outputs[i])) continue;
    if (i >= std::ssize(results.symbols)) throw Error(fmt::format("output {} is not supported", i));
    if (auto* value = std::get_if<Value>(&results.symbols[i])) *value = folded(*value);
    define(wiring.outputs[i], std::move(results.symbols[i]));
  }
}

std::vector<Symbol> GraphScope::run(const std::vector<Symbol>& arguments) {
  const SourceGraph& source = definition_.source;
  if (arguments.size() != source.inputs.size()) {
    throw Error(fmt::format("the body takes {} inputs, but is given {}", source.inputs.size(), arguments.size()));
  }
  for (std::size_t i = 0; i < arguments.size(); ++i) define(source.inputs[i].name, arguments[i]);
  convert_nodes(graph_, source.nodes, source.outputs, *this);
  std::vector<Symbol> results;
  results.reserve(source.outputs.size());
  for (const std::string& name : source.outputs) results.push_back(symbol(name));
  return results;
}

}  // namespace kiln::onnx
