// TensorFlow's protobuf messages in Kiln's terms.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/builder.h"

namespace kiln::tensorflow {

namespace pb {
class Attribute;
class Graph;
class Node;
class SavedModel;
class Shape;
}  // namespace pb

std::shared_ptr<const pb::Graph> read_graph(const std::string& path, bool as_text);
std::shared_ptr<const pb::SavedModel> read_saved_model(const std::string& path, bool as_text);

// An element type as a file states it, which Kiln may not have.
struct StatedType {
  int number = 0;

  std::optional<DType> dtype() const;
  DType supported() const;   // Throws Error if Kiln does not have it.
  std::string name() const;  // "string"
};

std::optional<Shape> stated_shape(const pb::Shape& shape);  // Empty if the rank is unknown.

// A node's attributes. Files leave out those that have their default, so callers supply it; without one, a missing
// attribute is an Error. A missing list is empty.
class Attributes {
 public:
  Attributes() = default;
  explicit Attributes(const pb::Node* node) : node_(node) {}

  bool has(std::string_view name) const { return find(name) != nullptr; }
  bool flag(std::string_view name, bool fallback = false) const;
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback = {}) const;
  double real(std::string_view name, std::optional<double> fallback = {}) const;
  std::string text(std::string_view name, std::optional<std::string_view> fallback = {}) const;
  DType dtype(std::string_view name, std::optional<DType> fallback = {}) const;
  Ints integers(std::string_view name) const;
  std::vector<double> reals(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;  // Of a list, or of a tensor of strings.

  // Entry `index` of a list, or a lone value whatever the index.
  std::optional<StatedType> type(std::string_view name, int index = 0) const;
  std::optional<Shape> shape(std::string_view name, int index = 0) const;

  std::vector<std::string> functions(std::string_view name) const;
  std::vector<std::string> all_functions() const;

  StatedType tensor_type(std::string_view name) const;
  // A large tensor shares the message's memory, which `owner` keeps alive.
  Value tensor(std::string_view name, Graph& graph, const std::shared_ptr<const void>& owner) const;

 private:
  const pb::Attribute* find(std::string_view name) const;
  const pb::Attribute* find(std::string_view name, int kind, bool optional) const;

  const pb::Node* node_ = nullptr;
};

}  // namespace kiln::tensorflow
