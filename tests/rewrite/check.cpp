#include "tests/rewrite/check.h"

#include <fmt/format.h>

#include "reference/evaluate.h"
#include "rewrite/rewrite.h"
#include "tests/support/compare.h"

namespace kiln::test {

std::string spelled(const Graph& graph) {
  std::vector<std::string> words(graph.value_count());
  char letter = 'a';
  for (const Port& port : graph.inputs()) words[port.value] = letter++;
  for (const Node& node : graph.nodes()) {
    if (node.is<op::Input>()) continue;
    std::string operands;
    for (const ValueId input : node.inputs) {
      if (graph.constant(input) && !node.is<op::Elementwise>()) continue;
      operands += (operands.empty() ? "" : ", ") + words[input];
    }
    std::string word = fmt::format("{}({})", name_of(node.op), operands);
    if (const auto* constant = node.as<op::Constant>()) {
      word = constant->value.shape().empty() ? fmt::format("{:.3g}", to_doubles(constant->value)[0]) : "k";
    }
    for (const ValueId output : node.outputs) words[output] = word;
  }
  std::string text;
  for (const Port& port : graph.outputs()) text += (text.empty() ? "" : "; ") + words[port.value];
  return text;
}

Graph with_free_axes(const Graph& graph, const Ints& axes) {
  Graph result;
  std::vector<Value> inputs;
  for (const Port& port : graph.inputs()) {
    TensorType type = graph.type(port.value);
    for (const std::int64_t axis : axes) {
      if (axis < type.rank()) type.shape[axis] = kUnknown;
    }
    inputs.push_back(input(result, port.name, type));
  }
  for (const Value& value : inline_graph(result, graph, inputs)) output("", value);
  return result;
}

Sample drawn(const Drawing& draw) {
  Sketch sketch(1);
  sketch.output(draw(sketch));
  return sketch.finish();
}

Graph simplified_graph(const Drawing& draw, const Ints& free_axes) {
  const Sample sample = drawn(draw);
  Graph result = simplify(with_free_axes(sample.graph, free_axes));
  EXPECT_TRUE(is_close(evaluate(result, sample.inputs), evaluate(sample.graph, sample.inputs))) << to_string(result);
  return result;
}

std::string simplified(const Drawing& draw, const Ints& free_axes) {
  return spelled(simplified_graph(draw, free_axes));
}

}  // namespace kiln::test
