#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/tensor.h"

namespace kiln {

// Engine files store these numbers: add to the end only.
enum class Precision : std::uint8_t {
  kStrictFp32,  // No tensor cores.
  kFp32,        // TF32 for convolution and matmul on a GPU that has it.
  kFp16,
};

// Input name to shape. The name may be empty when the model has one input.
using Shapes = std::map<std::string, Shape>;

struct ImportOptions {
  // Where to cut the graph. Empty means the model's own inputs and outputs.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  // Gives the rank of inputs for which the file states none. It fixes sizes only where a rank depends on them.
  Shapes shapes;
  // The weights of a format that keeps them in a second file.
  std::string weights;
  // PATTERN=REPLACEMENT, for Lambda and custom layers.
  std::vector<std::string> layers;
  // NAME=VALUE: an input of a TensorFlow model that becomes a constant, such as is_training=false.
  std::vector<std::string> pins;
  // Which function and graph of a SavedModel to take. Empty means serving_default and serve, or else the only one.
  std::string signature;
  std::vector<std::string> tags;
};

// Called, from one thread at a time, as a stage of a build advances.
using ProgressCallback = std::function<void(std::string_view stage, std::size_t done, std::size_t total)>;

}  // namespace kiln
