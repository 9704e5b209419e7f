// tf.space_to_batch and its inverse, which older converters put around a dilated convolution.
#pragma once

#include "graph/builder.h"

namespace kiln::tf {

// `block` has a size for each axis from 1 on that it covers. `paddings` and `crops` are int64[those axes, 2].
Value space_to_batch(Value x, const Ints& block, Value paddings);
Value batch_to_space(Value x, const Ints& block, Value crops);

}  // namespace kiln::tf
