// The IR as text: `%3 = conv(%0, %1, %2) size=[3,3] ... : float32[1,?,?,8]`.
#include <fmt/format.h>

#include <array>

#include "graph/graph.h"

namespace kiln {
namespace {

constexpr std::int64_t kElementsShown = 8;

template <class Enum, class... Names>
std::string pick(Enum value, Names... names) {
  return std::array{names...}[static_cast<std::size_t>(value)];
}

std::string list(const auto& items, std::string_view separator, const auto& spell) {
  std::string text;
  for (const auto& item : items) text += fmt::format("{}{}", text.empty() ? "" : separator, spell(item));
  return text;
}

std::string spell(bool flag) { return flag ? "true" : "false"; }
std::string spell(int number) { return std::to_string(number); }
std::string spell(std::int64_t number) { return std::to_string(number); }
std::string spell(float number) { return fmt::format("{}", number); }
std::string spell(const Ints& numbers) { return "[" + list(numbers, ",", std::identity{}) + "]"; }
std::string spell(DType dtype) { return std::string(name_of(dtype)); }
std::string spell(Fn /*fn*/) { return ""; }  // It names the node.
std::string spell(Precision p) { return pick(p, "strict_fp32", "fp32", "fp16"); }
std::string spell(Window::Padding p) { return pick(p, "", "same_upper", "same_lower"); }
std::string spell(op::Pad::Mode m) { return pick(m, "constant", "reflect", "symmetric", "edge", "wrap"); }
std::string spell(op::ScatterNd::Combine c) { return pick(c, "replace", "add", "mul", "min", "max"); }
std::string spell(op::Pool::Kind k) { return pick(k, "max", "mean", "mean_counting_padding"); }
std::string spell(op::Reduce::Kind k) { return pick(k, "sum", "mean", "product", "min", "max", "arg_min", "arg_max"); }
std::string spell(op::Resize::Filter f) { return pick(f, "nearest", "linear", "cubic"); }
std::string spell(op::Resize::Rounding r) { return pick(r, "floor", "ceil", "half_down", "half_up"); }

std::string spell(op::Resize::Grid grid) {
  return pick(grid, "asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners", "half_pixel_symmetric",
              "tf_half_pixel_for_nearest");
}

std::string spell(const Tensor& tensor) {
  if (tensor.size() > kElementsShown) return "";
  if (!is_float(tensor.dtype())) return spell(to_ints(tensor));
  return "[" + list(to_doubles(tensor), ",", [](double x) { return fmt::format("{:g}", x); }) + "]";
}

std::string spell(const Subgraph& graph) {
  std::string text = "{\n  ";
  for (const char c : to_string(*graph)) text += c == '\n' ? std::string("\n  ") : std::string(1, c);
  return text.replace(text.size() - 2, 2, "}");
}

std::string attributes(Op op) {
  std::string text;
  const auto add = [&](std::string_view name, const auto& value) {
    if (const std::string word = spell(value); !word.empty()) text += fmt::format(" {}={}", name, word);
  };
  std::visit([&](auto& primitive) { primitive.fields(add); }, op);
  return text;
}

std::string values(const std::vector<ValueId>& ids) {
  return list(ids, ", ", [](ValueId id) { return fmt::format("%{}", id); });
}

}  // namespace

std::string to_string(const Graph& graph) {
  std::string text;
  auto input = graph.inputs().begin();
  for (const Node& node : graph.nodes()) {
    text += fmt::format("{} = {}", values(node.outputs), name_of(node.op));
    if (node.is<op::Input>()) text += fmt::format(" {:?}", (input++)->name);
    if (!node.inputs.empty()) text += fmt::format("({})", values(node.inputs));
    text += attributes(node.op);
    if (node.precision) text += " precision=" + spell(*node.precision);
    text += " : " + list(node.outputs, ", ", [&](ValueId value) { return to_string(graph.type(value)); });
    if (!node.origin.name.empty() && !node.inputs.empty()) text += fmt::format("  # {:?}", node.origin.name);
    text += '\n';
  }
  for (const Port& output : graph.outputs()) text += fmt::format("output {:?} = %{}\n", output.name, output.value);
  return text;
}

}  // namespace kiln
