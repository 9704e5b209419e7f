// Which layer is called on which tensors. Each generation of Keras writes this differently.
#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "import/common/limits.h"
#include "import/common/problems.h"
#include "import/keras/layer.h"

namespace kiln::keras {
namespace {

Object list_of(Object::List items) { return Object(Object::Data(std::move(items))); }

Reference reference_from(const Object& triple) {
  return {triple.at(0).text(), triple.at(1).integer(), triple.at(2).integer()};
}

// [layer, call, output], or in Keras 2 that and the call's keywords. A constant has its value in place of the output.
bool is_tensor_entry(const Object& object) {
  return object.at(0).as<std::string>() != nullptr && object.at(1).as<std::int64_t>() != nullptr &&
         (object.list().size() == 3 || object.list().size() == 4);
}

// Turns the tensors in a nest of arguments into References. `keywords` receives any that Keras 2 has put among them.
Object with_references(const Object& object, Object* keywords = nullptr) {
  if (object["class_name"].is("__keras_tensor__")) return Object(reference_from(object["config"]["keras_history"]));
  if (is_tensor_entry(object)) {
    if (keywords != nullptr && keywords->is_none()) *keywords = with_references(object.at(3));
    return object.at(0).is("_CONSTANT_VALUE") ? object.at(2) : Object(reference_from(object));
  }
  if (const auto* items = object.as<Object::List>()) {
    Object::List changed;
    for (const Object& item : *items) changed.push_back(with_references(item, keywords));
    return list_of(std::move(changed));
  }
  if (const auto* entries = object.as<Object::Dict>()) {
    Object::Dict changed;
    for (const auto& [key, item] : *entries) changed.emplace_back(key, with_references(item, keywords));
    return Object(Object::Data(std::move(changed)));
  }
  return object;
}

Invocation read_call(const Layer& layer, std::size_t index, const Object& node) {
  if (node.has("args")) return {index, with_references(node["args"]), with_references(node["kwargs"])};
  // Keras 2 stores the first argument, in a list if it is one tensor, and the others as keywords.
  Invocation call{index};
  const Object first = with_references(node, &call.keywords);
  const bool wrapped =
      first.as<Object::List>() != nullptr && first.list().size() == 1 && !layer.kind.ends_with("OpLambda");
  call.arguments = wrapped ? first : list_of({first});
  return call;
}

SourceInput read_input(const std::string& name, const Object& config, const Object& shape) {
  SourceInput input{.name = name};
  if (!shape.is_none()) input.shape = shape.shape();
  if (config["sparse"].flag() || config["ragged"].flag()) input.refusal = "is sparse or ragged";
  try {
    input.dtype = dtype_name(config["dtype"]).starts_with("mixed_") ? DType::kFloat32 : dtype_from(config["dtype"]);
  } catch (const Unsupported& error) {
    input.refusal = fmt::format("cannot be fed: {}", error.what());
  }
  return input;
}

// A model's calls and ports, before its tensors have names.
struct Connections {
  std::vector<std::pair<Reference, Invocation>> calls;  // With the reference to each one's first output.
  std::vector<Reference> inputs;
  std::vector<Reference> outputs;
  std::map<std::string, SourceInput> input_types;
};

Connections connect_sequential(const Layer& model, const Object::List& entries) {
  require(!model.sublayers.empty(), "the Sequential model has no layers");
  const Layer& first = model.sublayers[0];
  const bool has_input_layer = first.kind == "InputLayer";
  Reference previous{has_input_layer ? first.name : first.name + "_input"};
  const Object* shape = &first["batch_input_shape batch_shape"];
  for (const Object* other : {&model["build_input_shape"], &entries[0]["build_config"]["input_shape"]}) {
    if (shape->is_none()) shape = other;
  }
  Connections result{.inputs = {previous}};
  SourceInput& input = result.input_types[previous.layer] = read_input(previous.layer, *first.config, *shape);
  if (!input.shape && first.is_model && !first.wiring.source.inputs.empty()) {
    input = first.wiring.source.inputs[0];
    input.name = previous.layer;
  }
  for (std::size_t i = has_input_layer ? 1 : 0; i < model.sublayers.size(); ++i) {
    const Reference own{model.sublayers[i].name, static_cast<std::int64_t>(i)};  // A layer may be listed twice.
    result.calls.push_back({own, {i, list_of({Object(previous)})}});
    previous = own;
  }
  result.outputs = {previous};
  return result;
}

// A nested model's own graph may count as its call 0. Keras 2 then numbers from 1 everywhere, and Keras 3 only in the
// list of outputs.
void renumber_nested_calls(const Layer& model, bool is_keras3, Connections& connections) {
  std::set<std::string> counted_from_one;
  for (const Layer& layer : model.sublayers) {
    if (layer.is_model && (!is_keras3 || layer.kind != "Sequential")) counted_from_one.insert(layer.name);
  }
  std::vector<Reference> used = connections.outputs;
  for (const auto& [own, call] : connections.calls) {
    if (is_keras3) break;
    for (const Object* nest : {&call.arguments, &call.keywords})
      std::ranges::copy(nest->flatten<Reference>(), std::back_inserter(used));
  }
  for (const Reference& reference : used) {
    if (reference.call == 0) counted_from_one.erase(reference.layer);
  }
  if (is_keras3) {
    for (Reference& output : connections.outputs) output.call -= counted_from_one.contains(output.layer) ? 1 : 0;
  } else {
    for (auto& [own, call] : connections.calls) own.call += counted_from_one.contains(own.layer) ? 1 : 0;
  }
}

Connections connect_functional(const Layer& model, const Object::List& entries) {
  Connections result{.inputs = with_references(model["input_layers"]).flatten<Reference>(),
                     .outputs = with_references(model["output_layers"]).flatten<Reference>()};
  bool is_keras3 = false;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const Layer& layer = model.sublayers[i];
    if (layer.kind == "InputLayer") {
      result.input_types[layer.name] = read_input(layer.name, *layer.config, layer["batch_input_shape batch_shape"]);
      continue;
    }
    std::int64_t number = 0;
    for (const Object& node : entries[i]["inbound_nodes"].list()) {
      is_keras3 = is_keras3 || node.has("args");
      result.calls.push_back({{layer.name, number++}, read_call(layer, i, node)});
    }
  }
  renumber_nested_calls(model, is_keras3, result);
  return result;
}

// Outputs are named as Keras names them: "layer", "layer_1". Elsewhere a layer's further results are "layer:1",
// "layer:2", counted over all its calls.
class Namer {
 public:
  Namer(const Connections& connections, std::map<Reference, std::string>& names) : names_(names) {
    for (const auto& [own, call] : connections.calls) layers_.insert(own.layer);
    for (const Reference& input : connections.inputs) name(input, ':');
    for (const Reference& output : connections.outputs) name(output, '_');
  }

  const std::string& name(const Reference& reference, char separator) {
    require(!reference.layer.empty(), "a layer has no name");
    const auto [entry, is_new] = names_.try_emplace(reference, reference.layer);
    while (is_new && ((entry->second != reference.layer && layers_.contains(entry->second)) ||
                      !taken_.insert(entry->second).second)) {
      entry->second = fmt::format("{}{}{}", reference.layer, separator, ++suffixes_[reference.layer + separator]);
    }
    return entry->second;
  }

 private:
  std::map<Reference, std::string>& names_;
  std::set<std::string> layers_;
  std::set<std::string> taken_;
  std::unordered_map<std::string, int> suffixes_;
};

}  // namespace

Wiring wire_model(const Layer& model, const Object::List& entries) {
  Connections connections =
      model.kind == "Sequential" ? connect_sequential(model, entries) : connect_functional(model, entries);
  Wiring wiring;
  Namer namer(connections, wiring.names);
  std::set<Reference> used(connections.outputs.begin(), connections.outputs.end());
  std::vector<std::vector<Reference>> reads;
  for (const auto& [own, call] : connections.calls) {
    std::ranges::copy(call.keywords.flatten<Reference>(),
                      std::back_inserter(reads.emplace_back(call.arguments.flatten<Reference>())));
    used.insert(reads.back().begin(), reads.back().end());
  }
  for (auto& [own, call] : connections.calls) {
    const Layer& layer = model.sublayers[call.layer];
    SourceNode& node = wiring.source.nodes.emplace_back(SourceNode{.origin = {layer.name, layer.description()}});
    for (auto it = used.lower_bound(own); it != used.end() && it->layer == own.layer && it->call == own.call; ++it) {
      require(it->output < kMaxParts, "a layer has too many outputs");
      node.outputs.resize(it->output + 1);
      node.outputs.back() = namer.name(*it, ':');
    }
    wiring.calls.push_back(std::move(call));
  }
  for (std::size_t i = 0; i < reads.size(); ++i) {
    for (const Reference& reference : reads[i]) wiring.source.nodes[i].inputs.push_back(namer.name(reference, ':'));
  }
  for (const Reference& input : connections.inputs) {
    require(connections.input_types.contains(input.layer),
            "the model's input " + quote(input.layer) + " is not an InputLayer");
    wiring.source.inputs.push_back(connections.input_types.at(input.layer));
  }
  for (const Reference& output : connections.outputs) wiring.source.outputs.push_back(wiring.names.at(output));
  return wiring;
}

}  // namespace kiln::keras
