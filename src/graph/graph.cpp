#include "graph/graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "graph/infer.h"
#include "graph/partial_ints.h"

namespace kiln {
namespace {

constexpr std::size_t kOperandsInAnError = 8;

std::string misfit(const Origin& origin, const Op& op, const std::vector<Facts>& operands, std::string_view cause) {
  std::string text = origin.name.empty() && origin.kind.empty() ? "" : describe(origin) + ": ";
  text += fmt::format("{}: {}", name_of(op), cause);
  for (std::size_t i = 0; i < std::min(operands.size(), kOperandsInAnError); ++i) {
    text += (i == 0 ? "\n  operands: " : ", ") + to_string(operands[i].type);
  }
  return operands.size() > kOperandsInAnError ? text + ", ..." : text;
}

std::vector<Facts> facts_of(const Graph& graph, const std::vector<ValueId>& values) {
  std::vector<Facts> facts;
  facts.reserve(values.size());
  for (const ValueId value : values) {
    if (value < 0 || value >= graph.value_count()) {
      throw Error(fmt::format("{} reads a value that no earlier node makes", describe(graph.origin())));
    }
    facts.push_back({graph.type(value), graph.partial_ints(value)});
  }
  return facts;
}

void verify_node(const Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  for (const ValueId input : node.inputs) ensure(graph.producer_id(input) < id, "a node reads a later one");
  for (const ValueId output : node.outputs) ensure(graph.producer_id(output) == id, "a value has the wrong producer");
  if (node.is<op::Input>()) return;
  const std::vector<Facts> results = infer(node.op, facts_of(graph, node.inputs));
  ensure(std::ranges::equal(results, node.outputs, {}, &Facts::type, [&](ValueId value) { return graph.type(value); }),
         "a node's results have the wrong types");
  if (const auto* branch = node.as<op::If>()) {
    verify(*branch->then_branch);
    verify(*branch->else_branch);
  }
  if (const auto* loop = node.as<op::Loop>()) verify(*loop->body);
}

}  // namespace

ValueId Graph::append(Op op, std::vector<ValueId> inputs, std::vector<ValueInfo> results) {
  std::vector<ValueId> outputs;
  for (ValueInfo& result : results) {
    outputs.push_back(value_count());
    result.producer = node_count();
    values_.push_back(std::move(result));
  }
  nodes_.push_back({std::move(op), std::move(inputs), std::move(outputs), origin_, precision_});
  return nodes_.back().output();
}

ValueId Graph::add_input(std::string name, TensorType type, std::vector<std::string> dimension_names) {
  try {
    check_type(type);
    if (!dimension_names.empty() && dimension_names.size() != type.shape.size()) {
      throw Error("there must be one dimension name for each axis");
    }
  } catch (const Error& error) {
    throw Error(fmt::format("input \"{}\": {}", name, error.what()));
  }
  ValueInfo info{std::move(type)};
  if (has_tracked_elements(info.type)) info.ints.emplace(element_count(info.type.shape));
  const ValueId value = append(op::Input{}, {}, {std::move(info)});
  inputs_.push_back({std::move(name), value, std::move(dimension_names)});
  return value;
}

void Graph::add_output(std::string name, ValueId value) {
  if (value < 0 || value >= value_count()) throw Error(fmt::format("output \"{}\" is made by no node", name));
  outputs_.push_back({std::move(name), value});
}

const Node& Graph::add(Op op, std::vector<ValueId> inputs) {
  const std::vector<Facts> operands = facts_of(*this, inputs);
  std::vector<ValueInfo> results;
  try {
    for (Facts& result : infer(op, operands)) results.push_back({std::move(result.type), 0, std::move(result.ints)});
  } catch (const Error& error) {
    throw Error(misfit(origin_, op, operands, error.what()));
  }
  return producer(append(std::move(op), std::move(inputs), std::move(results)));
}

void Graph::set_origin(Origin origin, std::optional<Precision> precision) {
  origin_ = std::move(origin);
  precision_ = precision;
}

const Tensor* Graph::constant(ValueId value) const {
  const auto* constant = producer(value).as<op::Constant>();
  return constant ? &constant->value : nullptr;
}

std::vector<std::vector<NodeId>> Graph::readers() const {
  std::vector<std::vector<NodeId>> result(values_.size());
  for (NodeId id = 0; id < node_count(); ++id) {
    for (const ValueId input : nodes_[id].inputs) result[input].push_back(id);
  }
  return result;
}

std::string describe(const Origin& origin) {
  const std::string node = origin.name.empty() ? "an unnamed node" : fmt::format("node \"{}\"", origin.name);
  return origin.kind.empty() ? node : fmt::format("{} ({})", node, origin.kind);
}

void verify(const Graph& graph) {
  try {
    for (NodeId id = 0; id < graph.node_count(); ++id) verify_node(graph, id);
  } catch (const Error& error) {
    bug(error.what());
  }
  const auto inputs = std::ranges::count_if(graph.nodes(), [](const Node& node) { return node.is<op::Input>(); });
  ensure(inputs == std::ssize(graph.inputs()), "an input has no port");
}

}  // namespace kiln
