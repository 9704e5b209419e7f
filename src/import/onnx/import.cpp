#include "import/onnx/import.h"

#include <fmt/format.h>

#include "import/common/support_page.h"
#include "import/onnx/scope.h"

namespace kiln::onnx {
namespace {

constexpr int kNewestOpset = 27;

struct Family {
  std::string_view name;
  Operators (*operators)();
};

constexpr Family kFamilies[] = {
    {"Elementwise", elementwise_operators},
    {"Shapes and constants", shape_operators},
    {"Indexing", indexing_operators},
    {"Reductions", reduction_operators},
    {"Linear algebra", linear_algebra_operators},
    {"Convolution and pooling", convolution_operators},
    {"Normalisation", normalisation_operators},
    {"Resizing and sampling", sampling_operators},
    {"Quantisation", quantisation_operators},
    {"Recurrent", recurrent_operators},
    {"Attention", attention_operators},
    {"Detection", detection_operators},
    {"Signals", signal_operators},
    {"Control flow", control_operators},
    {"Sequences and optionals", sequence_operators},
};

}  // namespace

const Operator* find_operator(const NodeDef& node) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, Operator> rows;
    for (const Family& family : kFamilies) {
      for (const Operator& row : family.operators()) rows.emplace(row.name, row);
    }
    return rows;
  }();
  // Exporters put TensorRT's plugins in any domain.
  if (!node.domain.empty() && !node.type.ends_with("_TRT")) return nullptr;
  const auto found = by_name.find(node.type);
  return found == by_name.end() ? nullptr : &found->second;
}

// The first field is ir_version. A SavedModel starts with the same field, but there it is 1.
bool is_model(const ModelFile& file) {
  return file.size >= 2 && file.head[0] == '\x08' && file.head[1] >= 2 && file.head[1] < 64;
}

ImportedModel import_model(const ModelFile& file, const ImportOptions& options) {
  const Model model = read_model(file.path);
  if (model.opset > kNewestOpset) {
    throw Error(fmt::format("opset {} is newer than this version of Kiln; export the model with opset {} or lower",
                            model.opset, kNewestOpset));
  }
  const auto make_scope = [&](Graph& graph) { return std::make_unique<GraphScope>(model, graph); };
  return {translate(model.graph.source, options, make_scope), fmt::format("ONNX, opset {}", model.opset)};
}

std::string support_table() {
  SupportTable table;
  for (const Family& family : kFamilies) {
    for (const Operator& row : family.operators()) table.add(family.name, row.name, row.limits);
  }
  return table.markdown();
}

}  // namespace kiln::onnx
