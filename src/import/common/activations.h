#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/builder.h"

namespace kiln {

Value elu(Value x, double alpha = 1);
Value celu(Value x, double alpha = 1);
Value selu(Value x, double alpha = 1.6732632423543772, double scale = 1.0507009873554805);
Value hard_sigmoid(Value x, double slope, double offset = 0.5);
Value softsign(Value x);
Value thresholded_relu(Value x, double threshold);
Value shrink(Value x, double threshold, double bias);  // 0 within the threshold; elsewhere, `bias` nearer to 0.

// A function with no settings, by the name that Keras 3 and --layer give it. Null if there is none.
using Activation = Value (*)(Value);
Activation activation_named(std::string_view name);
std::vector<std::string> activation_names();

}  // namespace kiln
