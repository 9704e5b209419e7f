#include "import/tensorflow/subgraphs.h"

#include <algorithm>
#include <memory>

#include "import/common/arithmetic.h"
#include "import/common/arrange.h"
#include "import/common/constants.h"
#include "import/common/problems.h"
#include "import/tensorflow/lists.h"

namespace kiln::tensorflow {
namespace {

// A subgraph, and the values outside it that its inputs stand for.
class Closure {
 public:
  explicit Closure(const Graph& outer) { graph->set_origin(outer.origin()); }

  Value pass(Value outer, TensorType type) {
    operands.push_back(outer);
    return input(*graph, "", std::move(type));
  }

  // Constants are copied in, so that they stay constants.
  Item capture(const Item& item) {
    return map_values(item, [&](Value outer) {
      const Tensor* tensor = folded(outer).constant();
      return tensor != nullptr ? constant(*graph, *tensor) : pass(outer, outer.type());
    });
  }

  Results run(const Branch& branch, const std::vector<Item>& arguments) {
    std::vector<Item> inside;
    inside.reserve(arguments.size());
    for (const Item& argument : arguments) inside.push_back(capture(argument));
    return branch(*graph, inside);
  }

  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  std::vector<Value> operands;
};

bool is_resource(const Item& item) {
  const auto* variable = std::get_if<std::shared_ptr<Variable>>(&item);
  return variable != nullptr && (*variable)->is_resource();
}

bool is_same_resource(const Item& a, const Item& b) {
  using Handle = std::shared_ptr<Variable>;
  return is_resource(a) && is_resource(b) && std::get<Handle>(a) == std::get<Handle>(b);
}

// The one tensor that holds an item as it crosses into or out of a subgraph, and the item that such a tensor holds.
Value packed(const Item& item, Graph& graph) {
  const auto* list = std::get_if<List>(&item);
  return list != nullptr ? rows_of(*list) : tensor_in(item, graph);
}

Item unpacked(Value value, const Item& like) {
  const auto* list = std::get_if<List>(&like);
  return list != nullptr ? Item(with_rows({.grows = list->grows}, value)) : value;
}

// The loop variables of one attempt at a loop's body.
struct LoopState {
  enum class Kind : std::uint8_t { kInvariant, kCarried, kFilled };
  Kind kind = Kind::kInvariant;
  Item outside;
  std::optional<Value> start;  // Of a carried one.
  TensorType type;             // Loosened until it holds for every iteration.
};

// The number of iterations, if `test` only checks that counters which go up by 1 are below fixed limits.
std::optional<Value> trip_count(Value test, const Closure& body, const std::vector<Value>& next) {
  const Graph& graph = *body.graph;
  Graph& outer = *body.operands.front().graph;
  const auto input_number = [&](ValueId value) {
    return std::ranges::find(graph.inputs(), value, &Port::value) - graph.inputs().begin() - 1;
  };
  std::optional<Value> count;
  std::vector<ValueId> pending = {test.id};
  for (int steps = 0; !pending.empty(); ++steps) {
    const Node& node = graph.producer(pending.back());
    pending.pop_back();
    if (node.is(Fn::kBitAnd) && steps < 8) {
      pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
      continue;
    }
    if (!node.is(Fn::kLess) || is_float(graph.type(node.inputs[0]).dtype)) return std::nullopt;
    const Node& sum = graph.producer(node.inputs[0]);
    const Tensor* step = sum.is(Fn::kAdd) ? graph.constant(sum.inputs[1]) : nullptr;
    if (step == nullptr || uniform_value(*step) != 1) return std::nullopt;
    const auto counter = input_number(sum.inputs[0]);
    if (counter < 0 || counter >= std::ssize(next) || next[counter].id != sum.output()) return std::nullopt;
    const Tensor* fixed_limit = graph.constant(node.inputs[1]);
    const auto limit = input_number(node.inputs[1]);
    if (fixed_limit == nullptr && (limit < std::ssize(next) || limit >= std::ssize(body.operands))) return std::nullopt;
    const Value end = fixed_limit != nullptr ? constant(outer, *fixed_limit) : body.operands[limit];
    const Value trips = maximum(cast(end, DType::kInt64) - cast(body.operands[counter], DType::kInt64), 0);
    count = count ? minimum(*count, trips) : trips;
  }
  return count;
}

class LoopBuilder {
 public:
  LoopBuilder(Graph& graph, const Test& goes_on, const Branch& step, std::vector<LoopState> states)
      : graph_(graph), goes_on_(goes_on), step_(step), states_(std::move(states)) {}

  Results build() {
    while (true) {
      Closure body(graph_);
      const std::vector<Item> before = enter(body);
      const Results after = step_(*body.graph, before);
      require(after.size() == states_.size(), "the loop's body must return as many values as it takes");
      std::vector<Value> next;
      if (carry(after, *body.graph, next)) return finish(body, before, after, next);
    }
  }

 private:
  using Kind = LoopState::Kind;

  std::vector<Item> enter(Closure& body) const {
    input(*body.graph, "iteration", {DType::kInt64, {}});
    std::vector<Item> items(states_.size());
    for (std::size_t i = 0; i < states_.size(); ++i) {
      const LoopState& state = states_[i];
      if (state.kind == Kind::kCarried) items[i] = unpacked(body.pass(*state.start, state.type), state.outside);
    }
    for (std::size_t i = 0; i < states_.size(); ++i) {
      if (states_[i].kind == Kind::kInvariant) items[i] = body.capture(states_[i].outside);
      if (states_[i].kind != Kind::kFilled) continue;
      List list = std::get<List>(states_[i].outside);
      list.filler = &states_[i];
      list.rows.reset();
      list.noted.reset();
      items[i] = body.capture(list);
    }
    return items;
  }

  // False if a size has changed, so that the body must be built again with that size free.
  bool carry(const Results& after, Graph& body, std::vector<Value>& next) {
    bool holds = true;
    for (std::size_t i = 0; i < states_.size(); ++i) {
      if (states_[i].kind != Kind::kCarried) continue;
      const Value value = next.emplace_back(packed(after[i], body));
      Shape& shape = states_[i].type.shape;
      require(value.rank() == std::ssize(shape), "the rank of a loop variable changes");
      for (int axis = 0; axis < value.rank(); ++axis) {
        if (shape[axis] == kUnknown || shape[axis] == value.dim(axis)) continue;
        shape[axis] = kUnknown;
        holds = false;
      }
    }
    return holds;
  }

  Results finish(Closure& body, const std::vector<Item>& before, const Results& after, const std::vector<Value>& next) {
    Results results;
    std::vector<Item> tested = after;
    std::vector<Value> outputs = next;
    for (std::size_t i = 0; i < states_.size(); ++i) {
      results.push_back(states_[i].outside);
      if (states_[i].kind == Kind::kInvariant) {
        require(!is_resource(before[i]) || is_same_resource(before[i], after[i]), "the loop swaps its variables");
        tested[i] = before[i];
      } else if (states_[i].kind == Kind::kFilled) {
        const auto* list = std::get_if<List>(&after[i]);
        require(list != nullptr && list->filler == &states_[i],
                "the loop replaces a list whose elements' shape is not known");
        if (list->noted) outputs.insert(outputs.end(), {list->noted->indices, list->noted->rows});
      }
    }
    if (outputs.empty()) return results;

    const Value test = goes_on_(*body.graph, tested);
    const std::optional<Value> count = next.empty() ? std::nullopt : trip_count(test, body, next);
    output("", count ? scalar_constant(*body.graph, DType::kBool, 1) : test);
    for (const Value value : outputs) output("", value);
    std::vector<Value> operands = {count ? folded(*count) : as_scalar(ints(graph_, {kToEnd})),
                                   count ? scalar_constant(graph_, DType::kBool, 1) : goes_on_(graph_, results)};
    operands.insert(operands.end(), body.operands.begin(), body.operands.end());
    const std::vector<Value> ends = apply_all(op::Loop{body.graph, static_cast<int>(next.size())}, operands);

    auto carried = ends.begin();
    auto stacked = ends.begin() + std::ssize(next);
    for (std::size_t i = 0; i < states_.size(); ++i) {
      if (states_[i].kind == Kind::kCarried) results[i] = unpacked(*carried++, after[i]);
      if (states_[i].kind != Kind::kFilled || !std::get<List>(after[i]).noted) continue;
      List list = std::get<List>(results[i]);
      list.grows = std::get<List>(after[i]).grows;
      results[i] = written(list, {merge_axes(stacked[0], 0, 2), merge_axes(stacked[1], 0, 2)});
      stacked += 2;
    }
    return results;
  }

  Graph& graph_;
  const Test& goes_on_;
  const Branch& step_;
  std::vector<LoopState> states_;
};

void start_carrying(LoopState& state, Graph& graph) {
  state.kind = LoopState::Kind::kCarried;
  state.start = packed(state.outside, graph);
  state.type = state.start->type();
}

}  // namespace

bool is_model_input(Value value) {
  const Node* node = &value.graph->producer(value.id);
  if (node->is<op::Reshape, op::Cast>()) node = &value.graph->producer(node->inputs[0]);
  return node->is<op::Input>() && node->origin.kind == "input";
}

Results only_if_false(Value flag, const Branch& if_false, const std::vector<Item>& arguments) {
  Results results = if_false(*flag.graph, arguments);
  for (Item& result : results) {
    if (auto* value = std::get_if<Value>(&result)) {
      *value = guarded(*value, logical_not(flag), "the true branch is not supported: feed false");
    }
  }
  return results;
}

Results add_condition(Value predicate, const Branch& if_true, const Branch& if_false,
                      const std::vector<Item>& arguments) {
  Graph& graph = *predicate.graph;
  if (const auto decided = known(predicate))
    return (uniform_value(*decided) == 1 ? if_true : if_false)(graph, arguments);
  Closure yes(graph);
  Closure no(graph);
  Results first;
  try {
    first = yes.run(if_true, arguments);
    for (const Item& result : first) {
      if (std::holds_alternative<Uniform>(result)) refuse_randomness();
    }
  } catch (const Error&) {
    if (!is_model_input(predicate)) throw;
    return only_if_false(predicate, if_false, arguments);
  }
  const Results second = no.run(if_false, arguments);
  require(first.size() == second.size(), "the branches must have the same number of results");

  Results results = first;
  std::vector<std::size_t> computed;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (std::holds_alternative<Opaque>(second[i])) results[i] = second[i];
    if (std::holds_alternative<Opaque>(results[i]) || is_same_resource(first[i], second[i])) continue;
    output("", packed(first[i], *yes.graph));
    output("", packed(second[i], *no.graph));
    computed.push_back(i);
  }
  if (computed.empty()) return results;
  yes.operands.insert(yes.operands.begin(), predicate);
  const std::vector<Value> values = apply_all(op::If{yes.graph, no.graph}, yes.operands);
  for (std::size_t i = 0; i < computed.size(); ++i) results[computed[i]] = unpacked(values[i], first[computed[i]]);
  return results;
}

Results add_loop(Graph& graph, const Test& goes_on, const Branch& step, const std::vector<bool>& unchanged,
                 const std::vector<Item>& arguments) {
  std::vector<LoopState> states;
  for (const Item& argument : arguments) {
    const bool stays = states.size() < unchanged.size() && unchanged[states.size()];
    LoopState& state = states.emplace_back(LoopState{.outside = argument});
    if (stays || is_resource(argument) || std::holds_alternative<Opaque>(argument)) continue;
    if (std::holds_alternative<List>(argument)) {
      state.kind = LoopState::Kind::kFilled;
    } else {
      start_carrying(state, graph);
    }
  }
  // Stacking what a loop writes takes linear time. Carrying the list does not, but lets the loop read it too.
  const auto is_filled = [](const LoopState& state) { return state.kind == LoopState::Kind::kFilled; };
  try {
    return LoopBuilder(graph, goes_on, step, states).build();
  } catch (const Error&) {
    bool changed = false;
    for (LoopState& state : states) {
      if (!is_filled(state) || !has_known_rows(std::get<List>(state.outside))) continue;
      start_carrying(state, graph);
      changed = true;
    }
    if (!changed) throw;
  }
  return LoopBuilder(graph, goes_on, step, states).build();
}

}  // namespace kiln::tensorflow
