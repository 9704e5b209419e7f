#include "engine/shapes.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "kiln/inputs.h"
#include "rewrite/rewrite.h"

namespace kiln {
namespace {

std::string hint_for(const Shape& given, const Shape& declared) {
  if (given.size() == 4 && shape_fits(permuted(given, kToChannelsLast), declared)) {
    return "the array looks channels first, and the model is channels last: pass --input-layout nchw";
  }
  if (given.size() == 4 && shape_fits(permuted(given, kToChannelsFirst), declared)) {
    return "the array looks channels last, and the model is channels first: pass --input-layout nhwc";
  }
  Shape batched = given;
  batched.insert(batched.begin(), 1);
  if (shape_fits(batched, declared)) return "add the batch axis, as x[None] does in NumPy";
  return "only the dimensions shown as ? are free";
}

Shapes under_own_names(const std::vector<PortInfo>& inputs, const Shapes& given) {
  Shapes named;
  for (const auto& [name, shape] : given) {
    const PortInfo& input = inputs[find_port(inputs, name, "input")];
    check_shape(input, shape);
    if (!named.emplace(input.name, shape).second) throw Error(fmt::format("input \"{}\" has two shapes", input.name));
  }
  return named;
}

}  // namespace

Shape permuted(const Shape& shape, const Ints& permutation) {
  Shape result;
  for (const std::int64_t axis : permutation) result.push_back(shape[axis]);
  return result;
}

void check_shape(const PortInfo& input, const Shape& given) {
  if (shape_fits(given, input.type.shape)) return;
  throw Error(fmt::format("input \"{}\" has shape {}, but the model takes {}\n  hint: {}", input.name, to_string(given),
                          to_string(input.type.shape), hint_for(given, input.type.shape)));
}

InputShapes in_order(const std::vector<PortInfo>& inputs, const Shapes& complete) {
  InputShapes shapes;
  for (const PortInfo& input : inputs) shapes.push_back(complete.at(input.name));
  return shapes;
}

InputShapes shapes_of(const std::vector<TensorType>& types) {
  InputShapes shapes;
  for (const TensorType& type : types) shapes.push_back(type.shape);
  return shapes;
}

InputShapes shapes_of(std::span<const Tensor> tensors) {
  InputShapes shapes;
  for (const Tensor& tensor : tensors) shapes.push_back(tensor.shape());
  return shapes;
}

std::string describe(const std::vector<PortInfo>& inputs, const InputShapes& shapes) {
  std::string text;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    text += fmt::format("{}{}:", i == 0 ? "" : ",", inputs[i].name);
    for (std::size_t axis = 0; axis < shapes[i].size(); ++axis) {
      text += fmt::format("{}{}", axis == 0 ? "" : "x", shapes[i][axis]);
    }
  }
  return text;
}

Profile complete_profile(const std::vector<PortInfo>& inputs, const Profile& profile) {
  Profile full{under_own_names(inputs, profile.min), under_own_names(inputs, profile.opt),
               under_own_names(inputs, profile.max)};
  for (const auto& [name, type, dimension_names] : inputs) {
    if (full.max.contains(name)) full.opt.emplace(name, full.max[name]);
    if (full.min.contains(name)) full.opt.emplace(name, full.min[name]);
    if (is_static(type.shape)) full.opt.emplace(name, type.shape);
    if (!full.opt.contains(name)) {
      throw Error(
          fmt::format("input \"{}\" {} has free dimensions and no shape\n  hint: give every such input one, as in "
                      "--shapes a:1x3,b:1x5",
                      name, to_string(type)));
    }
    const Shape& opt = full.opt[name];
    const Shape& min = full.min.emplace(name, opt).first->second;
    const Shape& max = full.max.emplace(name, opt).first->second;
    if (!std::ranges::equal(min, opt, std::less_equal()) || !std::ranges::equal(opt, max, std::less_equal())) {
      throw Error(fmt::format("input \"{}\" needs min <= opt <= max in every dimension, but has {}, {} and {}", name,
                              to_string(min), to_string(opt), to_string(max)));
    }
  }
  return full;
}

Shapes likely_shapes(const std::vector<PortInfo>& inputs, const Graph& graph) {
  std::string refusal;
  for (const std::int64_t size : {256, 224, 1}) {
    Shapes shapes;
    bool guessed = false;
    for (const PortInfo& input : inputs) {
      Shape& shape = shapes[input.name] = input.type.shape;
      if (!shape.empty() && shape[0] == kUnknown) shape[0] = 1;
      guessed = guessed || !is_static(shape);
      std::ranges::replace(shape, kUnknown, size);
    }
    if (!guessed) return shapes;
    try {
      specialise(graph, in_order(inputs, shapes));
      return shapes;
    } catch (const Error& error) {
      if (refusal.empty()) refusal = fmt::format("{}: {}", describe(inputs, in_order(inputs, shapes)), error.what());
    }
  }
  throw Error(fmt::format("the model has free dimensions, and cannot take {}\n  hint: pass --shapes", refusal));
}

}  // namespace kiln
