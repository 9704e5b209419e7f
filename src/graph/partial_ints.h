// Follows the elements of small integer tensors through shape arithmetic, so that fixed sizes survive it.
#pragma once

#include <span>

#include "graph/infer.h"

namespace kiln {

bool has_tracked_elements(const TensorType& type);

// What is known of the elements of `op`'s result. The operands have been checked, and `result` is tracked.
PartialInts propagate_ints(const Op& op, std::span<const Facts> operands, const TensorType& result);

std::optional<Ints> all_known(const std::optional<PartialInts>& ints);

}  // namespace kiln
