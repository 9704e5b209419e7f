// Primitives whose indices are data.
#include <fmt/format.h>

#include <cstring>

#include "reference/routines.h"
#include "reference/wide.h"

namespace kiln::reference {
namespace {

// Turns rows of indices, one for each of some neighbouring axes, into positions among those axes' cells.
class IndexRows {
 public:
  IndexRows(DType dtype, Shape extents)
      : unsigned64_(dtype == DType::kUInt64),
        load_(wide<std::int64_t>(unsigned64_ ? DType::kInt64 : dtype).load),
        extents_(std::move(extents)) {}

  std::int64_t position(const void* indices, std::int64_t row) const {
    std::int64_t position = 0;
    std::int64_t at = row * std::ssize(extents_);
    for (const std::int64_t extent : extents_) {
      const std::int64_t index = load_(indices, at++);
      if (index >= extent || index < (unsigned64_ ? 0 : -extent)) {
        throw IndexError(fmt::format("index {} is out of range for an axis of size {}",
                                     unsigned64_ ? std::to_string(scalar::wrapping(index)) : std::to_string(index),
                                     extent));
      }
      position = position * extent + (index < 0 ? index + extent : index);
    }
    return position;
  }

 private:
  bool unsigned64_;
  std::int64_t (*load_)(const void*, std::int64_t);
  Shape extents_;
};

// Picks from axes [first, first + depth) of the first operand, with each of `rows` rows of indices.
Routine gather(const Signature& signature, int first, std::int64_t depth, std::int64_t rows) {
  const Shape& shape = signature.shape(0);
  const IndexRows indices(signature.operands[1].dtype(), {shape.begin() + first, shape.begin() + first + depth});
  const std::int64_t choices = extent_of(shape, first, first + depth);
  const std::int64_t cell = extent_of(shape, first + depth);
  const std::size_t bytes = cell * size_of(signature.result().dtype);
  return for_each_task(extent_of(shape, 0, first) * rows, cell, 0, [=](const Buffers& buffers, std::int64_t task) {
    const std::int64_t source = task / rows * choices + indices.position(buffers.operands[1], task % rows);
    std::memcpy(static_cast<std::byte*>(buffers.results[0]) + task * bytes,
                static_cast<const std::byte*>(buffers.operands[0]) + source * bytes, bytes);
  });
}

template <class W>
W combined(op::ScatterNd::Combine combine, W old, W update) {
  using enum op::ScatterNd::Combine;
  switch (combine) {
    case kReplace:
      return update;
    case kAdd:
      return scalar::add(old, update);
    case kMul:
      return scalar::mul(old, update);
    case kMin:
      return scalar::min(old, update);
    case kMax:
      return scalar::max(old, update);
  }
  bug("unknown way to combine");
}

}  // namespace

Routine routine_for(const op::Gather& op, const Signature& signature) {
  return gather(signature, op.axis, 1, signature.operands[1].size());
}

Routine routine_for(const op::GatherNd& /*op*/, const Signature& signature) {
  const Shape& indices = signature.shape(1);
  return gather(signature, 0, indices.back(), extent_of(indices, 0, indices.size() - 1));
}

// One task, since the updates apply in order.
Routine routine_for(const op::ScatterNd& scatter, const Signature& signature) {
  const Shape& shape = signature.shape(0);
  const std::int64_t depth = signature.shape(1).back();
  const std::int64_t rows = extent_of(signature.shape(1), 0, signature.shape(1).size() - 1);
  const std::int64_t cell = extent_of(shape, depth);
  const std::size_t bytes = signature.result().byte_size();
  const IndexRows indices(signature.operands[1].dtype(), {shape.begin(), shape.begin() + depth});
  return with_wide(signature.result().dtype, [&](auto elements) {
    return for_each_task(1, rows * cell, 0, [=](const Buffers& buffers, std::int64_t /*task*/) {
      void* result = buffers.results[0];
      std::memcpy(result, buffers.operands[0], bytes);
      for (std::int64_t row = 0; row < rows; ++row) {
        const std::int64_t start = indices.position(buffers.operands[1], row) * cell;
        for (std::int64_t i = 0; i < cell; ++i) {
          const auto update = elements.load(buffers.operands[2], row * cell + i);
          elements.store(result, start + i, combined(scatter.combine, elements.load(result, start + i), update));
        }
      }
    });
  });
}

}  // namespace kiln::reference
