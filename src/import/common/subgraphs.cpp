#include "import/common/subgraphs.h"

#include "import/common/arrange.h"
#include "import/common/constants.h"
#include "import/common/problems.h"

namespace kiln {
namespace {

// Frees the sizes of `type` that `next` does not share. Returns whether there were any.
bool loosen(TensorType& type, const TensorType& next) {
  require(type.rank() == next.rank(), "a value changes its rank from one iteration to the next");
  bool changed = false;
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (type.shape[axis] == kUnknown || type.shape[axis] == next.shape[axis]) continue;
    type.shape[axis] = kUnknown;
    changed = true;
  }
  return changed;
}

}  // namespace

Body::Body(const Graph& outer) { graph_->set_origin(outer.origin()); }

Value Body::input(TensorType type) {
  return kiln::input(*graph_, "in" + std::to_string(graph_->inputs().size()), std::move(type));
}

Value Body::capture(Value outer) {
  const auto [entry, is_new] = copies_.try_emplace(outer.id);
  if (!is_new) return entry->second;
  if (const std::optional<Tensor> tensor = known(outer)) return entry->second = constant(*graph_, *tensor);
  captured_.push_back(outer);
  return entry->second = input(outer.type());
}

Subgraph Body::finish(const std::vector<Value>& results) {
  for (const Value result : results) output("out" + std::to_string(graph_->outputs().size()), result);
  return graph_;
}

std::vector<Value> loop(Value limit, Value condition, const std::vector<Value>& initial, const LoopStep& step) {
  std::vector<TensorType> types;
  types.reserve(initial.size());
  for (const Value value : initial) types.push_back(value.type());
  while (true) {
    Body body(*limit.graph);
    const Value iteration = body.input({DType::kInt64, {}});
    std::vector<Value> carried;
    carried.reserve(types.size());
    for (const TensorType& type : types) carried.push_back(body.input(type));
    std::vector<Value> results = step(body, iteration, carried);
    require(results.size() > carried.size(), "the loop's body has too few outputs");
    bool changed = false;
    for (std::size_t i = 0; i < types.size(); ++i) changed = loosen(types[i], results[i + 1].type()) || changed;
    if (changed) continue;

    results[0] = as_scalar(results[0]);
    std::vector<Value> operands{as_scalar(limit), as_scalar(condition)};
    operands.insert(operands.end(), initial.begin(), initial.end());
    operands.insert(operands.end(), body.captured().begin(), body.captured().end());
    return apply_all(op::Loop{body.finish(results), static_cast<int>(initial.size())}, operands);
  }
}

std::vector<Value> repeat(Value count, const std::vector<Value>& initial, const LoopStep& step) {
  return loop(count, scalar_constant(*count.graph, DType::kBool, 1), initial,
              [&](Body& body, Value iteration, const std::vector<Value>& carried) {
                std::vector<Value> results = step(body, iteration, carried);
                results.insert(results.begin(), scalar_constant(body.graph(), DType::kBool, 1));
                return results;
              });
}

}  // namespace kiln
