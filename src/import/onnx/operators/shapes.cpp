#include <algorithm>

#include "import/onnx/call.h"
#include "import/onnx/operators/axes.h"

namespace kiln::onnx {
namespace {

Results constant_node(const Call& in) {
  Graph& graph = in.graph();
  if (in.has("value_int")) return as_scalar(ints(graph, {in.integer("value_int")}));
  if (in.has("value_ints")) return ints(graph, in.integers("value_ints"));
  if (in.has("value_float")) return scalar_constant(graph, DType::kFloat32, in.real("value_float"));
  if (in.has("value_floats")) return floats(graph, {std::ssize(in.reals("value_floats"))}, in.reals("value_floats"));
  require(!in.has("value_string") && !in.has("value_strings"), "strings are not supported");
  return constant(graph, in.tensor(in.has("sparse_value") ? "sparse_value" : "value"));
}

Results constant_of_shape(const Call& in) {
  if (!in.has("value")) return fill(in.input(0), DType::kFloat32, 0);
  return broadcast(as_scalar(constant(in.graph(), in.tensor("value"))), in.input(0));
}

Results eye_like(const Call& in) {
  const Value shape = shape_of(in.input(0));
  const DType dtype = in.has("dtype") ? dtype_from(in.integer("dtype")) : in.input(0).dtype();
  return cast(equal(iota(shape, 1) - iota(shape, 0), in.integer("k", 0)), dtype);
}

Results shape_node(const Call& in) {
  const Value x = in.input(0);
  const auto bound = [&](std::int64_t axis) {
    return std::clamp<std::int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank());
  };
  return sizes_of(x, bound(in.integer("start", 0)), bound(in.integer("end", x.rank())));
}

Results reshape_node(const Call& in) {
  const Value x = in.input(0);
  const std::optional<Value> shape = in.list("shape", 1);
  require(shape.has_value(), "the shape is missing");
  const std::optional<Tensor> stated = known(*shape);
  if (in.flag("allowzero") || (stated && std::ranges::count(to_ints(*stated), 0) == 0)) return reshape(x, *shape);
  // A 0 copies the input's size.
  const std::int64_t shared = std::min<std::int64_t>(x.rank(), shape->dim(0));
  const Value own = int_list(in.graph(), {sizes_of(x, 0, shared), ints(in.graph(), Ints(shape->dim(0) - shared, 0))});
  return reshape(x, select(equal(*shape, 0), own, *shape));
}

Results flatten(const Call& in) {
  const Value x = in.input(0);
  const std::int64_t given = in.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : normalise_axis(given, x.rank());
  return reshape_to(x, {product_of_sizes(x, 0, axis), product_of_sizes(x, axis, x.rank())});
}

Results squeeze_node(const Call& in) {
  const Value x = in.input(0);
  const std::optional<Value> axes = in.list("axes", 1);
  if (axes && axes->dim(0) > 0) {
    const std::optional<Tensor> stated = known(*axes);
    return stated ? squeeze(x, to_ints(*stated)) : reshape(x, without_axes(shape_of(x), *axes));
  }
  return squeeze_all(x);
}

Results unsqueeze_node(const Call& in) {
  const Value x = in.input(0);
  const std::optional<Value> axes = in.list("axes", 1);
  require(axes.has_value(), "the axes are missing");
  if (const std::optional<Tensor> stated = known(*axes)) return unsqueeze(x, to_ints(*stated));
  const Value is_old = 1 - axis_marks(*axes, x.rank() + static_cast<int>(std::min<std::int64_t>(axes->dim(0), 64)));
  return reshape(x, gather(int_list(in.graph(), {1, shape_of(x)}), apply(op::Cumulate{}, {is_old}) * is_old, 0));
}

Results transpose_node(const Call& in) {
  Ints reversed = axis_range(0, in.input(0).rank());
  std::ranges::reverse(reversed);
  return transpose(in.input(0), in.integers("perm", reversed));
}

Results split(const Call& in) {
  const std::optional<Value> sizes = in.list("split", 1);
  const std::int64_t axis = in.integer("axis", 0);
  if (sizes && sizes->dim(0) > 0) return split_sizes(in.input(0), axis, *sizes);
  return split_evenly(in.input(0), axis, in.integer("num_outputs", in.output_count()));
}

Results pad_node(const Call& in) {
  using Mode = op::Pad::Mode;
  const Value x = in.input(0);
  const auto mode = choose<Mode>(
      "mode", in.text("mode", "constant"),
      {{"constant", Mode::kConstant}, {"reflect", Mode::kReflect}, {"edge", Mode::kEdge}, {"wrap", Mode::kWrap}});
  const std::optional<Value> pads = in.list("pads", 1);
  require(pads.has_value(), "the pads are missing");
  std::vector<Value> amounts = split_evenly(*pads, 0, 2);
  for (Value& side : amounts) {
    side = in.has_input(3) ? set_at_axes(ints(in.graph(), Ints(x.rank(), 0)), *in.list("axes", 3), side) : folded(side);
  }
  const bool has_fill = in.has_input(2) && element_count(in.input(2).shape()) != 0;
  const Value filler = has_fill ? as_scalar(in.input(2)) : scalar_like(x, in.real("value", 0));
  return apply(op::Pad{mode}, {x, amounts[0], amounts[1], folded(filler)});
}

Results center_crop_pad(const Call& in) {
  const Value x = in.input(0);
  const Value axes = ints(in.graph(), in.integers("axes", axis_range(0, x.rank())));
  const Value growth = set_at_axes(shape_of(x), axes, cast(in.input(1), DType::kInt64)) - shape_of(x);
  return apply(op::Pad{}, {x, growth / 2, growth - growth / 2, scalar_like(x, 0)});
}

Results depth_to_space_node(const Call& in) {
  const bool channel_major = choose<bool>("mode", in.text("mode", "DCR"), {{"DCR", false}, {"CRD", true}});
  return channels_first(depth_to_space(channels_last(in.input(0)), in.integer("blocksize"), channel_major));
}

Results range_node(const Call& in) {
  const auto bound = [&](int index) { return widened(as_scalar(in.input(index))); };
  return cast(range(bound(0), bound(1), bound(2)), in.input(0).dtype());
}

}  // namespace

Operators shape_operators() {
  return {
      {"CenterCropPad", center_crop_pad},
      {"Concat", [](const Call& in) { return concat(in.inputs(), in.integer("axis", 1)); }},
      {"Constant", constant_node},
      {"ConstantOfShape", constant_of_shape},
      {"DepthToSpace", depth_to_space_node},
      {"Expand", [](const Call& in) { return broadcast(in.input(0), in.input(1)); }},
      {"EyeLike", eye_like},
      {"Flatten", flatten},
      {"Pad", pad_node},
      {"Range", range_node},
      {"Reshape", reshape_node},
      {"Shape", shape_node},
      {"Size", [](const Call& in) { return product_of_sizes(in.input(0), 0, in.input(0).rank()); }},
      {"SpaceToDepth",
       [](const Call& in) {
         return channels_first(space_to_depth(channels_last(in.input(0)), in.integer("blocksize")));
       }},
      {"Split", split},
      {"Squeeze", squeeze_node, "Needs axes if the input has a free dimension."},
      {"Tile", [](const Call& in) { return tile(in.input(0), in.input(1)); }},
      {"Transpose", transpose_node},
      {"Unsqueeze", unsqueeze_node},
  };
}

}  // namespace kiln::onnx
