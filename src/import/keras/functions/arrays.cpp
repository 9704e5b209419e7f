// Functions of TensorFlow (TFOpLambda) and of keras.ops that make, move and pick elements.
#include <algorithm>
#include <array>
#include <cctype>

#include "import/common/tf_indexing.h"
#include "import/keras/call.h"

namespace kiln::keras {
namespace {

Value integers(const Call& in, std::size_t position, std::string_view names) {
  return int_list(in.graph(), {in.tensor(in.argument(position, names), DType::kInt64)});
}

Ints fixed_integers(const Call& in, std::size_t position, std::string_view names) {
  return fixed_ints(integers(in, position, names), "an axis or a count");
}

Value first(const Call& in, std::string_view names) { return in.tensor(in.argument(0, names)); }

// The list in the first argument. Numbers in it take the type of its tensors.
std::vector<Value> parts_of(const Call& in) {
  const Object& list = in.argument(0, "values xs x");
  const std::vector<Signal> signals = list.flatten<Signal>();
  DType dtype = DType::kBool;
  for (const Signal& signal : signals) dtype = std::max(dtype, signal.value.dtype());
  std::vector<Value> parts;
  for (const Object& part : list.as<Object::List>() != nullptr ? list.list() : Object::List{list}) {
    parts.push_back(signals.empty() ? in.tensor(part) : cast(in.tensor(part, dtype), dtype));
  }
  return parts;
}

Object transpose_function(Call& in) {
  const Value x = first(in, "a x");
  if (!in.argument(1, "perm axes").is_none()) return transpose(x, fixed_integers(in, 1, "perm axes"));
  Ints reversed = axis_range(0, x.rank());
  std::ranges::reverse(reversed);
  return transpose(x, reversed);
}

// Keras 3 records a free size as None.
Object broadcast_to(Call& in) {
  const Object shape =
      in.argument(1, "shape").map([](const Object& size) { return size.is_none() ? Object(std::int64_t{1}) : size; });
  return broadcast(in.input(), int_list(in.graph(), {in.tensor(shape, DType::kInt64)}));
}

Object squeeze_function(Call& in) {
  const Value x = in.input();
  constexpr std::string_view kNames = "axis squeeze_dims";
  if (!in.argument(1, kNames).is_none() && !fixed_integers(in, 1, kNames).empty())
    return squeeze(x, fixed_integers(in, 1, kNames));
  return squeeze_all(x);
}

Object tensorflow_split(Call& in) {
  const Value x = first(in, "value");
  const Object& how = in.argument(1, "num_or_size_splits");
  const std::int64_t axis = in.argument(2, "axis").integer(0);
  return how.as<std::int64_t>() != nullptr ? split_evenly(x, axis, how.integer())
                                           : split_sizes(x, axis, integers(in, 1, "num_or_size_splits"));
}

Object numpy_split(Call& in) {
  const Object& how = in["indices_or_sections"];
  const std::int64_t axis = in["axis"].integer(0);
  if (how.as<Object::List>() == nullptr) return split_evenly(in.input(), axis, how.integer());
  Ints ends = how.integers();
  ends.push_back(kToEnd);
  std::vector<Value> parts;
  parts.reserve(ends.size());
  for (std::size_t i = 0; i < ends.size(); ++i)
    parts.push_back(slice(in.input(), axis, i == 0 ? 0 : ends[i - 1], ends[i]));
  return parts;
}

Object tile_function(Call& in) {
  const Value repeats = integers(in, 1, "multiples repeats");
  const Value x = with_rank(in.input(), static_cast<int>(std::min<std::int64_t>(repeats.dim(0), 64)));
  require(repeats.dim(0) != kUnknown && repeats.dim(0) <= x.rank(), "the number of repeats must be known");
  return tile(x, int_list(in.graph(), {ints(in.graph(), Ints(x.rank() - repeats.dim(0), 1)), repeats}));
}

Object repeat_function(Call& in) {
  const Object& axis = in.argument(2, "axis");
  return repeat_elements(axis.is_none() ? reshape(in.input(), Shape{-1}) : in.input(), axis.integer(0),
                         in.argument(1, "repeats").integer());
}

Object pad_function(Call& in) {
  using Mode = op::Pad::Mode;
  const Value x = in.input();
  const Value amounts =
      broadcast(in.tensor(in.argument(1, "paddings pad_width"), DType::kInt64), ints(in.graph(), {x.rank(), 2}));
  std::string name = in.argument(kByName, "mode").text("constant");
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  const auto mode = choose<Mode>(
      "mode", name, {{"constant", Mode::kConstant}, {"reflect", Mode::kReflect}, {"symmetric", Mode::kSymmetric}});
  const Object& filler = in.argument(2, "constant_values");
  return apply(op::Pad{mode}, {x, folded(pick(amounts, 1, 0)), folded(pick(amounts, 1, 1)),
                               filler.is_none() ? scalar_like(x, 0) : cast(in.tensor(filler, x.dtype()), x.dtype())});
}

// x[key]. Keras 2 writes a slice as a dict of its bounds, and Keras 3 wraps that as a __slice__.
Object get_item(Call& in) {
  const Object& key = in.argument(1, "slice_spec key");
  const Value x = first(in, "tensor x");
  if (const auto* mask = key.as<Signal>(); mask != nullptr && mask->value.dtype() == DType::kBool) {
    return apply(op::GatherNd{}, {x, apply(op::NonZero{}, {mask->value})});
  }
  const Object::List items = key.as<Object::List>() != nullptr ? key.list() : Object::List{key};
  require(items.size() < 63, "there are too many indices");
  std::array<std::vector<Operand>, 3> bounds;
  tf::SliceMasks masks;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const Object& item = items[i]["class_name"].is("__slice__") ? items[i]["config"] : items[i];
    const auto number = [&](const Object& bound, int otherwise) {
      return bound.is_none() ? Operand(otherwise) : Operand(as_scalar(in.tensor(bound, DType::kInt64)));
    };
    const bool is_ellipsis = item["class_name"].is("__ellipsis__");
    const bool is_index = !is_ellipsis && !item.is_none() && !item.has("start");
    bounds[0].push_back(number(is_index ? item : item["start"], 0));
    bounds[1].push_back(is_index ? Operand(*bounds[0].back().value + 1) : number(item["stop"], 0));
    bounds[2].push_back(number(item["step"], 1));
    const std::int64_t bit = std::int64_t{1} << i;
    if (is_ellipsis) masks.ellipsis |= bit;
    if (is_index) masks.shrink_axis |= bit;
    if (item.is_none()) masks.new_axis |= bit;
    if (item.has("start") && item["start"].is_none()) masks.begin |= bit;
    if (item.has("start") && item["stop"].is_none()) masks.end |= bit;
  }
  Graph& graph = in.graph();
  return tf::strided_slice(x, int_list(graph, bounds[0]), int_list(graph, bounds[1]), int_list(graph, bounds[2]),
                           masks);
}

Object strided_slice(Call& in) {
  const Value begin = integers(in, 1, "begin");
  const Value strides =
      in.argument(3, "strides").is_none() ? fill(shape_of(begin), DType::kInt64, 1) : integers(in, 3, "strides");
  const auto mask = [&](std::string_view name) { return in.keyword(name).integer(0); };
  return tf::strided_slice(
      first(in, "input_"), begin, integers(in, 2, "end"), strides,
      {mask("begin_mask"), mask("end_mask"), mask("ellipsis_mask"), mask("new_axis_mask"), mask("shrink_axis_mask")});
}

Object gather_function(Call& in) {
  const std::int64_t batch_axes = in.keyword("batch_dims").integer(0);
  return tf::batched_gather(first(in, "params"), in.tensor(in.argument(1, "indices")),
                            in.argument(2, "axis").integer(batch_axes), batch_axes);
}

Value flat_unless_axis(const Call& in) { return in["axis"].is_none() ? reshape(in.input(), Shape{-1}) : in.input(); }

Object take_along_axis(Call& in) {
  const Value x = flat_unless_axis(in);
  const int axis = normalise_axis(in["axis"].integer(0), x.rank());
  const Value others = int_list(in.graph(), {sizes_of(x, 0, axis), 1, sizes_of(x, axis + 1, x.rank())});
  return gather_elements(x, broadcast(in.tensor(in.argument(1, "indices")), others), axis);
}

Object reverse_function(Call& in) {
  Value x = in.input();
  for (const std::int64_t axis :
       in.argument(1, "axis").is_none() ? axis_range(0, x.rank()) : fixed_integers(in, 1, "axis"))
    x = reverse(x, axis);
  return x;
}

Object roll(Call& in) {
  Value x = in.input();
  const Ints axes = fixed_integers(in, 2, "axis");
  const Ints shifts = in.argument(1, "shift").integers(static_cast<int>(axes.size()));
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Value cut = apply(Fn::kMod, {-shifts[i], size_of(x, axes[i])});
    x = concat({slice_between(x, axes[i], cut, size_of(x, axes[i])), slice_between(x, axes[i], 0, cut)}, axes[i]);
  }
  return x;
}

Object swap_axes(Call& in) {
  Ints order = axis_range(0, in.input().rank());
  const Ints axes = normalise_axes({in["axis1"].integer(), in["axis2"].integer()}, in.input().rank());
  std::swap(order[axes[0]], order[axes[1]]);
  return transpose(in.input(), order);
}

Object filled_with(const Call& in, Value shape, double number, DType otherwise) {
  const Object& type = in.argument(1, "dtype");
  return fill(shape, type.is_none() ? otherwise : dtype_from(type), number);
}

Object range_function(Call& in) {
  const bool from_zero = in.argument(1, "limit").is_none();
  const Object zero(std::int64_t{0});
  const Object one(std::int64_t{1});
  std::vector<Value> bounds{in.tensor(from_zero ? zero : in.argument(0, "start")),
                            in.tensor(in.argument(from_zero ? 0 : 1, "limit")),
                            in.tensor(in.argument(2, "delta").is_none() ? one : in.argument(2, "delta"))};
  const DType dtype = in.keyword("dtype").is_none() ? std::ranges::max(bounds, {}, &Value::dtype).dtype()
                                                    : dtype_from(in.keyword("dtype"));
  return range(cast(bounds[0], dtype), cast(bounds[1], dtype), cast(bounds[2], dtype));
}

Object one_hot_function(Call& in) {
  const Value hot =
      one_hot(first(in, "indices x"), integers(in, 1, "depth num_classes"), in.argument(kByName, "axis").integer(-1));
  const Object& on = in.keyword("on_value");
  const Object& type = in.argument(kByName, "dtype");
  const DType dtype = type.is_none() && !on.is_none() ? in.tensor(on).dtype() : dtype_from(type);
  return select(hot, scalar_constant(in.graph(), dtype, on.real(1)), in.keyword("off_value").real(0));
}

Object top_k_function(Call& in) {
  const Value k = in.argument(1, "k").is_none() ? ints(in.graph(), {1}) : integers(in, 1, "k");
  const std::vector<Value> best = top_k(in.input(), k, -1);
  return std::vector{best[0], cast(best[1], DType::kInt32)};
}

Object shape_function(Call& in) {
  const Object& type = in.keyword("out_type");
  return cast(shape_of(in.input()), type.is_none() ? DType::kInt32 : dtype_from(type));
}

}  // namespace

Rules array_functions() {
  return {
      {"tf.shape tf.compat.v1.shape", shape_function},
      {"tf.reshape ops.Reshape", [](Call& in) { return reshape(in.input(), integers(in, 1, "shape newshape")); }},
      {"tf.transpose tf.compat.v1.transpose ops.Transpose", transpose_function},
      {"ops.Swapaxes", swap_axes},
      {"ops.Moveaxis",
       [](Call& in) { return move_axis(in.input(), in["source"].integers(1)[0], in["destination"].integers(1)[0]); },
       Mask::kOwn, nullptr, "One axis at a time."},
      {"tf.expand_dims ops.ExpandDims",
       [](Call& in) { return unsqueeze(in.input(), fixed_integers(in, 1, "axis dim")); }},
      {"tf.squeeze tf.compat.v1.squeeze ops.Squeeze", squeeze_function},
      {"tf.broadcast_to ops.BroadcastTo", broadcast_to},
      {"tf.concat ops.Concatenate", [](Call& in) { return concat(parts_of(in), in.argument(1, "axis").integer()); }},
      {"tf.stack ops.Stack", [](Call& in) { return stack(parts_of(in), in.argument(1, "axis").integer(0)); }},
      {"tf.unstack ops.Unstack",
       [](Call& in) { return unstack(first(in, "value x"), in.argument(kByName, "axis").integer(0)); }},
      {"tf.split", tensorflow_split},
      {"ops.Split", numpy_split},
      {"tf.tile ops.Tile", tile_function},
      {"tf.repeat ops.Repeat", repeat_function, Mask::kOwn, nullptr, "With one fixed number of repeats."},
      {"tf.pad tf.compat.v1.pad ops.Pad", pad_function},
      {"tf.reverse ops.Flip", reverse_function},
      {"tf.roll ops.Roll", roll, Mask::kOwn, nullptr, "With an axis."},
      {"tf.__operators__.getitem ops.GetItem", get_item},
      {"tf.strided_slice", strided_slice},
      {"tf.slice ops.Slice",
       [](Call& in) {
         return tf::sized_slice(first(in, "input_ inputs"), integers(in, 1, "begin start_indices"),
                                integers(in, 2, "size shape"));
       }},
      {"tf.gather tf.compat.v1.gather", gather_function},
      {"tf.gather_nd tf.compat.v1.gather_nd",
       [](Call& in) {
         return gather_nd(first(in, "params"), in.tensor(in.argument(1, "indices")),
                          static_cast<int>(in.keyword("batch_dims").integer(0)));
       }},
      {"ops.Take",
       [](Call& in) {
         return gather(flat_unless_axis(in), in.tensor(in.argument(1, "indices")), in["axis"].integer(0));
       }},
      {"ops.TakeAlongAxis", take_along_axis},
      {"tf.one_hot ops.OneHot", one_hot_function},
      {"tf.math.top_k ops.TopK", top_k_function},
      {"tf.range", range_function},
      {"tf.fill", [](Call& in) { return broadcast(in.tensor(in.argument(1, "value")), integers(in, 0, "dims")); }},
      {"tf.zeros", [](Call& in) { return filled_with(in, integers(in, 0, "shape"), 0, DType::kFloat32); }},
      {"tf.ones", [](Call& in) { return filled_with(in, integers(in, 0, "shape"), 1, DType::kFloat32); }},
      {"tf.zeros_like ops.ZerosLike",
       [](Call& in) { return filled_with(in, shape_of(in.input()), 0, in.input().dtype()); }},
      {"tf.ones_like ops.OnesLike",
       [](Call& in) { return filled_with(in, shape_of(in.input()), 1, in.input().dtype()); }},
  };
}

}  // namespace kiln::keras
