#include "import/tensorflow/call.h"

#include <fmt/format.h>

#include <algorithm>

#include "import/common/constants.h"
#include "import/common/limits.h"
#include "import/common/problems.h"
#include "import/tensorflow/operators.h"

namespace kiln::tensorflow {
namespace {

class BodyScope : public Scope {
 public:
  BodyScope(Converter& converter, const Body& body, Graph& graph) : converter_(converter), body_(body), graph_(graph) {}

  bool knows(const std::string& name) const override { return items_.contains(name); }
  void bind(const std::string& name, Value value) override { bind(name, Item(value)); }
  void bind(const std::string& name, Item item) { items_.emplace(name, std::move(item)); }

  const Item& item(const std::string& name) const {
    const auto found = items_.find(name);
    if (found == items_.end()) throw Error("nothing defines " + quote(name));
    return found->second;
  }

  // Only errors ask, and describing a variable must not count as reading it.
  Value value(const std::string& name) override {
    require(!std::holds_alternative<std::shared_ptr<Variable>>(item(name)), "it is a variable");
    return tensor_in(item(name), graph_);
  }

  void check(std::size_t node) const override {
    const std::string& type = body_.operations[node].type;
    if (find_operator(type) == nullptr && converter_.library.definition(type) == nullptr) refuse_operator(type);
  }

  void convert(std::size_t node) override {
    const Operation& operation = body_.operations[node];
    Call call{converter_, graph_, operation, operation.attributes};
    for (const std::string& input : operation.inputs) call.items.push_back(item(input));
    Results results = results_of(call);
    for (const auto& [index, name] : operation.outputs) {
      if (index >= std::ssize(results)) throw Error(fmt::format("output {} is not supported", index));
      Item result = index == Operation::kEffect ? Opaque{} : results[index];
      if (auto* value = std::get_if<Value>(&result)) *value = folded(*value);
      bind(name, std::move(result));
    }
  }

 private:
  Results results_of(Call& call) {
    const Operator* row = find_operator(call.operation.type);
    if (row == nullptr) return converter_.run(converter_.library.function(call.operation.type), graph_, call.items);
    if (std::optional<Item> result = follow_randomness(call)) return {*std::move(result)};
    return row->convert(call);
  }

  Converter& converter_;
  const Body& body_;
  Graph& graph_;
  std::unordered_map<std::string, Item> items_;
};

}  // namespace

Results Converter::run(const Body& body, Graph& graph, const std::vector<Item>& arguments) {
  if (arguments.size() != body.arguments.size()) {
    throw Error(fmt::format("the function takes {} inputs, but is given {}", body.arguments.size(), arguments.size()));
  }
  const Nesting nesting(depth_);
  operations_ += 1 + std::ssize(body.operations) + std::ssize(arguments) / 8;
  if (operations_ > kMaxSourceNodes) {
    throw LimitExceeded{fmt::format("its functions expand to more than {} nodes, which is the limit", kMaxSourceNodes)};
  }
  BodyScope scope(*this, body, graph);
  for (std::size_t i = 0; i < arguments.size(); ++i) scope.bind(body.arguments[i], arguments[i]);
  std::vector<std::string> wanted = body.results;
  wanted.insert(wanted.end(), body.effects.begin(), body.effects.end());
  const Origin caller = graph.origin();
  convert_nodes(graph, body.nodes, wanted, scope);
  graph.set_origin(caller);
  Results results;
  for (const std::string& name : body.results) results.push_back(scope.item(name));
  return results;
}

const Item& Call::item(std::size_t i) const {
  if (i >= items.size()) throw Error(fmt::format("it has only {} inputs", items.size()));
  return items[i];
}

std::vector<Value> Call::inputs(std::size_t first, std::size_t end) const {
  std::vector<Value> values;
  for (std::size_t i = first; i < end; ++i) values.push_back(input(i));
  return values;
}

std::int64_t Call::fixed_integer(std::size_t i, std::string_view what) const {
  const Ints numbers = fixed_ints(input(i), what);
  if (numbers.size() != 1) throw Error(fmt::format("{} must be one number", what));
  return numbers[0];
}

bool Call::is_read(int output) const {
  return std::ranges::count(operation.outputs, output, &Operation::Output::index) > 0;
}

}  // namespace kiln::tensorflow
