#include "engine/stored_graph.h"

#include <algorithm>
#include <map>
#include <type_traits>
#include <utility>

#include "engine/tables.h"

namespace kiln {
namespace {

constexpr std::size_t kLargestInlineTensor = 1024;

// The last enumerator of each enumeration that a primitive stores.
constexpr auto last_of(DType) { return DType::kFloat64; }
constexpr auto last_of(Window::Padding) { return Window::Padding::kSameLower; }
constexpr auto last_of(op::Pad::Mode) { return op::Pad::Mode::kWrap; }
constexpr auto last_of(op::Pool::Kind) { return op::Pool::Kind::kMeanCountingPadding; }
constexpr auto last_of(op::Reduce::Kind) { return op::Reduce::Kind::kArgMax; }
constexpr auto last_of(op::Resize::Filter) { return op::Resize::Filter::kCubic; }
constexpr auto last_of(op::Resize::Grid) { return op::Resize::Grid::kTfHalfPixelForNearest; }
constexpr auto last_of(op::Resize::Rounding) { return op::Resize::Rounding::kHalfUp; }
constexpr auto last_of(op::ScatterNd::Combine) { return op::ScatterNd::Combine::kMax; }

class GraphWriter {
 public:
  explicit GraphWriter(SectionWriter& writer) : writer_(writer) {}

  format::GraphT encode_graph(const Graph& graph) {
    format::GraphT table;
    for (const Node& node : graph.nodes()) encode_node(node, add_to(table.nodes));
    const auto encode_ports = [&](const std::vector<Port>& ports, auto& list) {
      for (const Port& port : ports) {
        list.push_back(encode(PortInfo{port.name, graph.type(port.value), port.dimension_names}));
        list.back()->value = port.value;
      }
    };
    encode_ports(graph.inputs(), table.inputs);
    encode_ports(graph.outputs(), table.outputs);
    return table;
  }

 private:
  void encode_node(const Node& node, format::NodeT& table) {
    table.inputs = node.inputs;
    table.origin_name = node.origin.name;
    table.origin_kind = node.origin.kind;
    if (node.precision) table.precision = static_cast<std::uint8_t>(*node.precision);
    std::visit(
        [&](auto primitive) {
          table.primitive = primitive.kName;
          table.version = primitive.kVersion;
          primitive.fields([&](const char* name, const auto& value) {
            format::AttributeT& attribute = add_to(table.attributes);
            attribute.name = name;
            this->store(value, attribute);
          });
        },
        node.op);
  }

  template <class Number>
  void store(Number value, format::AttributeT& attribute) {
    if constexpr (std::is_enum_v<Number>) ensure(value <= last_of(value), "last_of() misses a new enumerator");
    if constexpr (std::is_floating_point_v<Number>) {
      attribute.real = value;
    } else {
      attribute.integer = static_cast<std::int64_t>(value);
    }
  }
  void store(Fn fn, format::AttributeT& attribute) { attribute.text = info(fn).name; }
  void store(const Ints& values, format::AttributeT& attribute) { attribute.integers = values; }
  void store(const Subgraph& graph, format::AttributeT& attribute) {
    attribute.graph = std::make_unique<format::GraphT>(encode_graph(*graph));
  }
  void store(const Tensor& tensor, format::AttributeT& attribute) {
    attribute.tensor = std::make_unique<format::TensorT>();
    attribute.tensor->type = encode(tensor.type());
    const std::size_t size = tensor.bytes().size();
    if (size <= kLargestInlineTensor) {
      const auto* bytes = static_cast<const std::uint8_t*>(tensor.data());
      attribute.tensor->bytes.assign(bytes, bytes + size);
      return;
    }
    const auto [section, added] =
        sections_.try_emplace({tensor.data(), size}, fmt::format("graph/constant/{}", sections_.size()));
    if (added) writer_.write(section->second, tensor.bytes());
    attribute.tensor->section = section->second;
  }

  SectionWriter& writer_;
  std::map<std::pair<const void*, std::size_t>, std::string> sections_;  // Shared elements are written once.
};

template <std::size_t... kIndices>
std::optional<Op> primitive_named(std::string_view name, std::index_sequence<kIndices...> /*all*/) {
  std::optional<Op> found;
  ((name == std::variant_alternative_t<kIndices, Op>::kName ? void(found.emplace(std::in_place_index<kIndices>))
                                                            : void()),
   ...);
  return found;
}

class GraphReader {
 public:
  explicit GraphReader(const SectionFile& file) : file_(file) {}

  Graph decode_graph(const format::GraphT& table) {
    Graph graph;
    for (const auto& node : table.nodes) {
      std::optional<Precision> precision;
      if (node->precision) precision = decode_enum(*node->precision, Precision::kFp16, file_);
      graph.set_origin({node->origin_name, node->origin_kind}, precision);
      Op op = decode_op(*node);
      if (std::holds_alternative<op::Input>(op)) {
        if (graph.inputs().size() == table.inputs.size()) file_.damaged("an input has no port");
        PortInfo port = decode(*table.inputs[graph.inputs().size()], file_);
        checked([&] { graph.add_input(port.name, port.type, port.dimension_names); });
      } else {
        for (const ValueId value : node->inputs) check_value(graph, value);
        checked([&] { graph.add(std::move(op), node->inputs); });
      }
    }
    for (const auto& port : table.outputs) {
      check_value(graph, port->value);
      checked([&] { graph.add_output(port->name, port->value); });
    }
    return graph;
  }

 private:
  void checked(const auto& change) const {
    try {
      change();
    } catch (const Error& error) {
      file_.damaged(error.what());
    }
  }

  void check_value(const Graph& graph, ValueId value) const {
    if (value < 0 || value >= graph.value_count()) file_.damaged("a value is used before it is made");
  }

  // An attribute that is not stored keeps its default, so a later release may add one.
  Op decode_op(const format::NodeT& table) {
    std::optional<Op> op = primitive_named(table.primitive, std::make_index_sequence<std::variant_size_v<Op>>());
    if (!op) file_.too_new(fmt::format("the primitive \"{}\"", table.primitive));
    std::size_t used = 0;
    int version = 0;
    const auto field = [&]<class Field>(const char* name, Field& value) {
      const auto stored = std::ranges::find(table.attributes, name, [](const auto& entry) { return entry->name; });
      if (stored != table.attributes.end()) {
        this->load(**stored, value);
        ++used;
      } else if (std::is_same_v<Field, Subgraph>) {
        file_.damaged("a subgraph is missing");
      }
    };
    std::visit(
        [&](auto& primitive) {
          version = primitive.kVersion;
          primitive.fields(field);
        },
        *op);
    if (table.version != version) file_.too_new(fmt::format("version {} of \"{}\"", table.version, table.primitive));
    if (used != table.attributes.size()) file_.too_new(fmt::format("a new attribute of \"{}\"", table.primitive));
    return *std::move(op);
  }

  template <class Number>
  void load(const format::AttributeT& attribute, Number& value) {
    if constexpr (std::is_enum_v<Number>) {
      value = decode_enum(attribute.integer, last_of(value), file_);
    } else if constexpr (std::is_floating_point_v<Number>) {
      value = static_cast<Number>(attribute.real.value_or(0));
    } else {
      value = static_cast<Number>(attribute.integer);
    }
  }
  void load(const format::AttributeT& attribute, Fn& fn) {
    const std::optional<Fn> found = function_named(attribute.text);
    if (!found) file_.too_new(fmt::format("the function \"{}\"", attribute.text));
    fn = *found;
  }
  void load(const format::AttributeT& attribute, Ints& values) { values = attribute.integers; }
  void load(const format::AttributeT& attribute, Subgraph& graph) {
    if (!attribute.graph) file_.damaged("a subgraph is missing");
    graph = std::make_shared<const Graph>(decode_graph(*attribute.graph));
  }
  void load(const format::AttributeT& attribute, Tensor& tensor) {
    if (!attribute.tensor) file_.damaged("a constant is missing");
    tensor = decode_tensor(*attribute.tensor);
    const auto is_bool = [](std::byte stored) { return stored <= std::byte{1}; };
    if (tensor.dtype() == DType::kBool && !std::ranges::all_of(tensor.bytes(), is_bool)) {
      file_.damaged("a bool is neither true nor false");
    }
  }

  Tensor decode_tensor(const format::TensorT& table) {
    const TensorType type = decode(*table.type, file_);
    const auto size = table.section.empty() ? table.bytes.size() : file_.size(table.section);
    if (!is_static(type.shape) || size != type.byte_size()) file_.damaged("a constant has the wrong size");
    if (table.section.empty()) {
      Tensor tensor(type);
      std::ranges::copy(std::as_bytes(std::span(table.bytes)), tensor.bytes().begin());
      return tensor;
    }
    std::shared_ptr<Tensor>& elements = sections_[table.section];
    if (!elements) {
      elements = std::make_shared<Tensor>(type);
      file_.read(table.section, elements->bytes());
    }
    return {type, elements->data(), elements};
  }

  const SectionFile& file_;
  std::map<std::string, std::shared_ptr<Tensor>> sections_;
};

}  // namespace

void write_graph(const Graph& graph, SectionWriter& writer) {
  writer.write("graph", bytes_of(pack_table(GraphWriter(writer).encode_graph(graph))));
}

Graph read_graph(const SectionFile& file) {
  return GraphReader(file).decode_graph(unpack_table<format::GraphT>(file.read("graph"), file));
}

}  // namespace kiln
