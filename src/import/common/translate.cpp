#include "import/common/translate.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "graph/geometry.h"
#include "import/common/limits.h"
#include "import/common/problems.h"

namespace kiln {
namespace {

using Names = std::unordered_set<std::string_view>;

struct Schedule {
  std::vector<std::size_t> order;
  std::vector<std::string> missing;  // Needed, but neither given nor written by a node.
};

Schedule schedule(const std::vector<SourceNode>& nodes, const std::vector<std::string>& wanted,
                  const std::function<bool(const std::string&)>& is_given) {
  if (std::ssize(nodes) > kMaxSourceNodes) {
    throw Error(fmt::format("the graph has {} nodes; the limit is {}", nodes.size(), kMaxSourceNodes));
  }
  std::unordered_map<std::string_view, std::size_t> writers;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i].outputs) {
      if (!name.empty() && !writers.emplace(name, i).second) throw Error("two nodes write " + quote(name));
    }
  }

  enum class State : std::uint8_t { kNew, kOpen, kDone };
  std::vector<State> states(nodes.size(), State::kNew);
  std::vector<std::pair<std::size_t, std::size_t>> stack;  // A node, and the next of its inputs to visit.
  Schedule result;
  Names missing;
  const auto visit = [&](const std::string& name) {
    if (name.empty() || is_given(name)) return;
    const auto writer = writers.find(name);
    if (writer == writers.end()) {
      if (missing.insert(name).second) result.missing.push_back(name);
    } else if (states[writer->second] == State::kOpen) {
      throw Error("the graph has a cycle through " + quote(name));
    } else if (states[writer->second] == State::kNew) {
      states[writer->second] = State::kOpen;
      stack.emplace_back(writer->second, 0);
    }
  };
  bool listed_in_order = true;
  for (const std::string& name : wanted) {
    for (visit(name); !stack.empty();) {
      const auto [node, next] = stack.back();
      if (next < nodes[node].inputs.size()) {
        ++stack.back().second;
        const auto writer = writers.find(nodes[node].inputs[next]);
        listed_in_order = listed_in_order && (writer == writers.end() || writer->second < node);
        visit(nodes[node].inputs[next]);
      } else {
        states[node] = State::kDone;
        result.order.push_back(node);
        stack.pop_back();
      }
    }
  }
  if (listed_in_order) std::ranges::sort(result.order);  // The file's own order is the one that its owner knows.
  return result;
}

std::vector<std::string> describe_inputs(const SourceNode& node, Scope& scope) {
  constexpr std::size_t kMostShown = 4;
  std::vector<std::string> lines;
  for (const std::string& name : node.inputs) {
    if (name.empty() || lines.size() == kMostShown || !scope.knows(name)) continue;
    try {
      lines.push_back(quote(name) + " " + to_string(scope.value(name).type()));
    } catch (const Error&) {
      lines.push_back(quote(name));
    }
  }
  return lines;
}

std::vector<std::string> quoted_names(const std::vector<SourceInput>& inputs) {
  std::vector<std::string> names;
  names.reserve(inputs.size());
  for (const SourceInput& input : inputs) names.push_back(quote(input.name));
  return names;
}

std::vector<std::string> quoted_names(std::vector<std::string> names) {
  for (std::string& name : names) name = quote(name);
  return names;
}

const SourceInput* named(const std::vector<SourceInput>& inputs, const std::string& name) {
  const auto found = std::ranges::find(inputs, name, &SourceInput::name);
  return found == inputs.end() ? nullptr : &*found;
}

const Shape* given_shape(const ImportOptions& options, const std::string& name) {
  auto found = options.shapes.find(name);
  if (found == options.shapes.end()) found = options.shapes.find("");
  return found == options.shapes.end() ? nullptr : &found->second;
}

void add_input(Graph& graph, Scope& scope, const SourceInput& input, const ImportOptions& options) {
  if (!input.refusal.empty()) {
    throw Error(fmt::format("input {} {}; cut the graph after it with --inputs", quote(input.name), input.refusal));
  }
  const Shape* given = given_shape(options, input.name);
  if (!input.shape && given == nullptr) {
    throw Error(
        fmt::format("the file does not give the rank of input {}; give its shape with --shapes", quote(input.name)));
  }
  const Shape shape = input.shape ? *input.shape : Shape(given->size(), kUnknown);
  graph.set_origin({input.name, "input"});
  scope.bind(input.name, {&graph, graph.add_input(input.name, {input.dtype, shape}, input.dimension_names)});
}

// The type of a tensor inside the model: as the nodes before it give it, or failing that as the file states it.
SourceInput interior_input(const SourceGraph& source, const std::string& name, const ImportOptions& options,
                           const ScopeFactory& make_scope) {
  try {
    Graph scratch;
    const std::unique_ptr<Scope> scope = make_scope(scratch);
    for (const SourceInput& input : source.inputs) {
      if (input.shape && input.refusal.empty()) add_input(scratch, *scope, input, options);
    }
    convert_nodes(scratch, source.nodes, {name}, *scope);
    const TensorType type = scope->value(name).type();
    return {.name = name, .dtype = type.dtype, .shape = type.shape};
  } catch (const Error&) {
    const SourceInput* stated = named(source.annotations, name);
    return stated != nullptr ? *stated : SourceInput{.name = name};
  }
}

void check_names(const SourceGraph& source, const ImportOptions& options, const Scope& scope) {
  Names names;
  for (const SourceInput& input : source.inputs) names.insert(input.name);
  for (const SourceNode& node : source.nodes) names.insert(node.outputs.begin(), node.outputs.end());
  const auto check = [&](const std::vector<std::string>& chosen, std::string_view role,
                         const std::vector<std::string>& own) {
    Names seen;
    for (const std::string& name : chosen) {
      if (name.empty() || (!names.contains(name) && !scope.knows(name))) {
        throw Error(fmt::format("the model has no {0} or other tensor named {1}; its {0}s are {2}", role, quote(name),
                                joined(own)));
      }
      if (!seen.insert(name).second) throw Error(fmt::format("{} {} is named twice", role, quote(name)));
    }
  };
  check(options.inputs, "input", quoted_names(source.inputs));
  check(options.outputs, "output", quoted_names(source.outputs));
}

// The model's own inputs all stay, unless other outputs are chosen that do not need them.
std::vector<std::string> choose_inputs(const SourceGraph& source, const ImportOptions& options,
                                       const std::vector<std::string>& outputs, const Scope& scope) {
  const Names chosen(options.inputs.begin(), options.inputs.end());
  const auto is_given = [&](const std::string& name) { return chosen.contains(name) || scope.knows(name); };
  const std::vector<std::string> missing = schedule(source.nodes, outputs, is_given).missing;
  const Names needed(missing.begin(), missing.end());
  const bool keep_all = options.inputs.empty() && std::ranges::is_permutation(outputs, source.outputs);
  std::vector<std::string> own;
  for (const SourceInput& input : source.inputs) {
    if (keep_all || needed.contains(input.name)) own.push_back(input.name);
  }
  if (options.inputs.empty()) return own;
  if (!own.empty())
    throw Error("the outputs also need the input " + joined(quoted_names(own)) + ", which is not given");
  return options.inputs;
}

// With `fix_sizes`, the inputs take the sizes that the options give.
Graph convert_model(const SourceGraph& source, const ImportOptions& options, const ScopeFactory& make_scope,
                    bool fix_sizes) {
  Graph graph;
  const std::unique_ptr<Scope> scope = make_scope(graph);
  check_names(source, options, *scope);
  const std::vector<std::string>& outputs = options.outputs.empty() ? source.outputs : options.outputs;
  require(!outputs.empty(), "the model has no outputs");

  for (const std::string& name : choose_inputs(source, options, outputs, *scope)) {
    const SourceInput* own = named(source.inputs, name);
    SourceInput input = own != nullptr ? *own : interior_input(source, name, options, make_scope);
    const Shape* given = given_shape(options, name);
    if (fix_sizes && given != nullptr && (!input.shape || shape_fits(*given, *input.shape))) input.shape = *given;
    add_input(graph, *scope, input, options);
  }
  convert_nodes(graph, source.nodes, outputs, *scope);
  Names written;
  for (const std::string& name : outputs) {
    graph.set_origin({name, "output"});
    if (written.insert(name).second) output(name, scope->value(name));
  }
  return graph;
}

}  // namespace

void convert_nodes(Graph& graph, const std::vector<SourceNode>& nodes, const std::vector<std::string>& wanted,
                   Scope& scope) {
  const Schedule plan = schedule(nodes, wanted, [&](const std::string& name) { return scope.knows(name); });
  if (!plan.missing.empty()) throw Error("nothing in the graph defines " + joined(quoted_names(plan.missing)));

  const Origin caller = graph.origin();
  std::vector<Problem> problems;
  Names failed;
  for (const std::size_t index : plan.order) {
    const SourceNode& node = nodes[index];
    if (std::ssize(problems) >= kMaxProblems) break;
    if (graph.node_count() > kMaxImportedNodes) throw too_many_nodes();
    try {
      graph.set_origin(node.origin);
      scope.check(index);
      if (std::ranges::none_of(node.inputs, [&](const std::string& name) { return failed.contains(name); })) {
        scope.convert(index);
        continue;
      }
    } catch (const LimitError&) {
      throw;
    } catch (const Error& error) {
      const std::vector<Problem> found = problems_in(error, node.origin, describe_inputs(node, scope));
      problems.insert(problems.end(), found.begin(), found.end());
    }
    for (const std::string& name : node.outputs) {
      if (!name.empty() && !scope.knows(name)) failed.insert(name);
    }
  }
  graph.set_origin(caller);
  if (!problems.empty()) throw NodeErrors(std::move(problems));
}

Graph translate(const SourceGraph& source, const ImportOptions& options, const ScopeFactory& make_scope) {
  try {
    return convert_model(source, options, make_scope, false);
  } catch (const NodeErrors&) {
    if (options.shapes.empty()) throw;
  }
  // A rank or an axis may follow from an input's size, as with a Squeeze that names no axes.
  return convert_model(source, options, make_scope, true);
}

}  // namespace kiln
