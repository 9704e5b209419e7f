// The light nodes that change the position at which their operands are read.
#include <algorithm>
#include <numeric>

#include "cuda/generate/emitter.h"
#include "graph/geometry.h"

namespace kiln::cuda {
namespace {

Position part_of(const Position& at, std::size_t begin, std::size_t end) {
  return {at.begin() + begin, at.begin() + end};
}

}  // namespace

// Whether adjacent cells of the result's last axis come from adjacent, aligned cells of an operand's.
bool Emitter::moves_packs(const Node& node, int width) const {
  const int last = graph_.type(node.output()).rank() - 1;
  const auto ends_in_packs = [&](ValueId id) {
    return !graph_.shape(id).empty() && graph_.shape(id).back() % width == 0;
  };
  const ValueId x = node.inputs[0];
  if (node.is<op::Reshape>()) return ends_in_packs(x);
  if (const auto* transpose = node.as<op::Transpose>()) return transpose->permutation.back() == last;
  if (node.is<op::Slice>()) {
    const SliceRange range = slice_ranges(graph_, node).back();
    return range.step == 1 && range.start % width == 0 && ends_in_packs(x);
  }
  if (node.is<op::Concat>()) return std::ranges::all_of(node.inputs, ends_in_packs);
  if (node.is<op::Pad>()) {
    return to_ints(*graph_.constant(node.inputs[1])).back() == 0 &&
           to_ints(*graph_.constant(node.inputs[2])).back() == 0;
  }
  if (const auto* iota = node.as<op::Iota>()) return iota->axis != last;
  if (const auto* gather = node.as<op::Gather>()) return gather->axis != graph_.type(x).rank() - 1;
  if (node.is<op::GatherNd>()) return graph_.shape(node.inputs[1]).back() < graph_.type(x).rank();
  if (const auto* resize = node.as<op::Resize>()) return std::ranges::count(resize->axes, last) == 0;
  return node.is<op::Broadcast>();
}

Lanes Emitter::one_lane_at_a_time(const Node& node, const Position& at, int width) {
  const std::string result = declare(computed_name(graph_.type(node.output()).dtype), width);
  const std::string lane = out_.fresh();
  out_.open(R"(_Pragma("unroll") for (int {0} = 0; {0} < {1}; ++{0}))", lane, width);
  Position cell = at;
  cell.back() = out_.let("Index", "{} + {}", at.back(), lane);
  out_.line("{}[{}] = {}[0];", result, lane, movement(node, cell, 1).name);
  out_.close();
  return {result, width};
}

Lanes Emitter::movement(const Node& node, const Position& at, int width) {
  if (node.is<op::Reshape>()) return reshape(node, at, width);
  if (node.is<op::Concat>()) return concat(node, at, width);
  if (node.is<op::Pad>()) return pad(node, at, width);
  if (node.is<op::Gather, op::GatherNd>()) return gather(node, at, width);
  if (node.is<op::Resize>()) return resize(node, at, width);
  if (node.is<op::Broadcast>()) return broadcast_value(node.inputs[0], graph_.shape(node.output()), at, width);
  if (const auto* iota = node.as<op::Iota>()) return lane_wise("i64", 1, at[iota->axis]);

  Position from = at;
  if (const auto* transpose = node.as<op::Transpose>()) {
    for (std::size_t axis = 0; axis < at.size(); ++axis) from[transpose->permutation[axis]] = at[axis];
  } else {
    ensure(node.is<op::Slice>(), "a node that is not light was inlined");
    const std::vector<SliceRange> ranges = slice_ranges(graph_, node);
    for (const std::int64_t axis : node.as<op::Slice>()->axes) {
      const std::string start = out_.size(ranges[axis].start);
      const std::string step = out_.size(ranges[axis].count > 1 ? ranges[axis].step : 1);
      from[axis] = out_.let("Index", "{} + {} * {}", start, at[axis], step);
    }
  }
  return value(node.inputs[0], from, width);
}

Lanes Emitter::reshape(const Node& node, const Position& at, int width) {
  Shape from = graph_.shape(node.inputs[0]);
  Shape to = graph_.shape(node.output());
  // Trailing axes that stay as they are need no division. In a general kernel they may agree only by chance.
  std::size_t kept = 0;
  for (; !out_.context().general && !from.empty() && !to.empty() && from.back() == to.back(); ++kept) {
    from.pop_back();
    to.pop_back();
  }
  Position position = unravel(offset(dense_strides(to), to, at, 1), from);
  position.insert(position.end(), at.end() - static_cast<std::ptrdiff_t>(kept), at.end());
  return value(node.inputs[0], position, width);
}

Lanes Emitter::concat(const Node& node, const Position& at, int width) {
  const int axis = node.as<op::Concat>()->axis;
  const std::string result = declare(computed_name(graph_.type(node.output()).dtype), width);
  std::int64_t start = 0;
  for (std::size_t part = 0; part < node.inputs.size(); ++part) {
    const std::int64_t end = start + graph_.shape(node.inputs[part])[axis];
    const char* const otherwise = part == 0 ? "" : "else ";
    if (part + 1 < node.inputs.size()) {
      out_.open("{}if ({} < {})", otherwise, at[axis], out_.size(end));
    } else {
      out_.open("{}", otherwise);
    }
    Position from = at;
    from[axis] = out_.let("Index", "{} - {}", at[axis], out_.size(start));
    out_.line("{} = spread<{}>({});", result, width, value(node.inputs[part], from, width).name);
    out_.close();
    start = end;
  }
  return {result, width};
}

Lanes Emitter::pad(const Node& node, const Position& at, int width) {
  const Shape& shape = graph_.shape(node.inputs[0]);
  const Ints before = to_ints(*graph_.constant(node.inputs[1]));
  Position from = at;
  std::string is_inside = "true";
  for (std::size_t axis = 0; axis < at.size() - (width > 1 ? 1 : 0); ++axis) {
    const std::string amount = out_.size(before[axis]);
    from[axis] = out_.let("Index", "scalar::pad_source<Index>({}, {} - {}, {})",
                          static_cast<int>(node.as<op::Pad>()->mode), at[axis], amount, out_.size(shape[axis]));
    is_inside += fmt::format(" && {} >= 0", from[axis]);
  }
  const std::string result = out_.fresh();
  out_.line("auto {} = spread<{}>({});", result, width, value(node.inputs[3], {}, 1).name);
  out_.open("if ({})", is_inside);
  out_.line("{} = spread<{}>({});", result, width, value(node.inputs[0], from, width).name);
  out_.close();
  return {result, width};
}

Position Emitter::indexed_position(const Node& node, const Position& row) {
  Position position;
  for (std::int64_t axis = 0; axis < graph_.shape(node.inputs[1]).back(); ++axis) {
    Position cell = row;
    cell.push_back(std::to_string(axis));
    const Lanes index = value(node.inputs[1], cell, 1);
    position.push_back(
        out_.let("Index", "watch.checked({}[0], {})", index.name, out_.size(graph_.shape(node.inputs[0])[axis])));
  }
  return position;
}

Lanes Emitter::gather(const Node& node, const Position& at, int width) {
  const std::size_t index_rank = graph_.shape(node.inputs[1]).size();
  Position from;
  std::size_t rest = index_rank - 1;
  if (const auto* gather = node.as<op::Gather>()) {
    rest = gather->axis + index_rank;
    const Lanes index = value(node.inputs[1], part_of(at, gather->axis, rest), 1);
    from = part_of(at, 0, gather->axis);
    from.push_back(out_.let("Index", "watch.checked({}[0], {})", index.name,
                            out_.size(graph_.shape(node.inputs[0])[gather->axis])));
  } else {
    from = indexed_position(node, part_of(at, 0, rest));
  }
  from.insert(from.end(), at.begin() + static_cast<std::ptrdiff_t>(rest), at.end());
  return value(node.inputs[0], from, width);
}

Lanes Emitter::resize(const Node& node, const Position& at, int width) {
  using Filter = op::Resize::Filter;
  const op::Resize& resize = *node.as<op::Resize>();
  const TensorType& type = graph_.type(node.inputs[0]);
  const std::vector<double> scales = to_doubles(*graph_.constant(node.inputs[2]));
  const bool is_single = type.dtype == DType::kFloat32 || type.dtype == DType::kFloat16;
  const std::string_view wide = is_single ? "float" : "double";
  const int taps = resize.filter == Filter::kCubic ? 4 : 2;

  const bool blends = resize.filter != Filter::kNearest;
  const std::string sum = blends ? lane_wise(wide, width, "0").name : "";
  Position from = at;
  std::string weight = "1";
  for (std::size_t i = 0; i < resize.axes.size(); ++i) {
    const std::int64_t axis = resize.axes[i];
    const ResizeAxis map =
        resize_axis(resize.grid, type.shape[axis], graph_.shape(node.output())[axis], static_cast<float>(scales[i]));
    const std::array numbers{out_.number(map.scale), out_.number(map.offset), out_.number(map.divisor)};
    // Not fused into one rounding, so that it lands where the host's arithmetic does.
    const std::string place =
        out_.let("double", "(__dmul_rn({}, {}) + {}) / {}", at[axis], numbers[0], numbers[1], numbers[2]);
    const std::string extent = out_.size(type.shape[axis]);
    if (!blends) {
      from[axis] = out_.let("Index", "clamp_index(scalar::nearest_index<Index>({}, {}), {})",
                            static_cast<int>(resize.rounding), place, extent);
      continue;
    }
    const std::string table = out_.let("auto", "ResizeTaps<{}, {}>({}, {}, {:#}, {})", wide, taps, place, extent,
                                       resize.cubic_coefficient, resize.exclude_outside);
    const std::string tap = out_.fresh();
    out_.open(R"(_Pragma("unroll") for (int {0} = 0; {0} < {1}; ++{0}))", tap, taps);
    from[axis] = fmt::format("{}.index[{}]", table, tap);
    weight += fmt::format(" * {}.weight[{}]", table, tap);
  }
  Lanes x = value(node.inputs[0], from, width);
  if (!blends) return x;

  out_.line(R"(_Pragma("unroll") for (int e = 0; e < {}; ++e) {}[e] += {} * {}[e];)", width, sum, weight, x.name);
  for (std::size_t i = 0; i < resize.axes.size(); ++i) out_.close();
  if (is_float(type.dtype)) return rounded(type.dtype, {sum, width});
  const std::string_view computed = computed_name(type.dtype);
  return lane_wise(computed, width, fmt::format("scalar::cast<{}>(scalar::round_even({}[e]))", computed, sum));
}

}  // namespace kiln::cuda
