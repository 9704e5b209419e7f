#include "import/tensorflow/operation.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "import/common/limits.h"
#include "import/common/problems.h"
#include "import/tensorflow/operators.h"
#include "import/tensorflow/tensorflow_schema.pb.h"

namespace kiln::tensorflow {

TensorName::TensorName(std::string_view name) : node(name) {
  const std::size_t colon = name.rfind(':');
  if (colon == std::string_view::npos) return;
  int number = 0;
  const auto [end, failure] = std::from_chars(name.data() + colon + 1, name.data() + name.size(), number);
  if (failure != std::errc() || end != name.data() + name.size() || number < 0 || number > kMaxParts) return;
  node = name.substr(0, colon);
  index = number;
}

std::string TensorName::text() const { return index == 0 ? std::string(node) : fmt::format("{}:{}", node, index); }

void Operations::read(const auto& nodes, bool in_function) {
  if (nodes.size() > kMaxSourceNodes) {
    throw Error(fmt::format("the graph has {} nodes; the limit is {}", nodes.size(), kMaxSourceNodes));
  }
  all_.reserve(nodes.size());
  for (const pb::Node& node : nodes) {
    const bool plain = !node.name().empty() && node.name().find_first_of(":^") == std::string::npos;
    if (!plain) throw Error(quote(node.name()) + " is not a valid name for a node");
    const Operation& added = all_.emplace_back(Operation{node.name(), node.op(), Attributes(&node)});
    if (!by_name_.emplace(added.name, &added).second) throw Error("two nodes are named " + quote(added.name));
  }
  for (int i = 0; i < nodes.size(); ++i) {
    Operation& operation = all_[i];
    for (const std::string& input : nodes[i].input()) {
      if (input.starts_with('^')) {
        operation.controls.push_back(input.substr(1));
      } else {
        operation.inputs.push_back(in_function ? tensor_in_function(input) : TensorName(input).text());
      }
    }
    if (role_of(operation.type) == Role::kWrites && operation.inputs.size() > 1) {
      operation.written = operation.inputs.back();
      operation.inputs.resize(1);
    }
  }
}

Operations::Operations(const pb::Graph& graph) { read(graph.node(), false); }

Operations::Operations(const pb::Function& function) {
  read(function.node_def(), true);
  for (const auto& argument : function.signature().input_arg()) arguments_.push_back(argument.name());
  std::unordered_map<std::string_view, std::string_view> returned;
  for (const auto& entry : function.ret()) returned[entry.key()] = entry.value();
  for (const auto& result : function.signature().output_arg()) {
    results_.push_back(tensor_in_function(returned[result.name()]));
  }
}

// A function writes "node:output:k", with the name that the node's operator gives that output or list of outputs.
std::string Operations::tensor_in_function(std::string_view reference) const {
  const TensorName numbered(reference);
  const std::size_t colon = numbered.node.find(':');
  if (colon == std::string_view::npos) return numbered.text();
  const std::string_view node = numbered.node.substr(0, colon);
  const Operation* operation = named(node);
  const int first = operation == nullptr ? 0 : output_position(operation->type, numbered.node.substr(colon + 1));
  return TensorName(node, first + numbered.index).text();
}

const Operation* Operations::named(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

const std::string& Operations::before_identities(const std::string& tensor) const {
  const std::string* source = &tensor;
  for (int step = 0; step < kMaxNesting; ++step) {
    const Operation* operation = named(*source);
    if (operation == nullptr || operation->type != "Identity" || operation->inputs.size() != 1) break;
    source = operation->inputs.data();
  }
  return *source;
}

}  // namespace kiln::tensorflow
