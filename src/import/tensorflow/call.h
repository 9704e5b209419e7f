// Converts bodies into the IR, and shows an operator the node that it is to convert.
#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "import/tensorflow/body.h"
#include "import/tensorflow/item.h"

namespace kiln::tensorflow {

// What an operator gives, output by output.
struct Results : std::vector<Item> {
  Results() = default;
  Results(Value value) : std::vector<Item>{value} {}  // NOLINT(google-explicit-constructor)
  Results(std::initializer_list<Item> items) : std::vector<Item>(items) {}
  Results(std::vector<Item> items) : std::vector<Item>(std::move(items)) {}  // NOLINT(google-explicit-constructor)
  // NOLINTNEXTLINE(google-explicit-constructor)
  Results(const std::vector<Value>& values) : std::vector<Item>(values.begin(), values.end()) {}
};

// One conversion of one model.
class Converter {
 public:
  using SavedValue = std::function<Value(Graph&, const std::string& variable)>;

  Converter(Library& library, std::shared_ptr<const void> file, SavedValue saved_value)
      : library(library), file(std::move(file)), saved_value(std::move(saved_value)) {}

  // Adds the body's operations to `graph`. Throws NodeErrors for all that fail.
  Results run(const Body& body, Graph& graph, const std::vector<Item>& arguments);

  Library& library;
  std::shared_ptr<const void> file;  // Keeps the messages alive.
  SavedValue saved_value;

 private:
  int depth_ = 0;
  std::int64_t operations_ = 0;
};

struct Call {
  const Item& item(std::size_t i) const;
  Value input(std::size_t i) const { return tensor_in(item(i), graph); }
  std::vector<Value> inputs(std::size_t first, std::size_t end) const;
  std::vector<Value> inputs() const { return inputs(0, items.size()); }
  std::int64_t fixed_integer(std::size_t i, std::string_view what) const;
  bool is_read(int output) const;

  Converter& converter;
  Graph& graph;
  const Operation& operation;
  const Attributes& attributes;
  std::vector<Item> items;
};

}  // namespace kiln::tensorflow
