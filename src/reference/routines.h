// The routine of each primitive, by the file that holds it. Each may assume that its results have elements.
#pragma once

#include <algorithm>
#include <utility>

#include "reference/routine.h"

namespace kiln::reference {

// movement.cpp
Routine routine_for(const op::Reshape&, const Signature&);
Routine routine_for(const op::Broadcast&, const Signature&);
Routine routine_for(const op::Transpose&, const Signature&);
Routine routine_for(const op::Slice&, const Signature&);
Routine routine_for(const op::Concat&, const Signature&);
Routine routine_for(const op::Pad&, const Signature&);
Routine routine_for(const op::Iota&, const Signature&);
// Along each axis, result cell i is cell sources[axis][i] of the first operand; -1 stands for the last operand.
// An axis with an empty table is kept as it is.
Routine remap(std::vector<Ints> sources, const Signature&);

// indexing.cpp
Routine routine_for(const op::Gather&, const Signature&);
Routine routine_for(const op::GatherNd&, const Signature&);
Routine routine_for(const op::ScatterNd&, const Signature&);

// windows.cpp
Routine routine_for(const op::Conv&, const Signature&);
Routine routine_for(const op::ConvTranspose&, const Signature&);
Routine routine_for(const op::Pool&, const Signature&);
Routine routine_for(const op::MatMul&, const Signature&);

// resize.cpp
Routine routine_for(const op::Resize&, const Signature&);

// reductions.cpp
Routine routine_for(const op::Reduce&, const Signature&);
Routine routine_for(const op::Softmax&, const Signature&);
Routine routine_for(const op::Cumulate&, const Signature&);

// selection.cpp
Routine routine_for(const op::TopK&, const Signature&);
Routine routine_for(const op::NonMaxSuppression&, const Signature&);

// A routine that calls `body(buffers, task)` for each task.
template <class Body>
Routine for_each_task(std::int64_t tasks, std::int64_t cost, std::size_t scratch_bytes, Body body) {
  return {tasks, cost, scratch_bytes,
          [body = std::move(body)](const Buffers& buffers, std::int64_t begin, std::int64_t end) {
            for (std::int64_t task = begin; task < end; ++task) body(buffers, task);
          }};
}

// The product of the sizes of axes [first, last).
inline std::int64_t extent_of(const Shape& shape, std::size_t first, std::size_t last = SIZE_MAX) {
  std::int64_t count = 1;
  for (std::size_t axis = first; axis < std::min(last, shape.size()); ++axis) count *= shape[axis];
  return count;
}

// A shape seen as lines that run along one axis.
struct Lines {
  Lines(const Shape& shape, int axis)
      : length(shape[axis]), stride(extent_of(shape, axis + 1)), count(extent_of(shape, 0, axis) * stride) {}
  std::int64_t start(std::int64_t line) const { return line / stride * stride * length + line % stride; }

  std::int64_t length;
  std::int64_t stride;
  std::int64_t count;
};

}  // namespace kiln::reference
