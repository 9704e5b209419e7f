// What each operator computes. Operators see real numbers: the model's reader dequantises their inputs, and quantises
// or casts their results to the types that the file declares.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "graph/builder.h"
#include "import/common/constants.h"
#include "import/common/problems.h"
#include "import/tflite/schema_generated.h"

namespace kiln::tflite {

using Values = std::vector<Value>;

// The other subgraphs of the file, for control flow.
class Subgraphs {
 public:
  virtual ~Subgraphs() = default;
  virtual Values add_inputs(Graph& graph, int subgraph) = 0;
  virtual Values call(Graph& graph, int subgraph, const Values& arguments) = 0;
};

struct Call {
  Graph& graph;
  const file::Operator& source;
  Subgraphs& subgraphs;
  std::vector<std::optional<Value>> inputs;

  std::optional<Value> optional(std::size_t i) const { return i < inputs.size() ? inputs[i] : std::nullopt; }
  Value operator[](std::size_t i) const {
    require(optional(i).has_value(), "input " + std::to_string(i) + " is missing");
    return *inputs[i];
  }
  Values all() const {
    Values values = {(*this)[0]};
    while (values.size() < inputs.size()) values.push_back((*this)[values.size()]);
    return values;
  }
  Value int64(std::size_t i) const { return folded(cast((*this)[i], DType::kInt64)); }
  Ints axes(std::size_t i) const { return fixed_ints((*this)[i], "the axes"); }
  std::int64_t axis(std::size_t i) const {
    require(axes(i).size() == 1, "the axis must be one number");
    return axes(i).front();
  }
  std::int64_t output_count() const { return source.outputs() ? source.outputs()->size() : 0; }

  // The defaults, if the operator has no options of this kind.
  template <class Table>
  typename Table::NativeTableType options() const {
    typename Table::NativeTableType settings;
    if (source.options_type() == file::OptionsTraits<Table>::enum_value && source.options()) {
      static_cast<const Table*>(source.options())->UnPackTo(&settings);
    }
    return settings;
  }
};

// A built-in operator by its name in the schema, or a custom one by its own.
struct OperatorRow {
  constexpr OperatorRow(std::string_view name, Value (*one)(const Call&)) : name(name), one(one) {}
  constexpr OperatorRow(std::string_view name, Values (*many)(const Call&)) : name(name), many(many) {}
  Values convert(const Call& call) const { return one ? Values{one(call)} : many(call); }

  std::string_view name;
  Value (*one)(const Call&) = nullptr;
  Values (*many)(const Call&) = nullptr;
};

std::span<const OperatorRow> network_operators();
std::span<const OperatorRow> math_operators();
std::span<const OperatorRow> tensor_operators();
std::span<const OperatorRow> detection_operators();

Value activated(Value x, file::Activation activation);

}  // namespace kiln::tflite
