// Applies the rules.
//
// A sweep copies a graph node by node, and simplifies each copy before it takes the next. So a rule sees operands that
// are already simplified, and a chain of any length collapses in one sweep. A replaced node stays behind, dead, and the
// next sweep does not copy it. The last sweep, in which nothing fires, gives the result.
#include <algorithm>
#include <string>
#include <unordered_map>
#include <utility>

#include "graph/copier.h"
#include "rewrite/fold.h"
#include "rewrite/passes.h"
#include "rewrite/rules.h"

namespace kiln::rewrite {
namespace {

constexpr int kMaxSweeps = 16;
constexpr std::size_t kComparedBytes = 256;  // Larger constants are equal only if they share their elements.

bool can_match(const Term& term, std::size_t primitive) {
  if (term.kind != Term::Kind::kEither) return term.primitive == primitive;
  return std::ranges::any_of(term.parts, [&](const Pattern& part) { return can_match(part.term(), primitive); });
}

const std::vector<Rule>& rules_for(const Node& node) {
  static const auto by_primitive = [] {
    std::array<std::vector<Rule>, std::variant_size_v<Op>> table;
    for (const auto family :
         {algebra_rules, window_rules, weight_rules, movement_rules, shape_rules, condition_rules}) {
      for (const Rule& rule : family()) {
        for (std::size_t primitive = 0; primitive < table.size(); ++primitive) {
          if (can_match(rule.pattern.term(), primitive)) table[primitive].push_back(rule);
        }
      }
    }
    return table;
  }();
  return by_primitive[node.op.index()];
}

// Bytes that two nodes share only if they compute the same.
class Signature {
 public:
  explicit Signature(const Node& node) {
    add(node.op.index());
    add(node.precision && !node.inputs.empty() ? static_cast<int>(*node.precision) : -1);
    add(node.inputs);
    Op op = node.op;
    std::visit([&](auto& primitive) { primitive.fields([&](std::string_view, const auto& field) { add(field); }); },
               op);
  }

  std::string bytes;

 private:
  template <class T>
  void add(const T& number) {
    static_assert(std::is_scalar_v<T>);
    bytes.append(reinterpret_cast<const char*>(&number), sizeof(T));  // NOLINT(bugprone-sizeof-expression)
  }
  template <class T>
  void add(const std::vector<T>& numbers) {
    add(numbers.size());
    for (const T number : numbers) add(number);
  }
  void add(const Subgraph& graph) { add(graph.get()); }
  void add(const Tensor& tensor) {
    add(tensor.dtype());
    add(tensor.shape());
    const std::size_t size = tensor.bytes().size();
    if (size > kComparedBytes) return add(tensor.data());
    if (size > 0) bytes.append(static_cast<const char*>(tensor.data()), size);
  }
};

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.value_count());
  for (const Port& port : graph.outputs()) ++uses[port.value];
  for (NodeId id = graph.node_count() - 1; id >= 0; --id) {
    const Node& node = graph.node(id);
    if (node.is<op::ShapeOf>() || std::ranges::none_of(node.outputs, [&](ValueId v) { return uses[v] > 0; })) continue;
    for (const ValueId input : node.inputs) ++uses[input];
  }
  return uses;
}

class Sweep {
 public:
  Sweep(const Graph& source, Budget& budget) : source_(source), budget_(budget), copier_(source) {}

  Graph run(bool simplifying) {
    const std::vector<bool> live = live_nodes(source_);
    const std::vector<int> uses = count_uses(source_);
    for (NodeId id = 0; id < source_.node_count(); ++id) {
      if (!live[id]) continue;
      copy(source_.node(id), uses);
      while (simplifying && !pending_.empty()) {
        const NodeId next = pending_.back();
        pending_.pop_back();
        simplify(next);
      }
    }
    for (const Port& port : source_.outputs()) update(port.value);
    return copier_.finish();
  }

  bool fired() const { return fired_; }

 private:
  void update(ValueId source_value) { copier_.bind(source_value, {&graph_, current(copier_[source_value].id)}); }

  // Readers that are yet to be copied count as uses from the start. Each gives up that claim when its copy takes over.
  void copy(const Node& node, const std::vector<int>& uses) {
    for (const ValueId input : node.inputs) update(input);
    const Node& copy = copier_.copy(node);
    adopt_new_nodes();
    for (std::size_t i = 0; i < node.outputs.size(); ++i) add_uses(copy.outputs[i], uses[node.outputs[i]]);
    if (node_uses_[graph_.producer_id(copy.output())] == 0 || node.is<op::ShapeOf>()) return;
    for (const ValueId input : copy.inputs) add_uses(input, -1);
  }

  void adopt_new_nodes() {
    const auto first = static_cast<NodeId>(node_uses_.size());
    node_uses_.resize(graph_.node_count());
    usage_.resize(graph_.value_count());
    for (NodeId id = first; id < graph_.node_count(); ++id) {
      const Node& node = graph_.node(id);
      const bool fixed = std::ranges::all_of(node.inputs, [&](ValueId input) { return usage_[input].fixed; }) &&
                         is_foldable(graph_, node);
      for (const ValueId output : node.outputs) {
        usage_[output].fixed = fixed;
        successor_.push_back(output);
      }
    }
    for (NodeId id = graph_.node_count() - 1; id >= first; --id) pending_.push_back(id);
  }

  ValueId current(ValueId value) {
    while (successor_[value] != value) value = successor_[value] = successor_[successor_[value]];
    return value;
  }

  // A node uses its operands for as long as it is used itself.
  void add_uses(ValueId value, int change) {
    changes_.emplace_back(value, change);
    while (!changes_.empty()) {
      const ValueId used = current(changes_.back().first);
      const int by = changes_.back().second;
      changes_.pop_back();
      usage_[used].uses += by;
      int& total = node_uses_[graph_.producer_id(used)];
      const bool was_used = total > 0;
      total += by;
      const Node& node = graph_.producer(used);
      if (was_used == (total > 0) || node.is<op::ShapeOf>()) continue;
      for (const ValueId input : node.inputs) changes_.emplace_back(input, was_used ? -1 : 1);
    }
  }

  void simplify(NodeId id) {
    const Node& node = graph_.node(id);
    if (node.is<op::Input>()) return;
    if (std::ranges::any_of(node.inputs, [&](ValueId input) { return successor_[input] != input; })) {
      std::vector<ValueId> inputs = node.inputs;
      for (ValueId& input : inputs) input = current(input);
      copier_.work_on(node);
      return replace(node, graph_.add(node.op, inputs).outputs);
    }
    std::string signature = Signature(node).bytes;
    if (const auto twin = survivors_.find(signature); twin != survivors_.end()) {
      return replace(node, graph_.node(twin->second).outputs);
    }
    if (!fold(node) && !rewrite(node)) survivors_.emplace(std::move(signature), id);
  }

  bool fold(const Node& node) {
    const auto tensors = fold_small(graph_, node, budget_);
    if (!tensors) return false;
    copier_.work_on(node);
    std::vector<ValueId> results;
    for (const Tensor& tensor : *tensors) results.push_back(constant(graph_, tensor).id);
    replace(node, results);
    return true;
  }

  bool rewrite(const Node& node) {
    Match match(graph_, usage_, node);
    for (const Rule& rule : rules_for(node)) {
      if (!rule.matches(match)) continue;
      copier_.work_on(match.principal());
      std::vector<ValueId> results;
      for (const Value& value : rule.replacement(match).values) results.push_back(value.id);
      const auto kind = [&](ValueId value) { return std::pair(graph_.type(value).dtype, graph_.type(value).rank()); };
      if (!std::ranges::equal(results, node.outputs, {}, kind, kind))
        bug("the rule " + std::string(rule.name) + " changed a type");
      replace(node, results);
      return true;
    }
    return false;
  }

  void replace(const Node& node, const std::vector<ValueId>& results) {
    fired_ = true;
    adopt_new_nodes();
    for (std::size_t i = 0; i < results.size(); ++i) {
      const int uses = usage_[node.outputs[i]].uses;
      add_uses(results[i], uses);
      add_uses(node.outputs[i], -uses);
      successor_[node.outputs[i]] = results[i];
    }
  }

  const Graph& source_;
  Budget& budget_;
  Copier copier_;
  Graph& graph_ = copier_.target();

  std::vector<Usage> usage_;
  std::vector<int> node_uses_;      // Summed over each node's results.
  std::vector<ValueId> successor_;  // What replaced each value, or the value itself.
  std::vector<NodeId> pending_;     // Not yet simplified; the next is last.
  std::vector<std::pair<ValueId, int>> changes_;
  std::unordered_map<std::string, NodeId> survivors_;  // By signature.
  bool fired_ = false;
};

}  // namespace

std::optional<Graph> apply_rules(const Graph& graph, Budget& budget) {
  std::optional<Graph> result;
  for (int count = 1;; ++count) {
    Sweep sweep(result ? *result : graph, budget);
    result = sweep.run(count < kMaxSweeps);
    if (sweep.fired()) continue;
    if (count == 1 && result->node_count() == graph.node_count()) return std::nullopt;
    return result;
  }
}

}  // namespace kiln::rewrite
