#include "rewrite/rewrite.h"

#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <map>

#include "graph/builder.h"
#include "graph/geometry.h"
#include "rewrite/passes.h"

namespace kiln {
namespace rewrite {
namespace {

struct Pass {
  std::string_view name;
  std::optional<Graph> (*run)(const Graph&, Budget&);
};

constexpr Pass kRules = {"rules", apply_rules};
constexpr Pass kLayout = {"layout", sink_transposes};
constexpr Pass kWeights = {"weights", fold_weights};
constexpr Pass kSubgraphs = {"subgraphs", rewrite_subgraphs};

constexpr std::array kPasses = {
    kRules,      // Folds shapes, and so shows the layout pass what each Reshape does.
    kLayout,     //
    kRules,      // With the Transposes gone, convolutions meet their padding and batch norms.
    kWeights,    //
    kSubgraphs,  // Their weights are constants by now.
    kRules,      // The rest tidies what was unrolled.
    kLayout,     //
    kRules,      //
    kWeights,
};

constexpr std::int64_t kFoldedBytes = std::int64_t{512} << 20;  // Besides a multiple of the model's own constants.
constexpr std::int64_t kFoldedPerConstantByte = 32;
constexpr std::int64_t kUnrolledNodes = 65536;
constexpr std::int64_t kTrialNodes = 16 * kUnrolledNodes;

std::int64_t constant_bytes(const Graph& graph) {
  std::int64_t total = 0;
  for (const Node& node : graph.nodes()) {
    if (const auto* constant = node.as<op::Constant>()) total += std::ssize(constant->value.bytes());
    if (const auto* loop = node.as<op::Loop>()) total += constant_bytes(*loop->body);
    if (const auto* choice = node.as<op::If>())
      total += constant_bytes(*choice->then_branch) + constant_bytes(*choice->else_branch);
  }
  return total;
}

void trace(std::string_view stage, const Graph& graph, const Budget& budget) {
  static const bool enabled = std::getenv("KILN_PRINT_IR") != nullptr;
  if (enabled && budget.depth == 0) fmt::print(stderr, "== {} ==\n{}", stage, to_string(graph));
}

void require_fit(const Port& port, const Shape& declared, const Shape& given) {
  if (!shape_fits(given, declared)) {
    throw Error(fmt::format("input \"{}\" has the shape {}, but the model takes {}", port.name, to_string(given),
                            to_string(declared)));
  }
}

}  // namespace

Graph run_passes(const Graph& graph, Budget& budget) {
  trace("given", graph, budget);
  std::optional<Graph> latest;
  int version = 1;
  std::map<std::string_view, int> finished;  // The version that each pass last left.
  for (const Pass& pass : kPasses) {
    if (finished[pass.name] == version) continue;
    if (std::optional<Graph> changed = pass.run(latest ? *latest : graph, budget)) {
      latest = std::move(changed);
      ++version;
      verify(*latest);
      trace(pass.name, *latest, budget);
    }
    finished[pass.name] = version;
  }
  if (!latest) return graph;
  return *std::move(latest);
}

}  // namespace rewrite

Graph simplify(const Graph& graph) {
  using namespace rewrite;
  Budget budget = {kFoldedBytes + kFoldedPerConstantByte * constant_bytes(graph), kUnrolledNodes, kTrialNodes};
  return run_passes(graph, budget);
}

Graph specialise(const Graph& graph, const std::vector<Shape>& input_shapes) {
  if (input_shapes.size() != graph.inputs().size()) {
    throw Error(
        fmt::format("the model has {} inputs, but {} shapes were given", graph.inputs().size(), input_shapes.size()));
  }
  Graph sized;
  std::vector<Value> inputs;
  for (std::size_t i = 0; i < input_shapes.size(); ++i) {
    const Port& port = graph.inputs()[i];
    rewrite::require_fit(port, graph.shape(port.value), input_shapes[i]);
    sized.set_origin(graph.producer(port.value).origin);
    inputs.push_back(
        {&sized, sized.add_input(port.name, {graph.type(port.value).dtype, input_shapes[i]}, port.dimension_names)});
  }
  sized.set_origin({});
  const std::vector<Value> results = inline_graph(sized, graph, inputs);
  for (std::size_t i = 0; i < results.size(); ++i) output(graph.outputs()[i].name, results[i]);
  return simplify(sized);
}

}  // namespace kiln
