// The tables that say what each built-in layer and function computes, and which weights it has.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "import/keras/object.h"

namespace kiln::keras {

class Call;

// The weights that a layer keeps on itself ("") or on one of its attributes: the trainable ones, then the others.
struct WeightGroup {
  std::string attribute;
  int trainable = 0;
  int fixed = 0;
};

using WeightGroups = std::vector<WeightGroup>;

enum class Mask : std::uint8_t {
  kOwn,     // Its results have no mask, unless it gives them one.
  kPassed,  // They have that of its first input.
  kTaken,   // As kOwn, and later readers of its inputs find their masks gone.
};

struct Rule {
  std::string_view names;  // Classes such as "Conv2D", and functions such as "tf.math.add" and "ops.Add".
  std::function<Object(Call&)> convert;
  Mask mask = Mask::kOwn;
  WeightGroups (*weights)(const Object& config) = nullptr;
  std::string_view limits;  // For the support page.
};

using Rules = std::vector<Rule>;

const Rule* find_rule(std::string_view name);

// `kAlways` weights, and one more with use_bias.
template <int kAlways>
WeightGroups weights_and_bias(const Object& config) {
  return {{"", kAlways + (config["use_bias"].flag(true) ? 1 : 0)}};
}

template <int kCount>
WeightGroups weight_count(const Object& /*config*/) {
  return {{"", kCount}};
}

// One family for each file of layers/ and functions/.
Rules activation_layers();
Rules attention_layers();
Rules audio_layers();
Rules convolution_layers();
Rules core_layers();
Rules merging_layers();
Rules normalisation_layers();
Rules preprocessing_layers();
Rules recurrent_layers();
Rules reshaping_layers();
Rules array_functions();
Rules graph_operators();
Rules image_functions();
Rules math_functions();

}  // namespace kiln::keras
