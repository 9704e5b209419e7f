#pragma once

#include <vector>

#include "import/tensorflow/operation.h"

namespace kiln::tensorflow {

// TensorFlow 1 spells conditions and loops with Switch, Merge, Enter and Exit nodes in one flat graph. This gathers
// each into an If or While with bodies, as TensorFlow 2 has them. Each operation must come after its inputs, except for
// those that a loop feeds back. What has no such structure is left as it is.
std::vector<Operation> structure_control_flow(std::vector<Operation> operations);

}  // namespace kiln::tensorflow
