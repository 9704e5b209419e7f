// Walks the calls of a model, or of a model nested in one.
#include <fmt/format.h>

#include <unordered_map>

#include "import/keras/call.h"

namespace kiln::keras {
namespace {

class ModelScope : public Scope {
 public:
  ModelScope(Context& context, const Layer& model, Graph& graph) : context_(context), model_(model), graph_(graph) {}

  bool knows(const std::string& name) const override { return signals.contains(name); }
  void bind(const std::string& name, Value value) override { signals[name] = {widened(value), {}, value.dtype()}; }

  Value value(const std::string& name) override {
    const Signal& signal = signals.at(name);
    return cast(signal.value, signal.declared.value_or(signal.value.dtype()));
  }

  void check(std::size_t node) const override { check_layer(context_, layer_of(node)); }

  void convert(std::size_t node) override {
    const Invocation& call = model_.wiring.calls[node];
    const std::vector<Signal> results =
        Call(context_, graph_, layer_of(node), resolved(call.arguments), resolved(call.keywords)).run();
    const std::vector<std::string>& names = model_.wiring.source.nodes[node].outputs;
    if (results.size() < names.size()) {
      throw Error(fmt::format("it has {} results, but the model uses {}", results.size(), names.size()));
    }
    for (std::size_t i = 0; i < names.size(); ++i) signals.try_emplace(names[i], results[i]);
    const Rule* rule = layer_of(node).rule;
    if (context_.attention_takes_masks && rule != nullptr && rule->mask == Mask::kTaken) {
      for (const std::string& name : model_.wiring.source.nodes[node].inputs) signals.at(name).mask.reset();
    }
  }

  std::unordered_map<std::string, Signal> signals;

 private:
  const Layer& layer_of(std::size_t node) const { return model_.sublayers[model_.wiring.calls[node].layer]; }

  Object resolved(const Object& nest) const {
    return nest.map([&](const Object& leaf) {
      const auto* reference = leaf.as<Reference>();
      return reference != nullptr ? Object(signals.at(model_.wiring.names.at(*reference))) : leaf;
    });
  }

  Context& context_;
  const Layer& model_;
  Graph& graph_;
};

}  // namespace

Object call_model(Call& call) {
  const SourceGraph& source = call.layer().wiring.source;
  std::vector<Signal> given = call.argument(0, "inputs").flatten<Signal>();
  if (given.size() != source.inputs.size()) {
    throw Error(fmt::format("the nested model takes {} inputs, but is given {}", source.inputs.size(), given.size()));
  }
  ModelScope scope(call.context(), call.layer(), call.graph());
  for (std::size_t i = 0; i < given.size(); ++i) {
    const DType dtype = source.inputs[i].dtype;
    if (i == 0) given[i].mask = call.mask();
    if (is_float(dtype) != is_float(given[i].value.dtype()))
      given[i] = {widened(cast(given[i].value, dtype)), given[i].mask, dtype};
    scope.signals[source.inputs[i].name] = given[i];
  }
  const bool outer_training = std::exchange(call.context().training, call.is_training());
  convert_nodes(call.graph(), source.nodes, source.outputs, scope);
  call.context().training = outer_training;
  Object::List results;
  for (const std::string& name : source.outputs) results.emplace_back(scope.signals.at(name));
  return Object(Object::Data(std::move(results)));
}

Graph convert_model(Context& context, const Layer& model, const ImportOptions& options) {
  return translate(model.wiring.source, options,
                   [&](Graph& graph) { return std::make_unique<ModelScope>(context, model, graph); });
}

}  // namespace kiln::keras
