#include "kiln/model.h"

#include <utility>

#include "graph/graph.h"

namespace kiln {
namespace {

std::vector<PortInfo> describe_ports(const Graph& graph, const std::vector<Port>& ports) {
  std::vector<PortInfo> described;
  described.reserve(ports.size());
  for (const Port& port : ports) described.push_back({port.name, graph.type(port.value), port.dimension_names});
  return described;
}

}  // namespace

Model::Model(Graph graph, std::string format) : graph_(std::make_shared<const Graph>(std::move(graph))) {
  info_.format = std::move(format);
  info_.inputs = describe_ports(*graph_, graph_->inputs());
  info_.outputs = describe_ports(*graph_, graph_->outputs());
  for (const Node& node : graph_->nodes()) {
    if (const auto* constant = node.as<op::Constant>()) {
      if (is_float(constant->value.dtype())) info_.parameters += constant->value.size();
    } else if (!node.is<op::Input>()) {
      ++info_.primitives[std::string(name_of(node.op))];
    }
  }
}

}  // namespace kiln
