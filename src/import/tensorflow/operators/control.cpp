// Calls, conditions and loops, and the operators that only pass things on.
#include <algorithm>

#include "import/common/arithmetic.h"
#include "import/common/arrange.h"
#include "import/common/constants.h"
#include "import/common/problems.h"
#include "import/tensorflow/operators.h"
#include "import/tensorflow/subgraphs.h"

namespace kiln::tensorflow {
namespace {

// The `index`th body of a node made from Switch and Merge, or else the function that the attribute names.
const Body& body_of(const Call& c, std::size_t index, std::string_view attribute) {
  if (!c.operation.bodies.empty()) return *c.operation.bodies[index];
  const std::vector<std::string> names = c.attributes.functions(attribute);
  require(names.size() == 1, "the attribute " + quote(attribute) + " names no function");
  return c.converter.library.function(names[0]);
}

Branch branch_of(const Call& c, const Body& body) {
  return [&converter = c.converter, &body](Graph& graph, const std::vector<Item>& arguments) {
    return converter.run(body, graph, arguments);
  };
}

// Anything but a scalar is true if it has elements.
Value truth_of(Value x) { return x.rank() == 0 ? cast(x, DType::kBool) : product_of_sizes(x, 0, x.rank()) > 0; }

Results condition(Call& c) {
  const Value predicate = truth_of(c.input(0));
  const Body& if_true = body_of(c, 0, "then_branch");
  const Branch if_false = branch_of(c, body_of(c, 1, "else_branch"));
  const std::vector<Item> arguments(c.items.begin() + 1, c.items.end());
  if (!if_true.effects.empty() && is_model_input(predicate)) return only_if_false(predicate, if_false, arguments);
  return add_condition(predicate, branch_of(c, if_true), if_false, arguments);
}

// Halves the branches from `first` to `end` until one is left. The index is the first argument.
Branch cases_between(const Call& c, const std::vector<std::string>& names, std::size_t first, std::size_t end) {
  return [&c, &names, first, end](Graph& graph, const std::vector<Item>& arguments) {
    if (end - first == 1) {
      return c.converter.run(c.converter.library.function(names[first]), graph,
                             {arguments.begin() + 1, arguments.end()});
    }
    const std::size_t middle = (first + end) / 2;
    const Value index = tensor_in(arguments[0], graph);
    // An index out of range takes the last branch.
    return add_condition(logical_and(index >= 0, index < middle), cases_between(c, names, first, middle),
                         cases_between(c, names, middle, end), arguments);
  };
}

Results cases(Call& c) {
  const std::vector<std::string> names = c.attributes.functions("branches");
  require(!names.empty() && !c.items.empty(), "it has no index or no branches");
  return cases_between(c, names, 0, names.size())(c.graph, c.items);
}

Results loop(Call& c) {
  const Body& test = body_of(c, 0, "cond");
  const auto goes_on = [&](Graph& graph, const std::vector<Item>& arguments) {
    const Results results = c.converter.run(test, graph, arguments);
    require(results.size() == 1, "the loop's condition must have one result");
    return truth_of(tensor_in(results[0], graph));
  };
  const Body& body = body_of(c, 1, "body");
  return add_loop(c.graph, goes_on, branch_of(c, body), body.unchanged, c.items);
}

// Only a Switch whose branches never rejoin gets here.
Results lone_switch(Call& c) {
  const Item untaken = Opaque{"it is in a branch that is not taken"};
  return fixed_number(c.input(1), "the predicate of a Switch with no Merge") != 0 ? Results{untaken, c.item(0)}
                                                                                  : Results{c.item(0), untaken};
}

Results lone_merge(Call& c) {
  require(c.items.size() == 1, "its inputs are not the two branches of one condition");
  return {c.item(0), scalar_constant(c.graph, DType::kInt32, 0)};
}

Results outside_its_loop(Call& /*c*/) { throw Error("it is not part of a whole loop"); }

Results pass_on(Call& c) { return {c.item(0)}; }

Results for_gradients(Call& /*c*/) { return {Opaque{"it reads a value that is kept only for gradients"}}; }

constexpr Operator kOperators[] = {
    {"Case StatelessCase", cases},
    {"CheckNumerics CheckNumericsV2 DeepCopy EnsureShape GuaranteeConst Identity PlaceholderWithDefault "
     "PreventGradient Print RefIdentity Snapshot StopGradient",
     pass_on},
    {"Enter Exit LoopCond NextIteration RefEnter RefExit RefNextIteration", outside_its_loop},
    {"FakeParam OptionalFromValue OptionalNone", for_gradients, "", "No output may depend on the result"},
    {"IdentityN", [](Call& c) -> Results { return c.items; }},
    {"If StatelessIf", condition},
    {"Merge RefMerge", lone_merge, "output value_index"},
    {"PartitionedCall StatefulPartitionedCall",
     [](Call& c) { return branch_of(c, body_of(c, 0, "f"))(c.graph, c.items); }},
    {"Switch RefSwitch", lone_switch, "output_false output_true"},
    {"While StatelessWhile", loop, "", "A variable keeps its rank"},
};

}  // namespace

std::span<const Operator> control_operators() { return kOperators; }

}  // namespace kiln::tensorflow
