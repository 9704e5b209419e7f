// What each kind of section computes. Images are [batch, channels, height, width], as in Darknet.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "graph/builder.h"
#include "import/darknet/config.h"

namespace kiln::darknet {

struct Layer {
  const Section& section;
  std::vector<Value> inputs;                   // In the order that LayerKind::Reads gives.
  std::function<Value(const Shape&)> weights;  // Takes the next tensor from the weights file.
};

struct LayerKind {
  enum class Reads : std::uint8_t {
    kPrevious,
    kPreviousAndFrom,   // Then the layers that the key "from" lists.
    kLayers,            // Those that the key "layers" lists.
    kPreviousAndImage,  // Then the network's input.
  };
  enum class Role : std::uint8_t { kPlain, kWeighted, kHead };

  std::string_view section;
  std::string_view prefix;         // A layer is named by this and its index: conv_12.
  Value (*convert)(const Layer&);  // Null if it is not supported.
  Role role = Role::kPlain;
  Reads reads = Reads::kPrevious;
  std::string_view idle_keys = {};  // They leave the result as it is. Separated by spaces.
};

std::span<const LayerKind> layer_kinds();

// heads.cpp. Each gives [batch, boxes, 5 + classes]: centre x, centre y, width and height as fractions of the image,
// objectness, and the probability of each class given an object. The boxes run by row, column, then anchor.
Value yolo(const Layer& layer);
Value region(const Layer& layer);

}  // namespace kiln::darknet
