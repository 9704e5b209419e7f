#include "import/keras/replacements.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

#include "import/common/model_file.h"
#include "import/common/problems.h"
#include "import/onnx/import.h"

namespace kiln::keras {
namespace {

bool matches(const Replacement& row, const std::string& name) {
  return row.pattern == name || fnmatch(row.pattern.c_str(), name.c_str(), 0) == 0;
}

bool matches(const Replacement& row, const Layer& layer) {
  return matches(row, layer.name) || matches(row, layer.kind);
}

bool replaces_something(const Replacement& row, const Layer& layer) {
  if (!layer.is_model && layer.rule == nullptr && matches(row, layer)) return true;
  for (const char* setting : {"activation", "recurrent_activation"}) {
    const Object& function = layer[setting];
    if (function["config"].as<Object::Dict>() != nullptr && replaces_something(row, read_layer(function))) return true;
    if (is_custom_activation(function) && matches(row, activation_name(function))) return true;
  }
  return std::ranges::any_of(layer.sublayers, [&](const Layer& inner) { return replaces_something(row, inner); });
}

Replacement parse(const std::string& option) {
  const std::size_t equals = option.find('=');
  require(equals != std::string::npos && equals > 0, "it must be PATTERN=REPLACEMENT");
  const std::string target = option.substr(equals + 1);
  Replacement row{option.substr(0, equals), activation_named(target)};
  if (row.function != nullptr) return row;
  require(target.find_first_of("./") != std::string::npos,
          "the replacement must be an ONNX file or one of " + joined(activation_names()));
  const ModelFile file(target);
  require(onnx::is_model(file), "the replacement is not an ONNX file");
  row.graph = std::make_shared<const Graph>(onnx::import_model(file, {}).graph);
  return row;
}

}  // namespace

std::vector<Value> Replacement::apply(const std::vector<Value>& inputs) const {
  const std::size_t expected = graph ? graph->inputs().size() : 1;
  if (inputs.size() != expected) {
    throw Error(fmt::format("it has {} inputs, but its replacement takes {}", inputs.size(), expected));
  }
  if (!graph) return {function(inputs[0])};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const TensorType& type = graph->type(graph->inputs()[i].value);
    const auto may_equal = [](std::int64_t a, std::int64_t b) { return a == b || a == kUnknown || b == kUnknown; };
    if (type.dtype != inputs[i].dtype() || !std::ranges::equal(type.shape, inputs[i].shape(), may_equal)) {
      throw Error(
          fmt::format("it is given {}, but its replacement takes {}", to_string(inputs[i].type()), to_string(type)));
    }
  }
  return inline_graph(*inputs[0].graph, *graph, inputs);
}

Replacements::Replacements(const std::vector<std::string>& options) {
  for (const std::string& option : options) {
    try {
      rows_.push_back(parse(option));
    } catch (const Error& error) {
      throw Error(fmt::format("--layer {}: {}", quote(option), error.what()));
    }
  }
}

const Replacement* Replacements::find(const std::string& name) const {
  const auto found = std::ranges::find_if(rows_, [&](const Replacement& row) { return matches(row, name); });
  return found == rows_.end() ? nullptr : &*found;
}

const Replacement* Replacements::find(const Layer& layer) const {
  const auto found = std::ranges::find_if(rows_, [&](const Replacement& row) { return matches(row, layer); });
  return found == rows_.end() ? nullptr : &*found;
}

void Replacements::check_used(const Layer& model) const {
  for (const Replacement& row : rows_) {
    require(replaces_something(row, model),
            "--layer " + quote(row.pattern) + " matches no Lambda, custom layer or custom activation of this model");
  }
}

std::string Replacements::hint(const std::string& pattern) {
  std::string typed;  // As it goes between a shell's single quotes.
  for (const char c : pattern) typed += c == '\'' || static_cast<unsigned char>(c) < ' ' ? '?' : c;
  return fmt::format(
      "say what it computes with --layer '{0}=FUNCTION' (such as mish, swish or identity) or --layer '{0}=FILE.onnx'",
      typed);
}

std::string Replacements::hint(const Layer& layer) {
  return hint(layer.kind == "Lambda" || layer.is_operation ? layer.name : layer.kind) + "; the name may hold * and ?";
}

}  // namespace kiln::keras
