// TensorFlow's forms of slicing and gathering, for its graphs and for the Keras layers that wrap its functions.
#pragma once

#include <cstdint>

#include "graph/builder.h"

namespace kiln::tf {

// Bit i of each mask describes entry i of the bounds, as in tf.strided_slice.
struct SliceMasks {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t ellipsis = 0;
  std::int64_t new_axis = 0;
  std::int64_t shrink_axis = 0;
};

// The bounds are integer vectors of one fixed length.
Value strided_slice(Value x, Value begin, Value end, Value strides, const SliceMasks& masks);

// tf.slice: a size of -1 takes the rest of its axis.
Value sized_slice(Value x, Value begin, Value size);

// tf.gather: the first `batch_dims` axes of x and of the indices go together.
Value batched_gather(Value x, Value indices, std::int64_t axis, std::int64_t batch_dims);

}  // namespace kiln::tf
