#include "import/tensorflow/model.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "import/common/problems.h"
#include "import/tensorflow/operators.h"
#include "import/tensorflow/tensorflow_schema.pb.h"

namespace kiln::tensorflow {
namespace {

// Before this version of the format, a placeholder's empty shape meant any shape.
constexpr int kScalarPlaceholders = 22;

std::vector<std::string> quoted_names(const std::vector<Terminal>& terminals) {
  std::vector<std::string> names;
  names.reserve(terminals.size());
  for (const Terminal& terminal : terminals) names.push_back(quote(terminal.name));
  return names;
}

bool is_feed(const Operation& operation) { return role_of(operation.type) == Role::kFeeds; }

std::optional<StatedType> stated_type(const Operation& operation, int index) {
  for (const char* name : {"dtype", "output_types", "component_types", "DstT", "out_type", "output_type", "Tout"}) {
    if (const auto type = operation.attributes.type(name, index)) return type;
  }
  return std::nullopt;
}

// For a tensor inside the graph whose own inputs cannot be imported.
DType likely_dtype(const Operation& operation) {
  if (operation.type.starts_with("Decode")) return DType::kUInt8;
  if (operation.type.starts_with("Resize") && operation.type != "ResizeNearestNeighbor") return DType::kFloat32;
  return operation.attributes.dtype("T", DType::kFloat32);
}

Value pinned_value(Graph& graph, DType dtype, const std::optional<Shape>& shape, const std::string& text) {
  double number = 0;
  bool flag = false;
  const bool parsed = dtype == DType::kBool ? absl::SimpleAtob(text, &flag) : absl::SimpleAtod(text, &number);
  const Value value = scalar_constant(graph, dtype, dtype == DType::kBool ? flag : number);
  if (!parsed || (!is_float(dtype) && dtype != DType::kBool && to_doubles(*value.constant())[0] != number)) {
    throw Error(fmt::format("--pin: {} is not a value of type {}", quote(text), name_of(dtype)));
  }
  if (!shape || shape->empty()) return value;
  require(is_static(*shape), "--pin needs a tensor of fixed shape, not " + to_string(*shape));
  return broadcast(value, ints(graph, *shape));
}

// One conversion of the part of a model that the options choose.
class Cut {
 public:
  Cut(Model& model, const ImportOptions& options) : model_(model), options_(options) {
    for (const std::string& pin : options.pins) {
      const std::size_t sign = pin.rfind('=');
      require(sign != std::string::npos, "--pin takes NAME=VALUE, not " + quote(pin));
      const Terminal input = resolve(pin.substr(0, sign), true);
      require(pins_.emplace(input.tensor, pin.substr(sign + 1)).second, quote(input.name) + " is pinned twice");
    }
    for (const std::string& name : options.inputs) inputs_.push_back(resolve(name, true));
    for (const std::string& name : options.outputs) outputs_.push_back(resolve(name, false));
    if (outputs_.empty()) outputs_ = model.outputs.empty() ? find_outputs(model.operations) : model.outputs;

    std::unordered_set<std::string> given;
    for (const auto& [tensor, text] : pins_) given.insert(tensor);
    for (const Terminal& input : inputs_) {
      require(given.insert(input.tensor).second, "input " + quote(input.name) + " is given twice");
    }
    if (inputs_.empty()) {
      for (const Terminal& input : model.inputs) given.insert(input.tensor);
    }
    std::vector<std::string> results;
    std::unordered_set<std::string_view> names;
    for (const Terminal& output : outputs_) {
      require(names.insert(output.name).second, "output " + quote(output.name) + " is named twice");
      results.push_back(checked(output).tensor);
    }
    body_ = model.library.cut(model.operations, std::move(results), given);
    if (inputs_.empty()) inputs_ = own_inputs();
  }

  // With `fix_sizes`, the inputs take the sizes that the options give, and no others.
  Graph convert(bool fix_sizes) {
    Graph graph;
    std::unordered_map<std::string, Item> items;
    for (const Terminal& input : inputs_) {
      graph.set_origin({input.name, "input"});
      items.emplace(input.tensor, kiln::input(graph, input.name, input_type(input, fix_sizes)));
    }
    for (const auto& [tensor, text] : pins_) {
      graph.set_origin({tensor, "pinned"});
      const auto [dtype, shape] = type_of({tensor, tensor});
      items.emplace(tensor, pinned_value(graph, dtype, shape, text));
    }
    const Results results = run(body_, graph, items);
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      graph.set_origin({outputs_[i].name, "output"});
      try {
        output(outputs_[i].name, tensor_in(results[i], graph));
      } catch (const Error& error) {
        throw NodeErrors(problems_in(error, graph.origin()));
      }
    }
    return graph;
  }

 private:
  Terminal resolve(const std::string& name, bool is_input) const {
    const std::vector<Terminal>& own = is_input ? model_.inputs : model_.outputs;
    if (const auto found = std::ranges::find(own, name, &Terminal::name); found != own.end()) return checked(*found);
    if (model_.operations.producer(name) != nullptr) return {name, TensorName(name).text()};
    std::vector<std::string> names = quoted_names(own);
    if (own.empty() && is_input) {
      for (const Operation& operation : model_.operations.all()) {
        if (is_feed(operation) || operation.type == "PlaceholderWithDefault") names.push_back(quote(operation.name));
      }
    } else if (own.empty()) {
      for (const std::string& tensor : output_candidates(model_.operations)) names.push_back(quote(tensor));
    }
    throw Error(fmt::format("the model has no {0} or other tensor named {1}; its {0}s are {2}",
                            is_input ? "input" : "output", quote(name), joined(names)));
  }

  Terminal checked(const Terminal& terminal) const {
    require(model_.operations.producer(terminal.tensor) != nullptr,
            quote(terminal.name) + " is not a dense tensor of the graph; export the model with dense ones");
    return terminal;
  }

  // A signature's inputs all stay, unless other outputs are chosen that do not need them.
  std::vector<Terminal> own_inputs() const {
    std::unordered_set<std::string> needed(body_.arguments.begin(), body_.arguments.end());
    std::vector<Terminal> inputs;
    for (const Terminal& input : model_.inputs) {
      const bool stays = needed.erase(input.tensor) > 0 || options_.outputs.empty();
      if (stays && !pins_.contains(input.tensor)) inputs.push_back(checked(input));
    }
    std::map<std::pair<const Operation*, int>, std::string> in_file_order;
    for (const std::string& tensor : needed) {
      const Operation* producer = model_.operations.producer(tensor);
      if (producer == nullptr || !is_feed(*producer) || pins_.contains(tensor)) continue;
      in_file_order[{producer, TensorName(tensor).index}] = tensor;
    }
    for (const auto& [place, tensor] : in_file_order) inputs.push_back({tensor, tensor});
    return inputs;
  }

  // An input that is missing matters only if something computes with it: a branch that is not taken does not.
  Results run(const Body& body, Graph& graph, const std::unordered_map<std::string, Item>& items) const {
    std::vector<Item> arguments;
    for (const std::string& tensor : body.arguments) {
      const auto named = std::ranges::find(model_.inputs, tensor, &Terminal::tensor);
      const Operation* producer = model_.operations.producer(tensor);
      if (items.contains(tensor)) {
        arguments.push_back(items.at(tensor));
      } else if (producer != nullptr && is_feed(*producer)) {
        const std::string name = quote(named == model_.inputs.end() ? tensor : named->name);
        arguments.emplace_back(Opaque{"it needs the input " + name + ", which is not given",
                                      "give it too, or make it a constant with --pin NAME=VALUE"});
      } else {
        const char* why = producer == nullptr ? ", which no node makes" : ", which is inside a condition or loop";
        arguments.emplace_back(Opaque{"it needs " + quote(tensor) + why});
      }
    }
    return Converter(model_.library, model_.graph, model_.saved_value).run(body, graph, arguments);
  }

  std::pair<DType, std::optional<Shape>> stated(const Terminal& input) const {
    const Operation& producer = *model_.operations.producer(input.tensor);
    const int index = TensorName(input.tensor).index;
    const std::optional<StatedType> type = stated_type(producer, index);
    if (type && !type->dtype()) {
      throw Error(
          fmt::format("input {} has type {}; cut the graph after it with --inputs", quote(input.name), type->name()));
    }
    std::optional<Shape> shape = producer.attributes.shape("shape");
    if (shape == Shape{} && model_.graph->versions().producer() < kScalarPlaceholders) shape.reset();
    for (const char* name : {"output_shapes", "_output_shapes"}) {
      if (!shape) shape = producer.attributes.shape(name, index);
    }
    return {type ? *type->dtype() : likely_dtype(producer), shape ? shape : input.shape};
  }

  // The type of a tensor inside the graph is what the nodes before it give, or failing that what the file states.
  std::pair<DType, std::optional<Shape>> type_of(const Terminal& input) const {
    const Operation& producer = *model_.operations.producer(input.tensor);
    if (is_feed(producer) || producer.type == "PlaceholderWithDefault") return stated(input);
    try {
      const Body before = model_.library.cut(model_.operations, {input.tensor}, {});
      Graph scratch;
      std::unordered_map<std::string, Item> items;
      for (const std::string& tensor : before.arguments) {
        const Operation* source = model_.operations.producer(tensor);
        if (source == nullptr || !is_feed(*source)) continue;
        const auto [dtype, shape] = stated({tensor, tensor});
        if (shape) items.emplace(tensor, kiln::input(scratch, tensor, {dtype, *shape}));
      }
      const TensorType type = tensor_in(run(before, scratch, items)[0], scratch).type();
      return {type.dtype, type.shape};
    } catch (const Error&) {
      return stated(input);
    }
  }

  const Shape* given_shape(const Terminal& input) const {
    for (const std::string& name : {input.name, input.tensor, input.tensor + ":0", std::string()}) {
      if (const auto found = options_.shapes.find(name); found != options_.shapes.end()) return &found->second;
    }
    return nullptr;
  }

  TensorType input_type(const Terminal& input, bool fix_sizes) const {
    auto [dtype, shape] = type_of(input);
    const Shape* given = given_shape(input);
    if (!shape) {
      const auto rank = given != nullptr ? given->size() : rank_from_readers(model_.operations, input.tensor);
      if (!rank) {
        throw Error("the file does not give the rank of input " + quote(input.name) +
                    "; give its shape with --shapes, or make it a constant with --pin NAME=VALUE");
      }
      shape = Shape(*rank, kUnknown);
    }
    if (fix_sizes && given != nullptr && given->size() == shape->size()) {
      std::ranges::transform(*shape, *given, shape->begin(), [](auto own, auto size) { return own < 0 ? size : own; });
    }
    return {dtype, *shape};
  }

  Model& model_;
  const ImportOptions& options_;
  std::map<std::string, std::string> pins_;  // From a tensor to the text of its value.
  std::vector<Terminal> inputs_;
  std::vector<Terminal> outputs_;
  Body body_;
};

}  // namespace

Model::Model(std::shared_ptr<const pb::Graph> message)
    : graph(std::move(message)), operations(*graph), library(*graph) {}

Graph convert_model(Model& model, const ImportOptions& options) {
  try {
    Cut cut(model, options);
    try {
      return cut.convert(false);
    } catch (const NodeErrors&) {
      if (options.shapes.empty()) throw;
    }
    // In some graphs a rank or an axis follows from an input's size, as with a Squeeze that names no axes.
    return cut.convert(true);
  } catch (const LimitExceeded& limit) {
    throw Error(limit.message);
  }
}

}  // namespace kiln::tensorflow
