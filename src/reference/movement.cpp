// Primitives that move elements without reading them, and so need only their size.
#include <cstring>

#include "graph/geometry.h"
#include "graph/scalar.h"
#include "reference/routines.h"
#include "reference/strided_copy.h"

namespace kiln::reference {
namespace {

// The result is a view of the first operand.
Routine copy_of(const View& view, const Signature& signature) {
  const TensorType& result = signature.result();
  const StridedCopy copy(result.shape, view, {dense_strides(result.shape)}, size_of(result.dtype));
  return {copy.size(), 1, 0, [copy](const Buffers& buffers, std::int64_t begin, std::int64_t end) {
            copy.run(buffers.operands[0], buffers.results[0], begin, end);
          }};
}

}  // namespace

Routine routine_for(const op::Reshape& /*reshape*/, const Signature& signature) {
  return copy_of({dense_strides(signature.result().shape)}, signature);
}

Routine routine_for(const op::Broadcast& /*broadcast*/, const Signature& signature) {
  return copy_of({broadcast_strides(signature.shape(0), signature.result().shape)}, signature);
}

Routine routine_for(const op::Transpose& transpose, const Signature& signature) {
  const Ints strides = dense_strides(signature.shape(0));
  View view;
  for (const std::int64_t axis : transpose.permutation) view.strides.push_back(strides[axis]);
  return copy_of(view, signature);
}

Routine routine_for(const op::Slice& slice, const Signature& signature) {
  const Ints starts = to_ints(signature.operands[1]);
  const Ints ends = to_ints(signature.operands[2]);
  const Ints steps = to_ints(signature.operands[3]);
  View view{dense_strides(signature.shape(0))};
  for (std::size_t i = 0; i < slice.axes.size(); ++i) {
    const std::int64_t axis = slice.axes[i];
    const SliceRange range = slice_range(signature.shape(0)[axis], starts[i], ends[i], steps[i]);
    view.offset += range.start * view.strides[axis];
    if (range.count > 1) view.strides[axis] *= range.step;
  }
  return copy_of(view, signature);
}

// The tasks are the elements of the first part, then those of the second, and so on.
Routine routine_for(const op::Concat& concat, const Signature& signature) {
  std::vector<StridedCopy> copies;
  View place{dense_strides(signature.result().shape)};
  for (const Tensor& part : signature.operands) {
    copies.emplace_back(part.shape(), View{dense_strides(part.shape())}, place, size_of(part.dtype()));
    place.offset += part.shape()[concat.axis] * place.strides[concat.axis];
  }
  return {element_count(signature.result().shape), 1, 0,
          [copies](const Buffers& buffers, std::int64_t begin, std::int64_t end) {
            for (std::size_t part = 0; part < copies.size(); ++part) {
              const StridedCopy& copy = copies[part];
              copy.run(buffers.operands[part], buffers.results[0], std::max<std::int64_t>(begin, 0),
                       std::min(end, copy.size()));
              begin -= copy.size();
              end -= copy.size();
            }
          }};
}

// A task is one line along the last axis that has a table. The axes after it move together, as a cell.
Routine remap(std::vector<Ints> sources, const Signature& signature) {
  while (!sources.empty() && sources.back().empty()) sources.pop_back();
  if (sources.empty()) return routine_for(op::Reshape{}, signature);

  const Shape& shape = signature.result().shape;
  const std::size_t last = sources.size() - 1;
  const std::size_t element_bytes = size_of(signature.result().dtype);
  const std::size_t cell_bytes = extent_of(shape, last + 1) * element_bytes;
  const std::size_t fill = signature.operands.size() - 1;
  const Ints strides = dense_strides(signature.shape(0));
  return for_each_task(
      extent_of(shape, 0, last), extent_of(shape, last), 0, [=](const Buffers& buffers, std::int64_t line) {
        std::int64_t start = 0;
        bool inside = true;
        std::int64_t rest = line;
        for (std::size_t axis = last; axis-- > 0; rest /= shape[axis]) {
          const std::int64_t index = sources[axis].empty() ? rest % shape[axis] : sources[axis][rest % shape[axis]];
          inside = inside && index >= 0;
          start += index * strides[axis];
        }
        const auto* from = static_cast<const std::byte*>(buffers.operands[0]);
        auto* to = static_cast<std::byte*>(buffers.results[0]) + line * shape[last] * cell_bytes;
        const std::byte* filled_cell = nullptr;
        for (const std::int64_t index : sources[last]) {
          if (inside && index >= 0) {
            std::memcpy(to, from + start * element_bytes + index * cell_bytes, cell_bytes);
          } else if (filled_cell) {
            std::memcpy(to, filled_cell, cell_bytes);
          } else {
            for (std::size_t at = 0; at < cell_bytes; at += element_bytes) {
              std::memcpy(to + at, buffers.operands[fill], element_bytes);
            }
            filled_cell = to;
          }
          to += cell_bytes;
        }
      });
}

Routine routine_for(const op::Pad& pad, const Signature& signature) {
  const Shape& from = signature.shape(0);
  const Shape& to = signature.result().shape;
  const Ints before = to_ints(signature.operands[1]);
  std::vector<Ints> sources(from.size());
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (before[axis] == 0 && from[axis] == to[axis]) continue;
    for (std::int64_t i = 0; i < to[axis]; ++i) {
      sources[axis].push_back(scalar::pad_source(static_cast<int>(pad.mode), i - before[axis], from[axis]));
    }
  }
  return remap(std::move(sources), signature);
}

Routine routine_for(const op::Iota& iota, const Signature& signature) {
  const Lines lines(signature.result().shape, iota.axis);
  return for_each_task(lines.count * lines.length, 1, 0, [lines](const Buffers& buffers, std::int64_t i) {
    static_cast<std::int64_t*>(buffers.results[0])[i] = i / lines.stride % lines.length;
  });
}

}  // namespace kiln::reference
