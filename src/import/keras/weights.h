#pragma once

#include "import/keras/hdf5.h"
#include "import/keras/layer.h"

namespace kiln::keras {

// Gives each layer of `model` its weights, from a file in either of Keras's layouts. A layer whose weights are not
// there gets a weights_fault, which matters only if it is converted.
void load_weights(Layer& model, const Hdf5File& file);

// Marks every layer as lacking its weights.
void withhold_weights(Layer& model, const std::string& fault);

}  // namespace kiln::keras
