#include "graph/copier.h"

#include <utility>

namespace kiln {

Copier::Copier(const Graph& source) : source_(source), copies_(source.value_count(), -1) {
  for (const Port& port : source.inputs()) {
    work_on(source.producer(port.value));
    copies_[port.value] = target_.add_input(port.name, source.type(port.value), port.dimension_names);
  }
}

std::vector<Value> Copier::operands(const Node& node) {
  std::vector<Value> values;
  values.reserve(node.inputs.size());
  for (const ValueId input : node.inputs) values.push_back((*this)[input]);
  return values;
}

const Node& Copier::copy(const Node& node) {
  if (node.is<op::Input>()) return target_.producer(copies_[node.output()]);
  std::vector<ValueId> inputs = node.inputs;
  for (ValueId& input : inputs) input = copies_[input];
  work_on(node);
  const Node& copy = target_.add(node.op, std::move(inputs));
  for (std::size_t i = 0; i < node.outputs.size(); ++i) copies_[node.outputs[i]] = copy.outputs[i];
  return copy;
}

void Copier::bind(const Node& node, const std::vector<Value>& results) {
  ensure(results.size() == node.outputs.size(), "a replacement has the wrong number of results");
  for (std::size_t i = 0; i < results.size(); ++i) bind(node.outputs[i], results[i]);
}

Graph Copier::finish() {
  for (const Port& port : source_.outputs()) target_.add_output(port.name, copies_[port.value]);
  target_.set_origin({});
  return std::move(target_);
}

std::vector<bool> live_nodes(const Graph& graph) {
  std::vector<bool> live(graph.node_count());
  for (const Port& port : graph.outputs()) live[graph.producer_id(port.value)] = true;
  for (NodeId id = graph.node_count() - 1; id >= 0; --id) {
    if (!live[id]) continue;
    for (const ValueId input : graph.node(id).inputs) live[graph.producer_id(input)] = true;
  }
  return live;
}

}  // namespace kiln
