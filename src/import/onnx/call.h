// What a row of the operator tables sees of its node, and gives back.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "import/common/arithmetic.h"
#include "import/common/arrange.h"
#include "import/common/constants.h"
#include "import/common/problems.h"
#include "import/onnx/model.h"

namespace kiln::onnx {

// What a name stands for. A sequence exists only while importing, so its length must be known by then.
using Sequence = std::vector<Value>;
using Symbol = std::variant<std::monostate, Value, Sequence>;

Value tensor_in(const Symbol& symbol);  // Throws Error if it is something else.

struct Results {
  Results(Value value) : symbols{value} {}  // NOLINT(google-explicit-constructor)
  Results(const std::vector<Value>& values) : symbols(values.begin(), values.end()) {}  // NOLINT
  explicit Results(std::vector<Symbol> symbols) : symbols(std::move(symbols)) {}

  std::vector<Symbol> symbols;
};

class GraphScope;

class Call {
 public:
  Call(GraphScope& scope, const NodeDef& node, const SourceNode& wiring)
      : scope_(scope), node_(node), wiring_(wiring) {}

  GraphScope& scope() const { return scope_; }
  Graph& graph() const;
  const std::string& type() const { return node_.type; }
  int opset() const { return node_.opset; }

  int input_count() const { return node_.input_count; }
  Symbol symbol(int index) const;  // Empty if the input is left out.
  bool has_input(int index) const { return !std::holds_alternative<std::monostate>(symbol(index)); }
  Value input(int index) const;
  std::optional<Value> optional_input(int index) const;
  Value input_or(int index, DType dtype, double otherwise) const;  // A scalar.
  std::vector<Value> inputs(int first = 0) const;
  Sequence sequence(int index) const;
  int output_count() const { return static_cast<int>(wiring_.outputs.size()); }
  bool wants_output(int index) const { return index < output_count() && !wiring_.outputs[index].empty(); }

  // Attributes. Those given no default are required.
  const Attribute* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const { return integer(name, otherwise ? 1 : 0) != 0; }
  double real(std::string_view name, std::optional<double> otherwise = {}) const;
  std::string text(std::string_view name, std::optional<std::string> otherwise = {}) const;
  Ints integers(std::string_view name, std::optional<Ints> otherwise = {}) const;
  std::vector<double> reals(std::string_view name, std::optional<std::vector<double>> otherwise = {}) const;
  std::vector<std::string> texts(std::string_view name, std::optional<std::vector<std::string>> otherwise = {}) const;
  Tensor tensor(std::string_view name) const;
  const GraphDef& subgraph(std::string_view name) const;

  // A list of integers that is an attribute in older opsets and an input in newer ones, as int64[n].
  std::optional<Value> list(std::string_view name, int index) const;

 private:
  template <class T>
  T attribute(std::string_view name, std::optional<T> otherwise) const;

  GraphScope& scope_;
  const NodeDef& node_;
  const SourceNode& wiring_;
};

struct Operator {
  std::string_view name;
  std::function<Results(const Call&)> convert;
  std::string_view limits;  // For the support page.
};

using Operators = std::vector<Operator>;

// One family for each file of operators/.
Operators attention_operators();
Operators control_operators();
Operators convolution_operators();
Operators detection_operators();
Operators elementwise_operators();
Operators indexing_operators();
Operators linear_algebra_operators();
Operators normalisation_operators();
Operators quantisation_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators sampling_operators();
Operators sequence_operators();
Operators shape_operators();
Operators signal_operators();

}  // namespace kiln::onnx
