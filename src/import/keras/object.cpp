#include "import/keras/object.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "graph/infer.h"
#include "import/common/problems.h"
#include "import/keras/words.h"

namespace kiln::keras {
namespace {

const Object& none() {
  static const Object object;
  return object;
}

}  // namespace

Object::Object(const std::vector<Value>& values) : data_(List(values.begin(), values.end())) {}

const Object& Object::operator[](std::string_view keys) const {
  const Dict* entries = as<Dict>();
  if (entries == nullptr) return none();
  for (const std::string_view key : words_of(keys)) {
    const auto found = std::ranges::find(*entries, key, &Dict::value_type::first);
    if (found != entries->end() && !found->second.is_none()) return found->second;
  }
  return none();
}

bool Object::has(std::string_view key) const {
  return as<Dict>() != nullptr && std::ranges::count(*as<Dict>(), key, &Dict::value_type::first) > 0;
}

const Object& Object::at(std::size_t index) const {
  return as<List>() != nullptr && index < as<List>()->size() ? (*as<List>())[index] : none();
}

void Object::reject(std::string_view expected) const {
  constexpr std::array<std::string_view, std::variant_size_v<Data>> kKinds = {
      "missing", "a boolean", "an integer", "a number", "text", "a list", "a dict", "a tensor", "a tensor"};
  throw Error(fmt::format("a setting that must be {} is {}", expected, kKinds[data_.index()]));
}

bool Object::flag(bool otherwise) const { return real(otherwise ? 1 : 0) != 0; }

std::int64_t Object::integer(std::optional<std::int64_t> otherwise) const {
  if (const auto* number = as<std::int64_t>()) return *number;
  if (is_none() && otherwise) return *otherwise;
  const auto* number = as<double>();
  if (number == nullptr || *number != std::floor(*number) || std::abs(*number) > 1e18) reject("an integer");
  return static_cast<std::int64_t>(*number);
}

double Object::real(std::optional<double> otherwise) const {
  if (const auto* number = as<double>()) return *number;
  if (const auto* number = as<std::int64_t>()) return static_cast<double>(*number);
  if (const auto* truth = as<bool>()) return *truth ? 1 : 0;
  if (has("class_name") && (*this)["config"].has("value")) return (*this)["config"]["value"].real();  // A NumPy scalar.
  if (!is_none() || !otherwise) reject("a number");
  return *otherwise;
}

std::string Object::text(std::optional<std::string> otherwise) const {
  if (const auto* value = as<std::string>()) return *value;
  if (!is_none() || !otherwise) reject("text");
  return *std::move(otherwise);
}

const Object::List& Object::list() const {
  if (as<List>() == nullptr) reject("a list");
  return *as<List>();
}

Ints Object::integers() const {
  if (as<List>() == nullptr) return {integer()};
  Ints values;
  for (const Object& item : list()) values.push_back(item.integer());
  return values;
}

Ints Object::integers(int count, std::optional<std::int64_t> otherwise) const {
  Ints values = as<List>() != nullptr ? integers() : Ints(count, integer(otherwise));
  if (std::ssize(values) != count) throw Error(fmt::format("{} must have {} entries", to_string(values), count));
  for (const std::int64_t value : values)
    require(value >= -kMaxExtent && value <= kMaxExtent, "a setting is too large");
  return values;
}

Shape Object::shape() const {
  Shape sizes;
  for (const Object& item : list()) sizes.push_back(item.integer(kUnknown));
  return sizes;
}

}  // namespace kiln::keras
