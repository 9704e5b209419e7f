#include "cuda/generate/emitter.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "plan/fusion.h"

namespace kiln::cuda {
namespace {

// The float16 bits of c in min(x, c) or max(x, c), if they hold it exactly.
std::optional<std::uint16_t> half_bound(const Graph& graph, const Node& node) {
  if (!node.is(Fn::kMin) && !node.is(Fn::kMax)) return {};
  const Tensor* bound = graph.constant(node.inputs[1]);
  if (bound == nullptr || bound->size() != 1 || graph.shape(node.inputs[0]) != graph.shape(node.output())) return {};
  const float number = bound->elements<float>()[0];
  const auto half = static_cast<Half>(number);
  if (!std::isfinite(number) || static_cast<float>(half) != number) return {};
  return std::bit_cast<std::uint16_t>(half);
}

}  // namespace

bool is_vectorisable(const View& view, DType stored, int width) {
  if (width == 1) return true;
  const int alignment = std::min(width, 16 / static_cast<int>(size_of(stored)));
  const auto is_aligned = [&](std::int64_t elements) { return elements % alignment == 0; };
  return view.strides.back() == 1 && is_aligned(view.offset) &&
         std::all_of(view.strides.begin(), view.strides.end() - 1, is_aligned);
}

bool Emitter::is_inside(ValueId id) const { return std::ranges::binary_search(stage_.nodes, graph_.producer_id(id)); }

Lanes Emitter::value(ValueId id, const Position& at, int width) {
  const auto known = known_.find({id, at, width});
  if (known != known_.end() && out_.is_open(known->second.block)) return known->second.lanes;
  Lanes lanes = is_inside(id) ? compute(graph_.producer(id), at, width) : read(id, at, width);
  known_[{id, at, width}] = {lanes, out_.block()};
  return lanes;
}

Lanes Emitter::broadcast_value(ValueId id, const Shape& shape, const Position& at, int width) {
  const Shape& own = graph_.shape(id);
  const std::size_t skipped = shape.size() - own.size();
  Position position(at.begin() + skipped, at.end());
  // A load needs no help: its stride is 0 along an axis of one cell, so its code does not depend on which those are.
  for (std::size_t axis = 0; axis < own.size() && is_inside(id); ++axis) {
    if (own[axis] != shape[skipped + axis]) position[axis] = "0";
  }
  return value(id, position, own.empty() || own.back() == 1 ? 1 : width);
}

Lanes Emitter::bind(ValueId id, const Position& at, const Lanes& lanes) {
  Lanes result = is_inside(id) ? rounded(graph_.type(id).dtype, lanes) : lanes;
  known_[{id, at, lanes.width}] = {result, out_.block()};
  return result;
}

Lanes Emitter::compute(const Node& node, const Position& at, int width) {
  if (is_pointwise(node)) return pointwise(node, at, width);
  return width == 1 || moves_packs(node, width) ? movement(node, at, width) : one_lane_at_a_time(node, at, width);
}

std::string Emitter::declare(std::string_view type, int width) {
  std::string name = out_.fresh();
  out_.line("Pack<{}, {}> {};", type, width, name);
  return name;
}

Lanes Emitter::lane_wise(std::string_view type, int width, const std::string& formula) {
  const std::string name = declare(type, width);
  out_.line(R"(_Pragma("unroll") for (int e = 0; e < {}; ++e) {}[e] = {};)", width, name, formula);
  return {name, width};
}

// A model's own float16 values are rounded after each operation, as its framework would.
Lanes Emitter::rounded(DType dtype, const Lanes& lanes) {
  if (dtype != DType::kFloat16) return lanes;
  return {out_.let("auto", "widen(to_half({}))", lanes.name), lanes.width};
}

Lanes Emitter::pointwise(const Node& node, const Position& at, int width) {
  const TensorType& type = graph_.type(node.output());
  const std::string_view computed = computed_name(type.dtype);
  std::string operands;
  int widest = 1;
  for (const ValueId operand : node.inputs) {
    const Lanes lanes = broadcast_value(operand, type.shape, at, width);
    operands += fmt::format("{}{}[e]", operands.empty() ? "" : ", ", lanes.name);
    widest = std::max(widest, lanes.width);
  }
  std::string function(name_of(node.op));
  if (node.is<op::Cast>()) function += fmt::format("<{}>", computed);
  return rounded(type.dtype, lane_wise(computed, widest, fmt::format("scalar::{}({})", function, operands)));
}

std::string Emitter::offset(const Ints& strides, const Shape& shape, const Position& at, int width) {
  std::string sum = "0";
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const bool is_unit = axis + 1 == shape.size() && width > 1 && strides[axis] == 1;
    sum += is_unit ? fmt::format(" + {}", at[axis])
                   : fmt::format(" + {} * {}", at[axis], out_.size(shape[axis] == 1 ? 0 : strides[axis]));
  }
  return sum;
}

std::string Emitter::load_from(const std::string& pointer, const View& view, DType stored, const Shape& shape,
                               const Position& at, int width) {
  const std::string from = fmt::format("{} + ({})", pointer, offset(view.strides, shape, at, width));
  if (is_vectorisable(view, stored, width)) return fmt::format("load<{}>({})", width, from);
  return fmt::format("load_strided<{}>({}, {})", width, from, out_.size(view.strides.back()));
}

std::string Emitter::address(const View& view, const Shape& shape, const Position& at, int width) {
  const std::string pointer = out_.pointer(view);
  return fmt::format("{} + ({})", pointer, offset(view.strides, shape, at, width));
}

std::string Emitter::load(const View& view, const Shape& shape, const Position& at, int width) {
  return load_from(out_.pointer(view), view, out_.plan().stored_type(view), shape, at, width);
}

Lanes Emitter::read(ValueId id, const Position& at, int width) {
  const TensorType& type = graph_.type(id);
  const std::int64_t count = element_count(type.shape);
  const Tensor* constant = graph_.constant(id);
  if (count == 0 || (count == 1 && constant != nullptr)) {
    const std::string number = count == 0 ? "" : out_.number(*constant);
    return {out_.let("auto", "Pack<{}, 1>{{{}}}", computed_name(type.dtype), number), 1};
  }
  if (constant == nullptr)
    return {out_.let("auto", "widen({})", load(out_.plan().view(id), type.shape, at, width)), width};
  const std::string pointer = out_.pointer(plain_weights(out_.context(), *constant), stored_name(type.dtype));
  const View dense{.strides = dense_strides(type.shape)};
  return {out_.let("auto", "widen({})", load_from(pointer, dense, type.dtype, type.shape, at, width)), width};
}

// Clamps that end a stage commute with rounding, and cost half as much after it. Their result may also need no watch.
std::string Emitter::narrowed(ValueId id, const Position& at, int width) {
  std::string opening;
  std::string closing;
  std::string_view convert = "to_half";
  bool has_floor = false;
  bool has_ceiling = false;
  for (; width > 1 && is_inside(id) && convert == "to_half"; id = graph_.producer(id).inputs[0]) {
    const Node& node = graph_.producer(id);
    if (node.is(Fn::kRelu)) {
      convert = "relu_to_half";
    } else {
      const std::optional<std::uint16_t> bound = out_.context().general ? std::nullopt : half_bound(graph_, node);
      if (!bound) break;
      opening += fmt::format("extreme<{}>(", node.is(Fn::kMax));
      closing.insert(0, fmt::format(", filled_with<{}>({:#x}))", width, *bound));
    }
    (node.is(Fn::kMin) ? has_ceiling : has_floor) = true;
  }
  const std::string pack =
      fmt::format("{}{}(spread<{}>({})){}", opening, convert, width, value(id, at, width).name, closing);
  return has_floor && has_ceiling ? pack : fmt::format("watch.rounded({})", pack);
}

std::string Emitter::encode(ValueId id, const View& view, const Position& at, int width) {
  const bool is_half = out_.plan().stored_type(view) == DType::kFloat16;
  if (is_half && graph_.type(id).dtype == DType::kFloat32) return out_.let("auto", "{}", narrowed(id, at, width));
  return out_.let("auto", "{}(spread<{}>({}))", is_half ? "to_half" : "", width, value(id, at, width).name);
}

void Emitter::store(const Write& write, const Position& at, const std::string& pack, int width) {
  const TensorType& type = graph_.type(write.value);
  const DType stored = out_.plan().stored_type(write.view);
  const std::string to = address(write.view, type.shape, at, width);
  if (is_vectorisable(write.view, stored, width)) {
    out_.line("store({}, {});", to, pack);
  } else {
    out_.line("store_strided({}, {}, {});", to, out_.size(write.view.strides.back()), pack);
  }
}

Position Emitter::unravel(const std::string& index, const Shape& shape) {
  Position at(shape.size());
  std::string rest = out_.let("Unsigned", "{}", index);
  for (std::size_t axis = shape.size(); axis-- > 1;) {
    const std::string extent = out_.size(std::max<std::int64_t>(shape[axis], 1));
    at[axis] = out_.let("Index", "{} % {}", rest, extent);
    rest = out_.let("Unsigned", "{} / {}", rest, extent);
  }
  if (!at.empty()) at[0] = out_.let("Index", "{}", rest);
  return at;
}

}  // namespace kiln::cuda
