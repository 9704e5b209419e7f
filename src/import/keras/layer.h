// A Keras model's architecture, in one form for all versions.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "import/common/translate.h"
#include "import/keras/object.h"

namespace kiln::keras {

struct Rule;

// One call of one of a model's layers. Its tensors are References.
struct Invocation {
  std::size_t layer = 0;  // Among the model's sublayers.
  Object arguments;       // A list.
  Object keywords;
};

struct Wiring {
  SourceGraph source;
  std::vector<Invocation> calls;           // One for each of source.nodes.
  std::map<Reference, std::string> names;  // What source calls each tensor.
};

// A layer, an operation or a whole model.
struct Layer {
  std::string name;
  std::string kind;  // Its class.
  const Object* config = nullptr;
  const Rule* rule = nullptr;  // Null for a model, and for what Kiln does not know.
  bool is_operation = false;   // A function of TensorFlow or keras.ops, not a layer with a type policy.
  bool is_model = false;

  std::vector<Layer> sublayers;  // A model's layers, a wrapper's layer, an RNN's cell.
  std::string attribute;         // The Python attribute that holds it, by which a .keras file finds its weights.
  Wiring wiring;                 // Of a model.

  std::vector<Tensor> weights;  // Its own, in the order in which Keras creates them.
  std::string weights_fault;    // Why they could not be found.

  const Object& operator[](std::string_view keys) const { return (*config)[keys]; }
  std::string description() const;  // "Conv2D", "tf.math.add"
};

// `description` is {"class_name", "config"}, and must outlive the result.
Layer read_model(const Object& description);
Layer read_layer(const Object& description, int depth = 0);

// Works out wiring from the model's config and sublayers, whose own descriptions are `entries`.
Wiring wire_model(const Layer& model, const Object::List& entries);

// The name of a dtype or of a type policy: "float32", "mixed_float16". Empty for none.
std::string dtype_name(const Object& dtype);
DType dtype_from(const Object& dtype);

// Of a layer's activation setting.
std::string activation_name(const Object& function);
bool is_custom_activation(const Object& function);

}  // namespace kiln::keras
