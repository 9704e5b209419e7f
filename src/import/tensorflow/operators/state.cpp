// Inputs, variables and random numbers.
#include <algorithm>

#include "import/common/arithmetic.h"
#include "import/common/arrange.h"
#include "import/common/constants.h"
#include "import/common/problems.h"
#include "import/tensorflow/operators.h"

namespace kiln::tensorflow {
namespace {

Results variable(Call& c) {
  const std::string& name = c.operation.name;
  const auto load = [saved_value = c.converter.saved_value, name](Graph& graph) { return saved_value(graph, name); };
  return {std::make_shared<Variable>(name, c.operation.type == "VarHandleOp", load)};
}

// Freezing can leave a write to what is now a constant. That changes nothing, but neither has it a result.
Results write_variable(Call& c) {
  if (const auto* variable = std::get_if<std::shared_ptr<Variable>>(&c.item(0))) (*variable)->write();
  return {Opaque{"the model keeps state: it uses what " + quote(c.operation.name) + " writes to a variable",
                 "export it with the state as an input and an output, or in inference mode"}};
}

Results feed(Call& /*c*/) { bug("an input is converted as a node"); }

Results uniform(Call& c) {
  const DType dtype = c.attributes.dtype("dtype");
  return {Uniform{scalar_constant(c.graph, dtype, 0), scalar_constant(c.graph, dtype, 1), c.input(0)}};
}

// `result` stands for random numbers that all give it, which they do where `settled` is true.
Value regardless_of(const Uniform& numbers, Value result, Value settled) {
  if (const std::optional<Tensor> flags = known(settled)) {
    if (std::ranges::count(to_ints(*flags), 0) > 0) refuse_randomness();
  } else {
    result = guarded(result, settled, "dropout must be off: feed a keep probability of 1");
  }
  return broadcast(folded(result), numbers.shape);
}

constexpr Operator kOperators[] = {
    {"Assign AssignAdd AssignSub AssignVariableOp AssignAddVariableOp AssignSubVariableOp CountUpTo", write_variable,
     "", "Only of a variable that no output depends on", Role::kWrites},
    {"IsVariableInitialized VarIsInitializedOp",
     [](Call& c) -> Results { return scalar_constant(c.graph, DType::kBool, 1); }},
    {"IteratorGetNext IteratorGetNextSync Placeholder PlaceholderV2 QueueDequeueV2 QueueDequeueManyV2 "
     "QueueDequeueUpToV2",
     feed, "", "Each output is an input of the model", Role::kFeeds},
    {"RandomUniform", uniform, "", "Only in dropout that is switched off"},
    {"ReadVariableOp", [](Call& c) -> Results { return c.input(0); }},
    {"VarHandleOp Variable VariableV2", variable},
};

}  // namespace

std::span<const Operator> state_operators() { return kOperators; }

// TensorFlow's masks are floor(keep + random) and random >= rate, and Keras's is random < keep.
std::optional<Item> follow_randomness(const Call& call) {
  const auto is_random = [](const Item& item) { return std::holds_alternative<Uniform>(item); };
  if (call.items.size() > 2 || std::ranges::count_if(call.items, is_random) != 1) return std::nullopt;
  const std::size_t position = is_random(call.items[0]) ? 0 : 1;
  const auto& numbers = std::get<Uniform>(call.items[position]);
  const std::string& type = call.operation.type;
  if (type == "Floor") {
    const Value least = apply(Fn::kFloor, {numbers.low});
    return regardless_of(numbers, least, numbers.high <= least + 1);
  }
  if (type == "Add" || type == "AddV2") {
    const Value shift = call.input(1 - position);
    return Uniform{folded(numbers.low + shift), folded(numbers.high + shift), numbers.shape};
  }
  if (type == "Mul") {
    const Value scale = call.input(1 - position);
    const std::optional<Tensor> positive = known(scale > 0);
    if (!positive || uniform_value(*positive) != 1) refuse_randomness();
    return Uniform{folded(numbers.low * scale), folded(numbers.high * scale), numbers.shape};
  }
  if (position == 0 && (type == "GreaterEqual" || type == "Less")) {
    const Value above = numbers.low >= call.input(1);
    return regardless_of(numbers, type == "Less" ? logical_not(above) : above,
                         logical_or(above, numbers.high <= call.input(1)));
  }
  return std::nullopt;
}

}  // namespace kiln::tensorflow
