#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/builder.h"

namespace kiln::keras {

// A tensor as it flows between layers.
struct Signal {
  Value value;
  std::optional<Value> mask;  // bool: the time steps that are not padding.
  // Its type in Keras. float16 is computed in float32 here, and rounded only where it leaves the model.
  std::optional<DType> declared;
};

// The tensor that a call of a layer returned.
struct Reference {
  std::string layer;
  std::int64_t call = 0;
  std::int64_t output = 0;

  auto operator<=>(const Reference&) const = default;
};

// A Python value: a layer's configuration, an argument of a call, or its result. Tuples are lists.
class Object {
 public:
  using List = std::vector<Object>;
  using Dict = std::vector<std::pair<std::string, Object>>;  // Sorted by key, which is how Keras flattens one.
  using Data = std::variant<std::monostate, bool, std::int64_t, double, std::string, List, Dict, Reference, Signal>;

  Object() = default;
  explicit Object(Data data) : data_(std::move(data)) {}
  Object(Signal signal) : data_(signal) {}       // NOLINT(google-explicit-constructor)
  Object(Value value) : data_(Signal{value}) {}  // NOLINT(google-explicit-constructor)
  Object(const std::vector<Value>& values);      // NOLINT(google-explicit-constructor)

  template <class T>
  const T* as() const {
    return std::get_if<T>(&data_);
  }
  bool is_none() const { return as<std::monostate>() != nullptr; }
  bool is(std::string_view text) const { return as<std::string>() != nullptr && *as<std::string>() == text; }

  // None if this is no dict or lacks the key. Keras renames settings, so "alpha negative_slope" tries both.
  const Object& operator[](std::string_view keys) const;
  bool has(std::string_view key) const;
  const Object& at(std::size_t index) const;  // None past the end.

  // These throw Error if it is something else, or is None and there is no default.
  bool flag(bool otherwise = false) const;
  std::int64_t integer(std::optional<std::int64_t> otherwise = {}) const;
  double real(std::optional<double> otherwise = {}) const;
  std::string text(std::optional<std::string> otherwise = {}) const;
  const List& list() const;
  Ints integers() const;  // A lone integer counts as a list of one.
  Ints integers(int count, std::optional<std::int64_t> otherwise = {}) const;  // A lone integer is repeated.
  Shape shape() const;                                                         // None is a free size.

  // The leaves of nested lists and dicts that have type T, in order.
  template <class T>
  std::vector<T> flatten() const {
    std::vector<T> leaves;
    map([&](const Object& leaf) {
      if (leaf.as<T>() != nullptr) leaves.push_back(*leaf.as<T>());
      return Object();
    });
    return leaves;
  }

  // A copy with `change` applied to each leaf. Recursion is bounded by the limit on JSON's nesting.
  template <class Change>
  Object map(const Change& change) const {
    if (const List* items = as<List>()) {
      List changed;
      changed.reserve(items->size());
      for (const Object& item : *items) changed.push_back(item.map(change));
      return Object(Data(std::move(changed)));
    }
    if (const Dict* entries = as<Dict>()) {
      Dict changed;
      for (const auto& [key, item] : *entries) changed.emplace_back(key, item.map(change));
      return Object(Data(std::move(changed)));
    }
    return change(*this);
  }

 private:
  [[noreturn]] void reject(std::string_view expected) const;

  Data data_;
};

// As Python's json module reads it, NaN and Infinity included.
Object parse_json(std::string_view text);

}  // namespace kiln::keras
