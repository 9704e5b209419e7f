// Shapes, movement, indexing and control flow.
#include <algorithm>
#include <limits>

#include "import/common/arithmetic.h"
#include "import/common/arrange.h"
#include "import/common/tf_blocks.h"
#include "import/common/tf_indexing.h"
#include "import/tflite/operators.h"

namespace kiln::tflite {
namespace {

Value reshaped(const Call& in) {
  if (in.optional(1) && in[1].rank() == 1) return reshape(in[0], in.int64(1));
  const std::vector<int> shape = in.options<file::Reshape>().shape;
  return reshape(in[0], shape == std::vector{0} ? Shape{} : Shape(shape.begin(), shape.end()));  // An old spelling.
}

Value squeezed(const Call& in) {
  const std::vector<int> listed = in.options<file::Squeeze>().axes;
  Ints axes(listed.begin(), listed.end());
  for (int axis = 0; listed.empty() && axis < in[0].rank(); ++axis) {
    require(in[0].dim(axis) != kUnknown, "it must list its axes when a size is free");
    if (in[0].dim(axis) == 1) axes.push_back(axis);
  }
  return squeeze(in[0], axes);
}

Value padded(const Call& in, op::Pad::Mode mode) {
  const Value fill = in.optional(2) ? as_scalar(in[2]) : scalar_like(in[0], 0);
  return apply(op::Pad{mode}, {in[0], folded(pick(in.int64(1), 1, 0)), folded(pick(in.int64(1), 1, 1)), fill});
}

Value strided_slice(const Call& in) {
  const auto masks = in.options<file::StridedSlice>();
  return tf::strided_slice(in[0], in.int64(1), masks.offset ? in.int64(1) + in.int64(2) : in.int64(2), in.int64(3),
                           {masks.begin, masks.end, masks.ellipsis, masks.new_axis, masks.shrink_axis});
}

Value reversed(const Call& in) {
  Value x = in[0];
  for (const std::int64_t axis : in.axes(1)) x = reverse(x, axis);
  return x;
}

// (x, update, starts). The starts are moved so that the update fits.
Value update_slice(const Call& in) {
  Value spread = in[1];
  Value inside = scalar_constant(in.graph, DType::kBool, 1);
  for (int axis = 0; axis < in[0].rank(); ++axis) {
    if (in[0].dim(axis) == in[1].dim(axis) && in[0].dim(axis) != kUnknown) continue;
    const Value length = size_of(in[1], axis);
    const Value start = clamp(pick(in.int64(2), 0, axis), 0, size_of(in[0], axis) - length);
    const Value offsets = count_to(size_of(in[0], axis)) - start;
    const Value cells = clamp(offsets, 0, length - 1);
    spread = gather(spread, cells, axis);
    inside = logical_and(inside, along_axis(equal(cells, offsets), axis, in[0].rank()));
  }
  return select(inside, spread, in[0]);
}

Subgraph branch(const Call& in, int subgraph) {
  auto graph = std::make_shared<Graph>();
  const Values results = in.subgraphs.call(*graph, subgraph, in.subgraphs.add_inputs(*graph, subgraph));
  for (std::size_t i = 0; i < results.size(); ++i) output(std::to_string(i), results[i]);
  return graph;
}

Values choice(const Call& in) {
  const auto options = in.options<file::If>();
  Values operands = in.all();
  operands[0] = as_scalar(operands[0]);
  return apply_all(op::If{branch(in, options.then_subgraph), branch(in, options.else_subgraph)}, operands);
}

Values loop(const Call& in) {
  const auto options = in.options<file::While>();
  const auto condition = [&](Graph& graph, const Values& state) {
    const Values results = in.subgraphs.call(graph, options.condition_subgraph, state);
    require(results.size() == 1, "its condition must have one result");
    return as_scalar(results[0]);
  };
  const auto body = std::make_shared<Graph>();
  input(*body, "iteration", {DType::kInt64, {}});
  const Values next =
      in.subgraphs.call(*body, options.body_subgraph, in.subgraphs.add_inputs(*body, options.body_subgraph));
  output("condition", condition(*body, next));
  for (std::size_t i = 0; i < next.size(); ++i) output(std::to_string(i), next[i]);

  Values operands = in.all();
  const Value no_limit = as_scalar(ints(in.graph, {std::numeric_limits<std::int64_t>::max()}));
  operands.insert(operands.begin(), {no_limit, condition(in.graph, operands)});
  return apply_all(op::Loop{body, static_cast<int>(next.size())}, operands);
}

using Mode = op::Pad::Mode;

constexpr OperatorRow kRows[] = {
    {"SHAPE", +[](const Call& in) { return shape_of(in[0]); }},
    {"RANK", +[](const Call& in) { return scalar_constant(in.graph, DType::kInt32, in[0].rank()); }},
    {"RESHAPE", reshaped},
    {"SQUEEZE", squeezed},
    {"EXPAND_DIMS", +[](const Call& in) { return unsqueeze(in[0], {in.axis(1)}); }},
    {"TRANSPOSE", +[](const Call& in) { return transpose(in[0], normalise_axes(in.axes(1), in[0].rank())); }},
    {"BROADCAST_TO", +[](const Call& in) { return broadcast(in[0], in.int64(1)); }},
    {"FILL", +[](const Call& in) { return broadcast(as_scalar(in[1]), in.int64(0)); }},
    {"ZEROS_LIKE", +[](const Call& in) { return fill(shape_of(in[0]), in[0].dtype(), 0); }},
    {"RANGE", +[](const Call& in) { return range(as_scalar(in[0]), as_scalar(in[1]), as_scalar(in[2])); }},
    {"TILE", +[](const Call& in) { return tile(in[0], in.int64(1)); }},
    {"CONCATENATION",
     +[](const Call& in) {
       const auto options = in.options<file::Concatenation>();
       return activated(concat(in.all(), options.axis), options.activation);
     }},
    {"PACK", +[](const Call& in) { return stack(in.all(), in.options<file::Stack>().axis); }},
    {"UNPACK", +[](const Call& in) { return unstack(in[0], in.options<file::Unstack>().axis); }},
    {"SPLIT", +[](const Call& in) { return split_evenly(in[1], in.axis(0), in.output_count()); }},
    {"SPLIT_V", +[](const Call& in) { return split_sizes(in[0], in.axis(2), in.int64(1)); }},
    {"SLICE", +[](const Call& in) { return tf::sized_slice(in[0], in.int64(1), in.int64(2)); }},
    {"STRIDED_SLICE", strided_slice},
    {"DYNAMIC_UPDATE_SLICE", update_slice},
    {"PAD", +[](const Call& in) { return padded(in, Mode::kConstant); }},
    {"PADV2", +[](const Call& in) { return padded(in, Mode::kConstant); }},
    {"MIRROR_PAD",
     +[](const Call& in) {
       return padded(in, in.options<file::MirrorPad>().symmetric ? Mode::kSymmetric : Mode::kReflect);
     }},
    {"REVERSE_V2", reversed},
    {"REVERSE_SEQUENCE",
     +[](const Call& in) {
       const auto options = in.options<file::ReverseSequence>();
       return reverse_sequences(in[0], in.int64(1), options.time_axis, options.batch_axis);
     }},
    {"SPACE_TO_DEPTH", +[](const Call& in) { return space_to_depth(in[0], in.options<file::SpaceToDepth>().block); }},
    {"DEPTH_TO_SPACE", +[](const Call& in) { return depth_to_space(in[0], in.options<file::DepthToSpace>().block); }},
    {"SPACE_TO_BATCH_ND",
     +[](const Call& in) { return tf::space_to_batch(in[0], fixed_ints(in[1], "the block"), in.int64(2)); }},
    {"BATCH_TO_SPACE_ND",
     +[](const Call& in) { return tf::batch_to_space(in[0], fixed_ints(in[1], "the block"), in.int64(2)); }},
    {"GATHER",
     +[](const Call& in) {
       const auto options = in.options<file::Gather>();
       return tf::batched_gather(in[0], in[1], options.axis, options.batch_dims);
     }},
    {"GATHER_ND", +[](const Call& in) { return gather_nd(in[0], in[1], 0); }},
    {"EMBEDDING_LOOKUP", +[](const Call& in) { return gather(in[1], in[0], 0); }},
    {"SCATTER_ND",
     +[](const Call& in) {
       return apply(op::ScatterNd{op::ScatterNd::Combine::kAdd}, {fill(in.int64(2), in[1].dtype(), 0), in[0], in[1]});
     }},
    {"ONE_HOT",
     +[](const Call& in) {
       return select(one_hot(in.int64(0), as_scalar(in.int64(1)), in.options<file::OneHot>().axis), in[2], in[3]);
     }},
    {"WHERE", +[](const Call& in) { return apply(op::NonZero{}, {in[0]}); }},
    {"IF", choice},
    {"WHILE", loop},
};

}  // namespace

std::span<const OperatorRow> tensor_operators() { return kRows; }

}  // namespace kiln::tflite
