#include "import/keras/layer.h"

#include <fmt/format.h>

#include "import/common/activations.h"
#include "import/common/limits.h"
#include "import/common/problems.h"
#include "import/keras/rules.h"

namespace kiln::keras {
namespace {

// Newer files give each class's module, which tells a user's class from Keras's own of the same name.
bool is_users_class(const Object& description) {
  const std::string module = description["module"].text("keras");
  const std::string package = module.substr(0, module.find('.'));
  return package != "keras" && package != "tf_keras" && package != "tensorflow";
}

void add_sublayer(Layer& parent, const Object& description, std::string attribute, int depth) {
  parent.sublayers.push_back(read_layer(description, depth + 1));
  parent.sublayers.back().attribute = std::move(attribute);
}

}  // namespace

Layer read_layer(const Object& description, int depth) {
  if (depth > kMaxNesting) throw LimitError(fmt::format("models and wrappers nest more than {} deep", kMaxNesting));
  require(description.has("class_name") && description.has("config"), "this is not the architecture of a Keras model");
  Layer layer{.kind = description["class_name"].text(), .config = &description["config"]};
  layer.name = description.has("name") ? description["name"].text() : layer["name"].text("");
  if (is_users_class(description)) return layer;
  if (layer.kind == "GroupQueryAttention") layer.kind = "GroupedQueryAttention";  // Its public name, and its class.

  layer.is_model = layer.kind == "Sequential" || layer.kind == "Functional" || layer.kind == "Model";
  if (layer.is_model) {
    // Before Keras 2.2.3, the config of a Sequential is just the list.
    const Object::List& entries = (layer.config->has("layers") ? layer["layers"] : *layer.config).list();
    for (const Object& entry : entries) add_sublayer(layer, entry, "layers", depth);
    layer.wiring = wire_model(layer, entries);
    return layer;
  }

  // Keras 3 has operations and layers of one name, such as Add. Only layers are trainable or not.
  const bool is_keras3_operation = description["inbound_nodes"].at(0).has("args") && !layer.config->has("trainable") &&
                                   (find_rule("ops." + layer.kind) != nullptr || find_rule(layer.kind) == nullptr);
  layer.is_operation = is_keras3_operation || layer.kind.ends_with("OpLambda") || layer.kind == "TensorFlowOpLayer";
  layer.rule = find_rule(is_keras3_operation ? "ops." + layer.kind : layer.description());
  if (layer.kind == "Bidirectional") {
    add_sublayer(layer, layer["layer"], "forward_layer", depth);
    add_sublayer(layer, layer["backward_layer layer"], "backward_layer", depth);
  } else if (layer.kind == "TimeDistributed" || layer.kind == "SpectralNormalization") {
    add_sublayer(layer, layer["layer"], "layer", depth);
  } else if (layer.kind == "Pipeline") {
    for (const Object& stage : layer["layers"].list()) add_sublayer(layer, stage, "layers", depth);
  } else if (layer.kind == "RNN") {
    add_sublayer(layer, layer["cell"], "cell", depth);
  } else if (layer.kind == "StackedRNNCells") {
    for (const Object& cell : layer["cells"].list()) add_sublayer(layer, cell, "cells", depth);
  }
  return layer;
}

std::string Layer::description() const {
  if (kind == "TFOpLambda" || kind == "SlicingOpLambda") return "tf." + (*this)["function"].text("");
  return kind == "TensorFlowOpLayer" ? "tf.raw_ops." + (*this)["node_def"]["op"].text("") : kind;
}

Layer read_model(const Object& description) {
  Layer model = read_layer(description, 0);
  if (!model.is_model) {
    throw Error(
        fmt::format("the model is of the custom class {}, whose layers are connected by Python code that is not "
                    "in the file; export it as a SavedModel or to ONNX and give that",
                    quote(model.kind)));
  }
  return model;
}

std::string dtype_name(const Object& dtype) {
  const Object& config = dtype["config"];
  if (config.has("mode")) return config["mode"].text("") + "_from_" + config["source_name"].text("");
  return dtype.has("config") ? config["name"].text("") : dtype.text("");
}

DType dtype_from(const Object& dtype) {
  const std::string name = dtype_name(dtype);
  if (name.empty() || name == "float") return DType::kFloat32;
  for (auto type = DType::kBool; type <= DType::kFloat64; type = static_cast<DType>(static_cast<int>(type) + 1)) {
    if (name_of(type) == name) return type;
  }
  throw Unsupported("the element type " + quote(name) + " is not supported",
                    "bool, integers of 8 to 64 bits, float16, float32, float64");
}

std::string activation_name(const Object& function) {
  const std::string name = (function.has("config") ? function["config"] : function).text("linear");
  return name.substr(name.rfind('>') + 1);  // Registered as "Addons>mish".
}

bool is_custom_activation(const Object& function) {
  if (function["config"].as<Object::Dict>() != nullptr) return false;  // A layer.
  return is_users_class(function) || activation_named(activation_name(function)) == nullptr;
}

}  // namespace kiln::keras
