#include "kiln/inputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>

#include "engine/conversion.h"
#include "engine/shapes.h"
#include "reference/evaluate.h"

namespace kiln {
namespace {

std::string list_ports(const std::vector<PortInfo>& ports, std::string_view role) {
  std::string text = fmt::format("  {}s:", role);
  for (const PortInfo& port : ports) text += fmt::format(" \"{}\" {},", port.name, to_string(port.type));
  return ports.empty() ? text + " none" : text.substr(0, text.size() - 1);
}

// The permutation that brings an array in `layout` to the model's, if it needs one.
const Ints* permutation_for(const Shape& given, InputLayout layout, const Shape& declared) {
  if (layout == InputLayout::kAsModel || given.size() != 4) return nullptr;
  const Ints& permutation = layout == InputLayout::kNchw ? kToChannelsLast : kToChannelsFirst;
  if (!shape_fits(permuted(given, permutation), declared)) return nullptr;
  if (!shape_fits(given, declared)) return &permutation;
  // Both fit. The model's channels are taken to be the smaller of the two axes that they can be on.
  const bool channels_last = declared[1] == kUnknown || (declared[3] != kUnknown && declared[3] <= declared[1]);
  return channels_last == (layout == InputLayout::kNchw) ? &permutation : nullptr;
}

}  // namespace

std::size_t find_port(const std::vector<PortInfo>& ports, const std::string& name, std::string_view role) {
  const auto found = std::ranges::find(ports, name, &PortInfo::name);
  if (found != ports.end()) return found - ports.begin();
  if (name.empty() && ports.size() == 1) return 0;
  const std::string fault = name.empty() ? fmt::format("has {} {}s, so each needs its name", ports.size(), role)
                                         : fmt::format("has no {} named \"{}\"", role, name);
  throw Error(fmt::format("the model {}\n{}", fault, list_ports(ports, role)));
}

Tensor with_input_type(const PortInfo& input, const Tensor& given) {
  const DType wanted = input.type.dtype;
  if (given.dtype() == wanted) return given;
  const auto refusal = [&](std::string_view why) {
    return Error(fmt::format("input \"{}\" has type {}, but the model takes {}{}", input.name, name_of(given.dtype()),
                             name_of(wanted), why));
  };
  // Raw pixels given to a model that wants them scaled would give a quietly wrong answer.
  if (is_float(wanted) && !is_float(given.dtype())) {
    throw refusal("\n  hint: convert it, with the scaling that the model was trained on");
  }
  Tensor result = converted(given, wanted);
  const std::vector<double> before = to_doubles(given);
  const std::vector<double> after = to_doubles(result);
  for (std::size_t i = 0; i < before.size(); ++i) {
    if (is_float(wanted) ? std::isfinite(before[i]) != std::isfinite(after[i]) : before[i] != after[i]) {
      throw refusal(
          fmt::format(", which cannot hold its value {:g}\n  hint: scale and convert it yourself", before[i]));
    }
  }
  return result;
}

std::vector<Tensor> arrange_inputs(const std::vector<PortInfo>& ports, const NamedTensors& given, InputLayout layout) {
  if (layout != InputLayout::kAsModel &&
      std::ranges::none_of(ports, [](auto& port) { return port.type.rank() == 4; })) {
    throw Error(fmt::format("an input layout needs a four-dimensional input\n{}", list_ports(ports, "input")));
  }
  std::vector<std::optional<Tensor>> found(ports.size());
  for (const auto& [name, tensor] : given) {
    const std::size_t index = find_port(ports, name, "input");
    const PortInfo& port = ports[index];
    if (found[index]) throw Error(fmt::format("input \"{}\" is given twice", port.name));
    const Ints* permutation = permutation_for(tensor.shape(), layout, port.type.shape);
    const Tensor laid_out = permutation ? evaluate(op::Transpose{*permutation}, std::span(&tensor, 1)).front() : tensor;
    check_shape(port, laid_out.shape());
    found[index] = with_input_type(port, laid_out);
  }
  std::vector<Tensor> arranged;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (!found[i]) throw Error(fmt::format("input \"{}\" is not given\n{}", ports[i].name, list_ports(ports, "input")));
    arranged.push_back(*found[i]);
  }
  return arranged;
}

Tensor random_tensor(const TensorType& type, std::uint64_t seed) {
  Tensor tensor(type);
  std::mt19937_64 random(seed);
  dispatch(type.dtype, [&]<class T>(std::type_identity<T>) {
    const std::span<T> elements = tensor.elements<T>();
    for (T& element : elements) {
      if constexpr (!std::is_integral_v<T>) {
        element = static_cast<T>(std::uniform_real_distribution<float>()(random));
      } else {
        element = static_cast<T>(random() & (sizeof(T) == 1 && !std::is_same_v<T, bool> ? 0xFF : 1));
      }
    }
    if (!elements.empty() && elements[0] == 0) elements[0] = 1;  // Never all zeros.
  });
  return tensor;
}

}  // namespace kiln
