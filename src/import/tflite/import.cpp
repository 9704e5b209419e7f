#include "import/tflite/import.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "import/common/limits.h"
#include "import/common/support_page.h"
#include "import/common/translate.h"
#include "import/tflite/model.h"
#include "import/tflite/operators.h"

namespace kiln::tflite {
namespace {

struct Family {
  std::string_view name;
  std::span<const OperatorRow> (*rows)();
};

constexpr Family kFamilies[] = {{"Layers", network_operators},
                                {"Arithmetic", math_operators},
                                {"Tensors and control flow", tensor_operators},
                                {"Detection", detection_operators}};

const OperatorRow& row_named(const std::string& name) {
  for (const Family& family : kFamilies) {
    const auto row = std::ranges::find(family.rows(), name, &OperatorRow::name);
    if (row != family.rows().end()) return *row;
  }
  throw Unsupported("this operator is not supported", "",
                    "give the SavedModel or Keras file that it was converted from");
}

// A subgraph with its tensors known by name.
class NamedSubgraph {
 public:
  NamedSubgraph(const ModelView& model, std::int64_t index) : body(model.subgraph(index)) {
    const std::int64_t count = body.tensors() ? body.tensors()->size() : 0;
    require(count <= kMaxImportedNodes, "a subgraph has too many tensors");
    for (std::int64_t i = 0; i < count; ++i) {
      const file::TensorInfo& tensor = tensor_at(body, i);
      // Names need not be there, nor differ. Fused operators' can run to megabytes.
      std::string name(flatbuffers::GetStringView(tensor.name()).substr(0, kMaxName));
      while (name.empty() || tensors.contains(name)) name += fmt::format("#{}", i);
      tensors.emplace(name, &tensor);
      names_.push_back(name);
    }
    if (body.operators()) {
      for (const file::Operator* node : *body.operators()) {
        const std::vector<std::string> outputs = names(node->outputs());
        // A converter names a fused operator after all its parts.
        const std::string name = outputs.empty() ? "" : outputs[0].substr(0, outputs[0].find(';'));
        source.nodes.push_back({{name, model.operator_name(*node)}, names(node->inputs()), outputs});
      }
    }
    for (const std::string& name : names(body.inputs())) source.inputs.push_back(described(name));
    source.outputs = names(body.outputs());
  }

  const file::TensorInfo& tensor(const std::string& name) const {
    require(tensors.contains(name), "the file is damaged: a tensor that is needed is left out");
    return *tensors.at(name);
  }

  SourceInput described(const std::string& name) const {
    try {
      const TensorType type = type_of(tensor(name));
      return {name, type.dtype, type.shape};
    } catch (const Unsupported&) {
      return {.name = name, .refusal = fmt::format("has type {}", file::EnumNameElementType(tensor(name).type()))};
    }
  }

  const file::Subgraph& body;
  std::unordered_map<std::string, const file::TensorInfo*> tensors;
  SourceGraph source;

 private:
  static constexpr std::size_t kMaxName = 8192;

  std::vector<std::string> names(const flatbuffers::Vector<std::int32_t>* indices) {
    std::vector<std::string> result;
    for (const std::int64_t index : ints_of(indices)) {
      require(++references_ <= kMaxImportedNodes, "a subgraph has too many operands");
      if (index != -1) tensor_at(body, index);
      result.push_back(index == -1 ? "" : names_[index]);
    }
    return result;
  }

  std::vector<std::string> names_;
  std::int64_t references_ = 0;
};

// Values are held as the file stores them, so a model can be cut at a quantised tensor.
class TensorScope final : public Scope {
 public:
  TensorScope(Graph& graph, const ModelView& model, const NamedSubgraph& subgraph, Subgraphs& others)
      : graph_(graph), model_(model), subgraph_(subgraph), others_(others) {}

  bool knows(const std::string& name) const override {
    const auto found = subgraph_.tensors.find(name);
    if (found == subgraph_.tensors.end()) return false;
    const file::TensorInfo& tensor = *found->second;
    const bool empty_constant =
        tensor.buffer() != 0 && !written_.contains(name) && std::ranges::count(ints_of(tensor.shape()), 0) != 0;
    return values_.contains(name) || tensor.is_variable() || model_.has_data(tensor) || empty_constant;
  }

  void bind(const std::string& name, Value value) override { values_[name] = value; }

  Value value(const std::string& name) override {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    const file::TensorInfo& tensor = subgraph_.tensor(name);
    require(!tensor.is_variable(), quote(name) + " keeps its value from one run to the next, which is not supported");
    return values_[name] = constant(graph_, model_.data(tensor));
  }

  void check(std::size_t node) const override { row_named(subgraph_.source.nodes[node].origin.kind); }

  void convert(std::size_t index) override {
    const SourceNode& node = subgraph_.source.nodes[index];
    // These take elements as they are stored.
    const bool raw = node.origin.kind == "CAST" || node.origin.kind == "IF" || node.origin.kind == "WHILE";
    Call call{graph_, *subgraph_.body.operators()->Get(index), others_};
    for (const std::string& name : node.inputs) {
      call.inputs.emplace_back();
      if (!name.empty()) call.inputs.back() = raw ? value(name) : to_real(value(name), subgraph_.tensor(name));
    }
    const Values results = row_named(node.origin.kind).convert(call);
    require(results.size() == node.outputs.size(),
            fmt::format("it has {} outputs, not {}", node.outputs.size(), results.size()));
    for (std::size_t i = 0; i < results.size(); ++i) {
      const file::TensorInfo& tensor = subgraph_.tensor(node.outputs[i]);
      values_.emplace(node.outputs[i],
                      raw ? folded(cast(results[i], type_of(tensor).dtype)) : to_stored(results[i], tensor));
    }
  }

 private:
  static std::unordered_set<std::string> written_in(const SourceGraph& source) {
    std::unordered_set<std::string> names;
    for (const SourceInput& input : source.inputs) names.insert(input.name);
    for (const SourceNode& node : source.nodes) names.insert(node.outputs.begin(), node.outputs.end());
    return names;
  }

  Graph& graph_;
  const ModelView& model_;
  const NamedSubgraph& subgraph_;
  Subgraphs& others_;
  std::unordered_set<std::string> written_ = written_in(subgraph_.source);
  std::unordered_map<std::string, Value> values_;
};

class SubgraphCalls final : public Subgraphs {
 public:
  explicit SubgraphCalls(const ModelView& model) : model_(model) {}

  Values add_inputs(Graph& graph, int index) override {
    const file::Subgraph& body = model_.subgraph(index);
    Values inputs;
    for (const std::int64_t tensor : ints_of(body.inputs())) {
      inputs.push_back(input(graph, std::to_string(inputs.size()), type_of(tensor_at(body, tensor))));
    }
    return inputs;
  }

  Values call(Graph& graph, int index, const Values& arguments) override {
    require(depth_ < kMaxNesting && spent_ < kMaxSourceNodes, "its subgraphs nest too deeply, or expand too far");
    const NamedSubgraph subgraph(model_, index);
    spent_ += 1 + std::ssize(subgraph.source.nodes) + std::ssize(subgraph.tensors);
    require(arguments.size() == subgraph.source.inputs.size(), "its subgraph takes another number of inputs");
    TensorScope scope(graph, model_, subgraph, *this);
    for (std::size_t i = 0; i < arguments.size(); ++i) scope.bind(subgraph.source.inputs[i].name, arguments[i]);

    const auto leave = [](int* depth) { --*depth; };
    const std::unique_ptr<int, decltype(leave)> nested(&++depth_);
    convert_nodes(graph, subgraph.source.nodes, subgraph.source.outputs, scope);
    Values results;
    for (const std::string& name : subgraph.source.outputs) results.push_back(scope.value(name));
    return results;
  }

 private:
  const ModelView& model_;
  int depth_ = 0;
  std::int64_t spent_ = 0;
};

}  // namespace

bool is_model(const ModelFile& file) { return file.has_at(4, "TFL3"); }

ImportedModel import_model(const ModelFile& file, const ImportOptions& options) {
  const ModelView model(file.path);
  NamedSubgraph main(model, 0);
  for (const std::string& name : options.inputs) {
    if (main.tensors.contains(name)) main.source.annotations.push_back(main.described(name));
  }
  SubgraphCalls others(model);
  return {translate(main.source, options,
                    [&](Graph& graph) { return std::make_unique<TensorScope>(graph, model, main, others); }),
          "TensorFlow Lite"};
}

std::string support_table() {
  SupportTable table;
  for (const Family& family : kFamilies) {
    for (const OperatorRow& row : family.rows()) table.add(family.name, row.name);
  }
  return table.markdown();
}

}  // namespace kiln::tflite
