#include "import/keras/call.h"

#include <fmt/format.h>

#include <algorithm>

#include "import/common/activations.h"
#include "import/common/limits.h"

namespace kiln::keras {
namespace {

// The one custom layer that is known by its name, since every YOLOv4 has it.
bool is_mish(const Layer& layer) {
  return (layer.kind == "Mish" || layer.kind.ends_with(">Mish")) && layer.weights.empty();
}

// Appends the numbers of a nest of lists, and checks that it is rectangular.
void read_numbers(const Object& nest, const Shape& shape, std::size_t axis, std::vector<double>& numbers) {
  if (axis == shape.size()) return numbers.push_back(nest.real());
  require(std::ssize(nest.list()) == shape[axis], "a constant's rows differ in length");
  for (const Object& row : nest.list()) read_numbers(row, shape, axis + 1, numbers);
}

Tensor literal(const Object& nest, std::optional<DType> dtype) {
  Shape shape;
  for (const Object* level = &nest; level->as<Object::List>() != nullptr; level = &level->at(0)) {
    shape.push_back(std::ssize(level->list()));
  }
  std::vector<double> numbers;
  read_numbers(nest, shape, 0, numbers);
  if (!dtype && !nest.flatten<bool>().empty()) dtype = DType::kBool;
  return tensor_of({dtype.value_or(nest.flatten<double>().empty() ? DType::kInt32 : DType::kFloat32), shape}, numbers);
}

}  // namespace

const Object& Call::argument(std::size_t position, std::string_view names) const {
  if (!arguments_.at(position).is_none()) return arguments_.at(position);
  return keywords_[names].is_none() ? layer_[names] : keywords_[names];
}

Value Call::tensor(const Object& object, std::optional<DType> dtype) const {
  if (const auto* signal = object.as<Signal>()) return signal->value;
  require(!object.is_none(), "an argument is missing");
  if (const Object& array = object["config"]; array.has("value")) {
    return widened(constant(graph_, literal(array["value"], dtype.value_or(dtype_from(array["dtype"])))));
  }
  const std::vector<Signal> signals = object.flatten<Signal>();
  if (signals.empty()) return constant(graph_, literal(object, dtype));
  std::vector<Value> rows;
  for (const Object& row : object.list()) rows.push_back(tensor(row, signals[0].value.dtype()));
  return stack(rows, 0);
}

DType Call::compute_type() const {
  const std::string policy = dtype_name(layer_["dtype"]);
  if (policy.find("_from_") != std::string::npos) {
    throw Unsupported("the quantised type policy " + quote(policy) + " is not supported", "",
                      "give the model as it was before quantize()");
  }
  return policy == "float64" ? DType::kFloat64 : DType::kFloat32;
}

std::vector<Value> Call::inputs() const {
  const Object& first = argument(0, "inputs x input tensor");
  std::vector<Value> values;
  for (const Object& item : first.as<Object::List>() != nullptr ? first.list() : Object::List{first}) {
    const Value value = tensor(item);
    values.push_back(is_float(value.dtype()) && !layer_.is_operation ? cast(value, compute_type()) : value);
  }
  require(!values.empty(), "there are no inputs");
  return values;
}

Value Call::input() const {
  return layer_.is_operation ? tensor(argument(0, "x input tensor input_tensor features logits")) : inputs()[0];
}

Value Call::real_input() const { return cast(input(), compute_type()); }
Value Call::image() const { return is_channels_first() ? channels_last(input()) : input(); }
Value Call::as_given(Value image) const { return is_channels_first() ? channels_first(image) : image; }

std::optional<Value> Call::mask() const {
  const Object& given = keyword("mask").as<Object::List>() != nullptr ? keyword("mask").at(0) : keyword("mask");
  if (!given.is_none()) return cast(tensor(given), DType::kBool);
  const std::vector<Signal> signals = arguments_.flatten<Signal>();
  return signals.empty() ? std::nullopt : signals[0].mask;
}

void Call::refuse_training() const {
  if (!is_training()) return;
  throw Unsupported("it is called with training=True, so its result is random", "",
                    "build the model without training=True");
}

Value Call::weight() {
  require(layer_.weights_fault.empty(), layer_.weights_fault);
  require(next_weight_ < layer_.weights.size(), "the file holds too few weights for this layer");
  return cast(constant(graph_, layer_.weights[next_weight_++]), compute_type());
}

Value Call::activate(Value x, std::string_view setting) const {
  const Object& function = layer_[setting];
  if (function["config"].as<Object::Dict>() != nullptr) {  // A layer, such as LeakyReLU, used as a function.
    const Layer inner = read_layer(function);
    check_layer(context_, inner);
    return Call(context_, *x.graph, inner, std::vector{x}).run().at(0).value;
  }
  const std::string name = activation_name(function);
  if (!is_custom_activation(function)) {
    return name == "hard_sigmoid" && !context_.is_keras3 ? hard_sigmoid(x, 0.2) : activation_named(name)(x);
  }
  if (const Replacement* replacement = context_.replacements.find(name)) return replacement->apply({x}).at(0);
  if (name == "mish" || name == "Mish") return apply(Fn::kMish, {x});
  throw Unsupported("the activation " + quote(name) + " is a custom function, and the file holds only its name",
                    joined(activation_names()), Replacements::hint(name));
}

Object Call::compute() {
  if (layer_.is_model) return call_model(*this);
  if (layer_.rule != nullptr) return layer_.rule->convert(*this);
  const Replacement* replacement = context_.replacements.find(layer_);
  if (replacement != nullptr && !replacement->graph && !layer_.weights.empty()) {
    throw Unsupported("it has weights, which a function would leave out", "",
                      "replace it with an ONNX file that holds them");
  }
  return replacement != nullptr ? Object(replacement->apply(inputs())) : Object(apply(Fn::kMish, {input()}));
}

std::vector<Signal> Call::run() {
  if (++context_.converted > kMaxImportedNodes) throw too_many_nodes();
  std::vector<Signal> results = compute().flatten<Signal>();
  const std::vector<Signal> given = arguments_.flatten<Signal>();
  const bool is_half = layer_.is_operation ? !given.empty() && given[0].declared == DType::kFloat16
                                           : dtype_name(layer_["dtype"]).ends_with("float16") &&
                                                 !dtype_name(layer_["dtype"]).ends_with("bfloat16");
  for (Signal& result : results) {
    if (layer_.rule != nullptr && layer_.rule->mask == Mask::kPassed) result.mask = mask();
    if (!result.declared)
      result.declared = is_half && is_float(result.value.dtype()) ? DType::kFloat16 : result.value.dtype();
    result.value = folded(widened(result.value));
  }
  return results;
}

void check_layer(Context& context, const Layer& layer) {
  if (layer.is_model || layer.rule != nullptr || context.replacements.find(layer) != nullptr || is_mish(layer)) return;
  if (layer.kind == "Lambda") {
    throw Unsupported("a Lambda layer holds Python code, which is never run", "", Replacements::hint(layer));
  }
  throw Unsupported(layer.is_operation ? "this function is not supported"
                                       : "this layer is custom or not supported, and the file holds only its name",
                    "", Replacements::hint(layer));
}

}  // namespace kiln::keras
