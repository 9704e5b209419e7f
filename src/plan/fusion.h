#pragma once

#include <vector>

#include "plan/plan.h"

namespace kiln {

// Each element of the result comes from the same position of the operands.
bool is_pointwise(const Node& node);
// Each element of the result is one element of an operand, or a constant.
bool is_movement(const Node& node);
bool is_convolution(const Node& node);

// A convolution with this few input channels has a loader that can also convert and scale the image.
inline constexpr std::int64_t kStemChannels = 4;

// Puts every node, bar inputs and constants, in one stage. The stages come in an order in which they can run.
std::vector<Stage> fuse(const Graph& graph);

}  // namespace kiln
