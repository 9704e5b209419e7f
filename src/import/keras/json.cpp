#include <fmt/format.h>

#include <limits>
#include <nlohmann/json.hpp>

#include "import/common/limits.h"
#include "import/common/problems.h"
#include "import/keras/object.h"

namespace kiln::keras {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kNumberKey = "__float__";

// Rewrites Python's bare NaN and Infinity as {"__float__": "NaN"}, and checks the limits.
std::string strict_json(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  int depth = 0;
  std::int64_t values = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (!in_string && (c == 'N' || c == 'I' || text.substr(i).starts_with("-I"))) {
      const std::string_view word = text.substr(i, text.find_first_not_of("-NaInfity", i) - i);
      result += fmt::format(R"({{"{}":"{}"}})", kNumberKey, word);
      i += word.size() - 1;
      ++values;
      continue;
    }
    result += c;
    if (in_string && c == '\\' && i + 1 < text.size()) result += text[++i];
    if (c == '"') in_string = !in_string;
    if (!in_string) depth += (c == '[' || c == '{' ? 1 : 0) - (c == ']' || c == '}' ? 1 : 0);
    if (!in_string && (c == ',' || c == '[' || c == '{')) ++values;
    if (values > kMaxJsonValues) {
      throw Error(fmt::format("the architecture holds more than {} values, which is the limit", kMaxJsonValues));
    }
    if (depth > kMaxJsonDepth) throw Error(fmt::format("the architecture nests more than {} deep", kMaxJsonDepth));
  }
  return result;
}

// Keras wraps Python values that JSON lacks. Those that are plain lists or numbers lose their wrapping here.
Object unwrapped(Object object) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (const Object& word = object[kNumberKey]; !word.is_none()) {
    return Object(choose<double>(
        "the number", word.text(),
        {{"NaN", std::numeric_limits<double>::quiet_NaN()}, {"Infinity", kInfinity}, {"-Infinity", -kInfinity}}));
  }
  const Object& kind = object["class_name"];
  if (kind.is("__tuple__") || kind.is("TensorShape")) {
    const Object& content = object["items config"];
    return content.has("value") ? content["value"] : content;
  }
  if (object["type"].is("ndarray")) return object["value"];
  return object;
}

Object from_json(const Json& json) {
  if (json.is_boolean()) return Object(json.get<bool>());
  if (json.is_number_integer()) return Object(json.get<std::int64_t>());
  if (json.is_number()) return Object(json.get<double>());
  if (json.is_string()) return Object(json.get<std::string>());
  if (json.is_array()) {
    Object::List items;
    items.reserve(json.size());
    for (const Json& item : json) items.push_back(from_json(item));
    return Object(Object::Data(std::move(items)));
  }
  if (!json.is_object()) return {};
  Object::Dict entries;
  for (const auto& [key, item] : json.items()) entries.emplace_back(key, from_json(item));
  return unwrapped(Object(Object::Data(std::move(entries))));
}

}  // namespace

Object parse_json(std::string_view text) {
  require(std::ssize(text) <= kMaxJsonBytes,
          fmt::format("the architecture is larger than {} MiB", kMaxJsonBytes >> 20));
  const Json json = Json::parse(strict_json(text), nullptr, false);
  require(!json.is_discarded(), "the architecture is not valid JSON, so the file is truncated or damaged");
  return from_json(json);
}

}  // namespace kiln::keras
