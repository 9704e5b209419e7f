#include "import/onnx/call.h"

#include <fmt/format.h>

#include "import/common/limits.h"
#include "import/onnx/scope.h"

namespace kiln::onnx {

Value tensor_in(const Symbol& symbol) {
  require(std::holds_alternative<Value>(symbol), "a sequence or an empty optional stands where a tensor is needed");
  return std::get<Value>(symbol);
}

Graph& Call::graph() const { return scope_.graph(); }

Symbol Call::symbol(int index) const {
  return index < input_count() && !wiring_.inputs[index].empty() ? scope_.symbol(wiring_.inputs[index]) : Symbol();
}

Value Call::input(int index) const {
  if (!has_input(index)) throw Error(fmt::format("input {} is missing", index));
  return tensor_in(symbol(index));
}

std::optional<Value> Call::optional_input(int index) const {
  return has_input(index) ? std::optional(input(index)) : std::nullopt;
}

Value Call::input_or(int index, DType dtype, double otherwise) const {
  return has_input(index) ? cast(as_scalar(input(index)), dtype) : scalar_constant(graph(), dtype, otherwise);
}

std::vector<Value> Call::inputs(int first) const {
  std::vector<Value> values;
  for (int i = first; i < input_count(); ++i) values.push_back(input(i));
  return values;
}

Sequence Call::sequence(int index) const {
  Symbol found = symbol(index);
  require(std::holds_alternative<Sequence>(found), fmt::format("input {} must be a sequence", index));
  return std::get<Sequence>(std::move(found));
}

const Attribute* Call::find(std::string_view name) const {
  const auto found = node_.attributes.find(name);
  return found == node_.attributes.end() ? nullptr : scope_.resolve(found->second);
}

template <class T>
T Call::attribute(std::string_view name, std::optional<T> otherwise) const {
  const Attribute* found = find(name);
  if (found == nullptr && otherwise) return *std::move(otherwise);
  if (const T* value = std::get_if<T>(found)) return *value;
  throw Error(fmt::format("attribute {} {}", quote(name), found == nullptr ? "is missing" : "has the wrong type"));
}

std::int64_t Call::integer(std::string_view name, std::optional<std::int64_t> otherwise) const {
  return attribute(name, otherwise);
}

double Call::real(std::string_view name, std::optional<double> otherwise) const { return attribute(name, otherwise); }

std::string Call::text(std::string_view name, std::optional<std::string> otherwise) const {
  return attribute(name, std::move(otherwise));
}

Ints Call::integers(std::string_view name, std::optional<Ints> otherwise) const {
  return attribute(name, std::move(otherwise));
}

std::vector<double> Call::reals(std::string_view name, std::optional<std::vector<double>> otherwise) const {
  return attribute(name, std::move(otherwise));
}

std::vector<std::string> Call::texts(std::string_view name, std::optional<std::vector<std::string>> otherwise) const {
  return attribute(name, std::move(otherwise));
}

Tensor Call::tensor(std::string_view name) const { return attribute<Weight>(name, {}).get(); }

const GraphDef& Call::subgraph(std::string_view name) const {
  return *attribute<std::shared_ptr<const GraphDef>>(name, {});
}

std::optional<Value> Call::list(std::string_view name, int index) const {
  if (has(name)) return ints(graph(), integers(name));
  if (!has_input(index)) return {};
  const Value values = int_list(graph(), {input(index)});
  require(values.dim(0) != kUnknown, fmt::format("the length of {} must be known when the model is imported", name));
  require(values.dim(0) <= kMaxParts, fmt::format("{} has too many entries", name));
  return values;
}

}  // namespace kiln::onnx
