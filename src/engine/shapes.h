// Checks the shapes that users give against a model's inputs.
#pragma once

#include <span>
#include <vector>

#include "graph/geometry.h"
#include "kiln/engine.h"

namespace kiln {

using InputShapes = std::vector<Shape>;  // In the order of the model's inputs.

void check_shape(const PortInfo& input, const Shape& given);  // Throws Error, with a hint at the likely mistake.

InputShapes in_order(const std::vector<PortInfo>& inputs, const Shapes& complete);
InputShapes shapes_of(const std::vector<TensorType>& types);
InputShapes shapes_of(std::span<const Tensor> tensors);
std::string describe(const std::vector<PortInfo>& inputs, const InputShapes& shapes);  // image:1x448x448x3

// `profile`, checked, with all three shapes for every input under its own name.
Profile complete_profile(const std::vector<PortInfo>& inputs, const Profile& profile);
// A batch of one, and for other free dimensions a common size that `graph` can take.
Shapes likely_shapes(const std::vector<PortInfo>& inputs, const Graph& graph);

// The permutations of a four-dimensional image.
inline const Ints kToChannelsLast = {0, 2, 3, 1};
inline const Ints kToChannelsFirst = {0, 3, 1, 2};
Shape permuted(const Shape& shape, const Ints& permutation);

}  // namespace kiln
