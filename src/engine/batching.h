// Whether a batch may be run in chunks.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/shapes.h"

namespace kiln {

// An input whose first dimension is free holds the batch's samples; any other is the same for all of them.
bool is_batched(const PortInfo& input);
// The first dimension of the batched inputs; 0 if there are none, or if they disagree.
std::int64_t batch_size(const std::vector<PortInfo>& inputs, const InputShapes& shapes);
InputShapes with_batch(const std::vector<PortInfo>& inputs, InputShapes shapes, std::int64_t batch);

// True only if it is proven that running `graph` on chunks of the batch, and joining the outputs along their first
// axis, gives the answer for the whole. `whole` and `chunk` differ in their batch only.
bool samples_are_independent(const Graph& graph, const InputShapes& whole, const InputShapes& chunk);

}  // namespace kiln
