// Operators that make, reshape, join and pad tensors.
#include <algorithm>

#include "graph/infer.h"
#include "import/common/arithmetic.h"
#include "import/common/arrange.h"
#include "import/common/constants.h"
#include "import/common/limits.h"
#include "import/common/problems.h"
#include "import/common/tf_blocks.h"
#include "import/tensorflow/operators.h"
#include "import/tensorflow/operators/layout.h"

namespace kiln::tensorflow {
namespace {

Value as_stated(const Call& c, Value sizes) { return cast(sizes, c.attributes.dtype("out_type", DType::kInt32)); }

Results constant_tensor(Call& c) {
  const StatedType type = c.attributes.tensor_type("value");
  if (!type.dtype()) return {Opaque{"it reads a constant of type " + type.name() + ", which is not supported"}};
  return c.attributes.tensor("value", c.graph, c.converter.file);
}

Results shapes(Call& c) {
  Results results;
  for (const Value x : c.inputs()) results.emplace_back(as_stated(c, shape_of(x)));
  return results;
}

Results broadcast_shape(Call& c) {
  const std::int64_t rank = std::max(c.input(0).dim(0), c.input(1).dim(0));
  const auto lengthened = [&](Value shape) {
    require(shape.dim(0) != kUnknown, "the ranks must be known when the model is imported");
    return pad(shape, {rank - shape.dim(0)}, {0}, 1);
  };
  const Value first = lengthened(c.input(0));
  return select(equal(first, 1), lengthened(c.input(1)), first);
}

Results expand_dims(Call& c) {
  const int axis = normalise_axis(c.fixed_integer(1, "the axis"), c.input(0).rank() + 1);
  const auto step = [axis](Value x) { return unsqueeze(x, {axis}); };
  if (axis == 0) return step(c.input(0));
  Ints block = block_of(c);
  block.insert(block.begin() + axis, 1);
  return {keep_blocks(c, step(c.input(0)), std::move(block), step)};
}

Results squeeze_dims(Call& c) {
  const Value x = c.input(0);
  Ints stated = normalise_axes(c.attributes.integers("squeeze_dims"), x.rank());
  if (stated.empty() && !is_static(x.shape())) {
    throw Unsupported("it names no axes, so the result's rank depends on the input's size", "",
                      "give the model's input shapes with --shapes");
  }
  const Ints all_blocks = block_of(c);
  Ints axes;
  Ints block;
  bool keeps_blocks = true;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool goes = stated.empty() ? x.dim(axis) == 1 : std::ranges::count(stated, axis) > 0;
    (goes ? axes : block).push_back(goes ? axis : all_blocks[axis]);
    keeps_blocks &= !goes || (axis > 0 && all_blocks[axis] == 1);
  }
  const auto step = [axes](Value whole) { return squeeze(whole, axes); };
  return {keeps_blocks ? keep_blocks(c, step(x), std::move(block), step) : step(x)};
}

Results unpack(Call& c) {
  const Value x = c.input(0);
  const std::int64_t axis = normalise_axis(c.attributes.integer("axis", 0), x.rank());
  const std::int64_t count = c.attributes.integer("num");
  require(count >= 0 && count <= kMaxParts, "the number of parts is out of range");
  require(x.dim(axis) == kUnknown || x.dim(axis) == count, "the number of parts is not the size of the axis");
  return unstack(x.dim(axis) == count ? x : split_axis(x, axis, {count}), axis);
}

Results split(Call& c) {
  const Value x = c.input(1);
  const std::int64_t axis = c.fixed_integer(0, "the axis");
  const std::int64_t parts = c.attributes.integer("num_split");
  require(parts >= 1 && (x.dim(axis) == kUnknown || x.dim(axis) % parts == 0), "the axis does not split evenly");
  return split_evenly(x, axis, parts);
}

Results reverse_axes(Call& c) {
  Value x = c.input(0);
  const Value axes = c.input(1);
  const Ints entries = fixed_ints(axes, "the axes");
  require(std::ssize(entries) <= x.rank(), "there are more axes than the input has");
  for (std::int64_t i = 0; i < std::ssize(entries); ++i) {
    if (axes.dtype() != DType::kBool || entries[i] != 0) x = reverse(x, axes.dtype() == DType::kBool ? i : entries[i]);
  }
  return x;
}

Results roll(Call& c) {
  Value x = c.input(0);
  const Value shifts = int_list(c.graph, {c.input(1)});
  const Ints axes = fixed_ints(c.input(2), "the axes");
  require(shifts.dim(0) == std::ssize(axes) && std::ssize(axes) <= kMaxRank, "there must be a shift for each axis");
  for (std::int64_t i = 0; i < std::ssize(axes); ++i) {
    const Value size = size_of(x, axes[i]);
    const Value cut = folded(apply(Fn::kMod, {-pick(shifts, 0, i), maximum(size, 1)}));
    const Value rolled = concat({slice_between(x, axes[i], cut, size), slice_between(x, axes[i], 0, cut)}, axes[i]);
    x = is_static(rolled.shape()) ? rolled : reshape(rolled, shape_of(x));
  }
  return x;
}

// Column 0 or 1 of a matrix with a row for each of some axes.
Value column(Value pairs, int index) {
  require(pairs.rank() == 2, "the amounts must have two columns");
  return cast(pick(pairs, 1, index), DType::kInt64);
}

Value pad_by(Value x, Value amounts, Value fill, op::Pad::Mode mode = op::Pad::Mode::kConstant) {
  return apply(op::Pad{mode}, {x, column(amounts, 0), column(amounts, 1), as_scalar(fill)});
}

Results mirror_pad(Call& c) {
  using Mode = op::Pad::Mode;
  const Mode mode =
      choose<Mode>("mode", c.attributes.text("mode"), {{"REFLECT", Mode::kReflect}, {"SYMMETRIC", Mode::kSymmetric}});
  return pad_by(c.input(0), c.input(1), scalar_like(c.input(0), 0), mode);
}

// The amounts are for the axes after the first. A negative one crops.
Value pad_spatial(Value x, Value amounts) {
  require(amounts.rank() == 2 && amounts.dim(0) >= 0 && amounts.dim(0) < x.rank(), "the amounts do not fit the input");
  const Value zeros = fill(ints(*x.graph, {1, 2}), amounts.dtype(), 0);
  std::vector<Value> rows(x.rank() - amounts.dim(0), zeros);
  rows.insert(rows.begin() + 1, amounts);
  return pad_by(x, concat(rows, 0), scalar_like(x, 0));
}

// SpaceToBatch and BatchToSpace have a square block as an attribute; their ND forms take one as an input.
Ints block_shape(const Call& c) {
  Ints block = c.items.size() == 2 ? Ints(2, c.attributes.integer("block_size")) : fixed_ints(c.input(1), "the block");
  const bool in_range = std::ranges::all_of(block, [](std::int64_t size) { return size >= 1 && size <= kMaxParts; });
  require(in_range && std::ssize(block) < c.input(0).rank(), "the block does not fit the input");
  return block;
}

Ints block_for_each_axis(Ints block, int rank) {
  block.insert(block.begin(), 1);
  block.resize(rank, 1);
  return block;
}

Results space_to_batch(Call& c) {
  const Value x = c.input(0);
  const Ints block = block_shape(c);
  const Value amounts = cast(c.input(c.items.size() - 1), DType::kInt64);
  return {Blocked{tf::space_to_batch(x, block, amounts), block_for_each_axis(block, x.rank()),
                  [x, amounts](Value crops) { return pad_spatial(x, amounts - crops); }}};
}

Results batch_to_space(Call& c) {
  const Value x = c.input(0);
  const Ints block = block_shape(c);
  const Value crops = cast(c.input(c.items.size() - 1), DType::kInt64);
  const auto* blocked = std::get_if<Blocked>(&c.item(0));
  if (blocked != nullptr && blocked->block == block_for_each_axis(block, x.rank())) return blocked->unblocked(crops);
  return tf::batch_to_space(x, block, crops);
}

Results evenly_spaced(Call& c) {
  const Value start = c.input(0);
  const Value steps = cast(count_to(c.input(2)), start.dtype());
  return start + steps * ((c.input(1) - start) / cast(maximum(c.input(2) - 1, 1), start.dtype()));
}

Results one_hot_of(Call& c) {
  return select(one_hot(c.input(0), c.input(1), c.attributes.integer("axis", -1)), c.input(2), c.input(3));
}

constexpr Operator kOperators[] = {
    {"BatchToSpace BatchToSpaceND", batch_to_space},
    {"BroadcastArgs", broadcast_shape},
    {"BroadcastTo", [](Call& c) -> Results { return broadcast(c.input(0), c.input(1)); }},
    {"Concat", [](Call& c) -> Results { return concat(c.inputs(1, c.items.size()), c.fixed_integer(0, "the axis")); }},
    {"ConcatV2",
     [](Call& c) -> Results {
       const std::int64_t axis = c.fixed_integer(c.items.size() - 1, "the axis");
       return concat(c.inputs(0, c.items.size() - 1), axis);
     }},
    {"Const", constant_tensor},
    {"DepthToSpace",
     [](Call& c) -> Results {
       return Layout(c).leave(depth_to_space(Layout(c).enter(c.input(0)), c.attributes.integer("block_size")));
     }},
    {"Empty", [](Call& c) -> Results { return fill(c.input(0), c.attributes.dtype("dtype"), 0); }},
    {"ExpandDims", expand_dims},
    {"Fill", [](Call& c) -> Results { return broadcast(as_scalar(c.input(1)), int_list(c.graph, {c.input(0)})); }},
    {"LinSpace", evenly_spaced},
    {"MirrorPad", mirror_pad},
    {"OneHot", one_hot_of},
    {"OnesLike", [](Call& c) -> Results { return fill(shape_of(c.input(0)), c.input(0).dtype(), 1); }},
    {"Pack", [](Call& c) -> Results { return stack(c.inputs(), c.attributes.integer("axis", 0)); }},
    {"Pad", [](Call& c) -> Results { return pad_by(c.input(0), c.input(1), scalar_like(c.input(0), 0)); }},
    {"PadV2", [](Call& c) -> Results { return pad_by(c.input(0), c.input(1), c.input(2)); }},
    {"ParallelConcat", [](Call& c) -> Results { return concat(c.inputs(), 0); }},
    {"Range", [](Call& c) -> Results { return range(c.input(0), c.input(1), c.input(2)); }},
    {"Rank", [](Call& c) -> Results { return scalar_constant(c.graph, DType::kInt32, c.input(0).rank()); }},
    {"Reshape", [](Call& c) -> Results { return reshape_to(c.input(0), {c.input(1)}); }},
    {"Reverse ReverseV2", reverse_axes},
    {"ReverseSequence",
     [](Call& c) -> Results {
       return reverse_sequences(c.input(0), c.input(1), c.attributes.integer("seq_dim"),
                                c.attributes.integer("batch_dim", 0));
     }},
    {"Roll", roll},
    {"Shape ShapeN VariableShape", shapes},
    {"Size", [](Call& c) -> Results { return as_stated(c, product_of_sizes(c.input(0), 0, c.input(0).rank())); }},
    {"SpaceToBatch SpaceToBatchND", space_to_batch},
    {"SpaceToDepth",
     [](Call& c) -> Results {
       return Layout(c).leave(space_to_depth(Layout(c).enter(c.input(0)), c.attributes.integer("block_size")));
     }},
    {"Split", split},
    {"SplitV", [](Call& c) -> Results { return split_sizes(c.input(0), c.fixed_integer(2, "the axis"), c.input(1)); }},
    {"Squeeze", squeeze_dims},
    {"Tile", [](Call& c) -> Results { return tile(c.input(0), c.input(1)); }},
    {"Transpose ConjugateTranspose",
     [](Call& c) -> Results { return transpose(c.input(0), fixed_ints(c.input(1), "the permutation")); }},
    {"Unpack", unpack},
    {"ZerosLike", [](Call& c) -> Results { return fill(shape_of(c.input(0)), c.input(0).dtype(), 0); }},
};

}  // namespace

std::span<const Operator> array_operators() { return kOperators; }

}  // namespace kiln::tensorflow
