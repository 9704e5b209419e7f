// Conditions and loops. A subgraph is closed, so it learns of constants and shapes outside only by being rebuilt.
#include <algorithm>
#include <memory>
#include <utility>

#include "graph/copier.h"
#include "rewrite/passes.h"
#include "rewrite/rules.h"

namespace kiln::rewrite {
namespace {

constexpr std::int64_t kMaxUnrolledNodes = 8192;  // For one loop.
constexpr int kMaxGuessingDepth = 4;              // A wrong guess rewrites a body twice, at each level of nesting.

// What a subgraph's input is given.
struct Argument {
  TensorType type;
  const Tensor* constant = nullptr;  // If so, the input goes.
};

Argument argument(Value value) { return {value.type(), value.constant()}; }

// `graph` for these arguments, with only the listed outputs.
Graph bound(const Graph& graph, const std::vector<Argument>& arguments, const Ints& outputs, Budget& budget) {
  Graph result;
  std::vector<Value> inputs;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Port& port = graph.inputs()[i];
    TensorType type = arguments[i].type;
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (type.shape[axis] == kUnknown) type.shape[axis] = graph.shape(port.value)[axis];
    }
    inputs.push_back(arguments[i].constant ? constant(result, *arguments[i].constant) : input(result, port.name, type));
  }
  const std::vector<Value> results = inline_graph(result, graph, inputs);
  for (const std::int64_t i : outputs) output(graph.outputs()[i].name, results[i]);

  Budget nested = budget;
  ++nested.depth;
  result = run_passes(result, nested);
  --nested.depth;
  budget = nested;
  return result;
}

Subgraph shared(Graph graph) { return std::make_shared<const Graph>(std::move(graph)); }

// The results of an If or a Loop, by position. Those that nothing reads may be missing.
using Results = std::vector<Value>;

Results rewrite_if(const op::If& op, const std::vector<Value>& operands, const std::vector<bool>& wanted,
                   Budget& budget) {
  std::vector<Argument> arguments;
  std::vector<Value> passed = {operands[0]};
  for (const Value& operand : std::span(operands).subspan(1)) {
    arguments.push_back(argument(operand));
    if (!operand.constant()) passed.push_back(operand);
  }
  Ints outputs;
  for (int i = 0; i < std::ssize(wanted); ++i) {
    if (wanted[i]) outputs.push_back(i);
  }
  const op::If rewritten = {shared(bound(*op.then_branch, arguments, outputs, budget)),
                            shared(bound(*op.else_branch, arguments, outputs, budget))};
  const std::vector<Value> values = apply_all(rewritten, passed);
  Results results(wanted.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) results[outputs[i]] = values[i];
  return results;
}

// The number of iterations, if shapes and small integers decide it and the loop is short enough to unroll.
std::optional<std::int64_t> trip_count(const op::Loop& loop, const std::vector<Value>& operands, Budget& budget) {
  const Graph& body = *loop.body;
  const std::int64_t most =
      std::min({kMaxUnrolledNodes, budget.unrolled_nodes, budget.trial_nodes}) / body.node_count();
  const std::optional<Ints> limit = known_ints(operands[0]);
  std::optional<Ints> condition = known_ints(operands[1]);
  std::vector<Value> arguments = operands;
  Graph trial;
  for (Value& value : arguments) {
    const std::optional<Ints> ints = known_ints(value);
    value = ints ? constant(trial, converted(tensor_of(*ints), value.dtype()).reshaped(value.shape()))
                 : input(trial, "", value.type());
  }
  arguments.erase(arguments.begin());
  for (std::int64_t trips = 0; limit; ++trips) {
    if (trips >= limit->front() || condition == Ints{0}) return trips;
    if (!condition || trips == most) break;
    budget.trial_nodes -= body.node_count();
    arguments[0] = scalar_constant(trial, DType::kInt64, static_cast<double>(trips));
    const std::vector<Value> results = inline_graph(trial, body, arguments);
    condition = known_ints(results[0]);
    std::copy_n(results.begin() + 1, loop.carried, arguments.begin() + 1);
  }
  return std::nullopt;
}

std::vector<Value> unrolled(const op::Loop& loop, const std::vector<Value>& operands, std::int64_t trips) {
  Graph& graph = *operands[0].graph;
  std::vector<Value> arguments(operands.begin() + 1, operands.end());
  std::vector<std::vector<Value>> stacks(loop.body->outputs().size() - 1 - loop.carried);
  for (std::int64_t trip = 0; trip < trips; ++trip) {
    arguments[0] = scalar_constant(graph, DType::kInt64, static_cast<double>(trip));
    const std::vector<Value> results = inline_graph(graph, *loop.body, arguments);
    std::copy_n(results.begin() + 1, loop.carried, arguments.begin() + 1);
    for (std::size_t i = 0; i < stacks.size(); ++i) stacks[i].push_back(unsqueeze(results[1 + loop.carried + i], {0}));
  }
  std::vector<Value> results(arguments.begin() + 1, arguments.begin() + 1 + loop.carried);
  for (const std::vector<Value>& rows : stacks) results.push_back(concat(rows, 0));
  return results;
}

std::vector<Value> run_or_unroll(const op::Loop& loop, const std::vector<Value>& operands, Budget& budget) {
  const auto trips = trip_count(loop, operands, budget);
  if (trips.value_or(0) == 0) return apply_all(loop, operands);
  budget.unrolled_nodes -= *trips * loop.body->node_count();
  return unrolled(loop, operands, *trips);
}

// Rebuilds a Loop. A carried value that the body hands back untouched becomes an invariant, as TensorFlow's weights
// are.
class LoopRewriter {
 public:
  LoopRewriter(const op::Loop& loop, const std::vector<Value>& operands, const std::vector<bool>& wanted)
      : body_(*loop.body), operands_(operands), results_(wanted.size()) {
    for (int i = 0; i < std::ssize(operands) - 2; ++i) {
      const bool changes = i < loop.carried && body_.outputs()[1 + i].value != body_.inputs()[1 + i].value;
      (changes ? carried_ : invariants_).push_back(i);
      if (!changes && i < loop.carried) results_[i] = operands[2 + i];
    }
    kept_ = carried_;
    for (int i = loop.carried; i < std::ssize(wanted); ++i) {
      if (wanted[i]) kept_.push_back(i);
    }
  }

  Results run(Budget& budget) {
    if (kept_.empty()) return results_;
    std::vector<Value> operands = {operands_[0], operands_[1]};
    for (const std::int64_t i : carried_) operands.push_back(operands_[2 + i]);
    for (const std::int64_t i : invariants_) {
      if (!operands_[2 + i].constant()) operands.push_back(operands_[2 + i]);
    }
    const op::Loop loop = {shared(rewritten_body(budget)), static_cast<int>(carried_.size())};
    const std::vector<Value> values = run_or_unroll(loop, operands, budget);
    for (std::size_t i = 0; i < kept_.size(); ++i) results_[kept_[i]] = values[i];
    return results_;
  }

 private:
  // Guesses that carried values keep the shapes that they start with, and falls back on the declared ones.
  Graph rewritten_body(Budget& budget) const {
    if (budget.depth < kMaxGuessingDepth) {
      Graph guess = bound_body(true, budget);
      const auto keeps_shape = [&](const Port& in, const Port& out) {
        return std::ranges::equal(guess.shape(in.value), guess.shape(out.value),
                                  [](auto assumed, auto found) { return assumed == kUnknown || assumed == found; });
      };
      const auto first = guess.inputs().begin() + 1;
      if (std::equal(first, first + std::ssize(carried_), guess.outputs().begin() + 1, keeps_shape)) return guess;
    }
    return bound_body(false, budget);
  }

  Graph bound_body(bool starting_shapes, Budget& budget) const {
    // The inputs are reordered first: the iteration, what is carried, and then the invariants.
    Graph reordered;
    std::vector<Value> inputs(body_.inputs().size());
    std::vector<Argument> arguments;
    const auto add = [&](std::int64_t position, const std::optional<Argument>& given) {
      const Port& port = body_.inputs()[position];
      inputs[position] = input(reordered, port.name, body_.type(port.value));
      arguments.push_back(given.value_or(Argument{body_.type(port.value)}));
    };
    add(0, std::nullopt);
    for (const std::int64_t i : carried_)
      add(1 + i, starting_shapes ? std::optional(Argument{operands_[2 + i].type()}) : std::nullopt);
    for (const std::int64_t i : invariants_) add(1 + i, argument(operands_[2 + i]));
    for (const Value& result : inline_graph(reordered, body_, inputs)) output("", result);

    Ints outputs = {0};
    for (const std::int64_t i : kept_) outputs.push_back(1 + i);
    return bound(reordered, arguments, outputs, budget);
  }

  const Graph& body_;
  const std::vector<Value>& operands_;
  Ints carried_;     // Positions among the operands that follow the limit and the condition.
  Ints invariants_;  // Likewise.
  Ints kept_;        // Positions among the results.
  Results results_;
};

}  // namespace

std::optional<Graph> rewrite_subgraphs(const Graph& graph, Budget& budget) {
  const auto has_subgraph = [](const Node& node) { return node.is<op::If, op::Loop>(); };
  if (std::ranges::none_of(graph.nodes(), has_subgraph)) return std::nullopt;
  std::vector<bool> read(graph.value_count());
  for (const Port& port : graph.outputs()) read[port.value] = true;
  for (const Node& node : graph.nodes()) {
    for (const ValueId input : node.inputs) read[input] = true;
  }

  Copier copier(graph);
  for (const Node& node : graph.nodes()) {
    if (!has_subgraph(node)) {
      copier.copy(node);
      continue;
    }
    const std::vector<bool> wanted(read.begin() + node.outputs.front(), read.begin() + node.outputs.back() + 1);
    const std::vector<Value> operands = copier.operands(node);
    copier.work_on(node);
    try {
      copier.bind(node, node.is<op::If>() ? rewrite_if(*node.as<op::If>(), operands, wanted, budget)
                                          : LoopRewriter(*node.as<op::Loop>(), operands, wanted).run(budget));
    } catch (const Error&) {
      // A subgraph that cannot take these operands may never be entered. If it is, running it reports the error.
      copier.copy(node);
    }
  }
  return copier.finish();
}

std::vector<Rule> condition_rules() {
  return {
      rule("decided-condition", node<op::If>(known(k))).to([](const Match& m) {
        const auto& choice = m.op<op::If>();
        const Graph& taken = uniform_value(*m[k].constant()) == 1 ? *choice.then_branch : *choice.else_branch;
        std::vector<Value> arguments = m.operands();
        arguments.erase(arguments.begin());
        return inline_graph(m.graph(), taken, arguments);
      }),
  };
}

}  // namespace kiln::rewrite
