#include "import/tensorflow/item.h"

#include "import/common/arithmetic.h"
#include "import/common/arrange.h"
#include "import/common/problems.h"

namespace kiln::tensorflow {

Value Variable::read(Graph& graph) {
  is_read_ = true;
  refuse_state();
  return load_(graph);
}

void Variable::write() {
  is_written_ = true;
  refuse_state();
}

void Variable::refuse_state() const {
  if (!is_read_ || !is_written_) return;
  throw Unsupported("the model keeps state: each call changes the variable " + quote(name_), "",
                    "export it with the state as an input and an output, or in inference mode");
}

Value tensor_in(const Item& item, Graph& graph) {
  if (const auto* value = std::get_if<Value>(&item)) return *value;
  if (const auto* blocked = std::get_if<Blocked>(&item)) return blocked->value;
  if (const auto* variable = std::get_if<std::shared_ptr<Variable>>(&item)) return (*variable)->read(graph);
  if (const auto* opaque = std::get_if<Opaque>(&item)) throw Unsupported(opaque->why, "", opaque->hint);
  if (std::holds_alternative<Uniform>(item)) refuse_randomness();
  throw Error("a list of tensors stands where a tensor must");
}

Item map_values(Item item, const std::function<Value(Value)>& move) {
  if (const auto* value = std::get_if<Value>(&item)) return move(*value);
  if (const auto* blocked = std::get_if<Blocked>(&item)) return move(blocked->value);
  if (const auto* uniform = std::get_if<Uniform>(&item)) {
    return Uniform{move(uniform->low), move(uniform->high), move(uniform->shape)};
  }
  if (auto* list = std::get_if<List>(&item)) {
    list->length = move(list->length);
    if (list->rows) list->rows = move(*list->rows);
    if (list->element_shape) list->element_shape = move(*list->element_shape);
    if (list->noted) list->noted = {move(list->noted->indices), move(list->noted->rows)};
  }
  return item;
}

// Every back end checks the indices of a gather, so an index of 1 into a list of one stops the run.
Value guarded(Value x, Value holds, const std::string& reason) {
  Graph& graph = *x.graph;
  const Origin origin = graph.origin();
  const Value index = cast(any_of(logical_not(holds), axis_range(0, holds.rank()), false), DType::kInt32);
  graph.set_origin({origin.name + " [" + reason + "]", origin.kind});  // A fault reports only the name.
  const Value result = gather(unsqueeze(x, {0}), index, 0);
  graph.set_origin(origin);
  return result;
}

void refuse_randomness() {
  throw Unsupported("the result depends on random numbers", "",
                    "export the model in inference mode, or switch dropout off with --pin NAME=VALUE");
}

}  // namespace kiln::tensorflow
