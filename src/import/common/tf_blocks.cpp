#include "import/common/tf_blocks.h"

#include <algorithm>

#include "import/common/arrange.h"
#include "import/common/constants.h"
#include "import/common/problems.h"

namespace kiln::tf {
namespace {

void check_block(Value x, const Ints& block) {
  require(std::ssize(block) < x.rank() && std::ranges::all_of(block, [](std::int64_t size) { return size > 0; }),
          "the block needs positive sizes, and fewer than the input has axes");
}

Value padded(Value x, Value amounts) {
  require(amounts.rank() == 2 && amounts.dim(0) != kUnknown && amounts.dim(0) < x.rank(),
          "the amounts must be a pair for each axis of the block");
  const Value rest = ints(*x.graph, Ints(x.rank() - 1 - amounts.dim(0), 0));
  const auto side = [&](int column) { return folded(int_list(*x.graph, {0, pick(amounts, 1, column), rest})); };
  return apply(op::Pad{}, {x, side(0), side(1), scalar_like(x, 0)});
}

}  // namespace

// The last axis first, each moves its place in the block to the front of the batch.
Value space_to_batch(Value x, const Ints& block, Value paddings) {
  check_block(x, block);
  x = padded(x, paddings);
  for (std::int64_t axis = std::ssize(block); axis > 0; --axis) {
    const auto size = static_cast<double>(block[axis - 1]);
    x = merge_axes(move_axis(split_axis(x, axis, {size_of(x, axis) / size, size}), axis + 1, 0), 0, 2);
  }
  return x;
}

Value batch_to_space(Value x, const Ints& block, Value crops) {
  check_block(x, block);
  for (std::int64_t axis = 1; axis <= std::ssize(block); ++axis) {
    const auto size = static_cast<double>(block[axis - 1]);
    x = merge_axes(move_axis(split_axis(x, 0, {size, size_of(x, 0) / size}), 0, axis + 1), axis, axis + 2);
  }
  return padded(x, -crops);
}

}  // namespace kiln::tf
