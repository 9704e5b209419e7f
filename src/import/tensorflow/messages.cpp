#include "import/tensorflow/messages.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <bit>

#include "graph/infer.h"
#include "import/common/limits.h"
#include "import/common/problems.h"
#include "import/common/protobuf.h"
#include "import/tensorflow/tensorflow_schema.pb.h"
#include "support/files.h"

namespace kiln::tensorflow {
namespace {

namespace protobuf = google::protobuf;

// Up to this size, a tensor is stored whole and by itself.
constexpr std::int64_t kSmallTensor = 4096;

struct FirstError : protobuf::io::ErrorCollector {
  void RecordError(int line, protobuf::io::ColumnNumber /*column*/, absl::string_view message) override {
    if (text.empty()) text = fmt::format("line {}: {}", line + 1, message);
  }
  std::string text;
};

void parse(const std::string& path, bool as_text, protobuf::Message& message) {
  if (!as_text) {
    require(parse_file(path, message), "the file is damaged or cut short; copy or export it again");
    return;
  }
  const MappedFile file(path);
  std::string_view content = file.text();
  if (content.starts_with("\xEF\xBB\xBF")) content.remove_prefix(3);
  FirstError error;
  protobuf::TextFormat::Parser parser;
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(kMaxNesting);
  parser.RecordErrorsTo(&error);
  if (!parser.ParseFromString(content, &message)) throw Error(error.text);
}

template <class Message>
std::shared_ptr<const Message> read_message(const std::string& path, bool as_text) {
  const auto arena = std::make_shared<protobuf::Arena>();
  auto* message = protobuf::Arena::Create<Message>(arena.get());
  parse(path, as_text, *message);
  return {arena, message};
}

Tensor from_bytes(const TensorType& type, const std::string& bytes, const std::shared_ptr<const void>& owner) {
  const std::size_t width = size_of(type.dtype);
  if (bytes.size() % width != 0 || static_cast<std::int64_t>(bytes.size() / width) != element_count(type.shape)) {
    throw Error(fmt::format("{} bytes do not make a tensor of {}", bytes.size(), to_string(type)));
  }
  if (type.dtype == DType::kBool) {
    return converted(from_bytes({DType::kUInt8, type.shape}, bytes, owner), DType::kBool);
  }
  if (std::ssize(bytes) > kSmallTensor) return {type, const_cast<char*>(bytes.data()), owner};
  Tensor tensor(type);
  std::ranges::copy(std::as_bytes(std::span(bytes)), tensor.bytes().begin());
  return tensor;
}

// A list that is too short repeats its last number, or is all zeros.
template <class T>
Value from_list(Graph& graph, const TensorType& type, const auto& numbers) {
  const std::int64_t count = element_count(type.shape);
  require(numbers.size() <= count, "the tensor has more numbers than its shape holds");
  // A long run of repeats is left to the graph, so that it takes no memory here.
  const std::int64_t given = std::max(numbers.size(), 1);
  const bool is_short = count > std::max(kSmallTensor, 8 * given);
  Tensor tensor({type.dtype, is_short ? Shape{given} : type.shape});
  const std::span<T> elements = tensor.elements<T>();
  for (std::int64_t i = 0; i < std::ssize(elements); ++i) {
    const auto number = numbers.empty() ? 0 : numbers[std::min<std::int64_t>(i, numbers.size() - 1)];
    if constexpr (std::is_same_v<T, Half>) {
      elements[i] = std::bit_cast<Half>(static_cast<std::uint16_t>(number));
    } else {
      elements[i] = static_cast<T>(number);
    }
  }
  const Value value = constant(graph, std::move(tensor));
  if (!is_short) return value;
  if (given == 1) return broadcast(reshape(value, Shape{}), ints(graph, type.shape));
  const Value repeats = broadcast(slice(value, 0, given - 1, given), ints(graph, {count - given}));
  return reshape(concat({value, repeats}, 0), type.shape);
}

Value from_list(Graph& graph, const TensorType& type, const pb::Tensor& stored) {
  switch (type.dtype) {
    case DType::kBool:
      return from_list<bool>(graph, type, stored.bool_val());
    case DType::kInt64:
      return from_list<std::int64_t>(graph, type, stored.int64_val());
    case DType::kUInt32:
      return from_list<std::uint32_t>(graph, type, stored.uint32_val());
    case DType::kUInt64:
      return from_list<std::uint64_t>(graph, type, stored.uint64_val());
    case DType::kFloat16:
      return from_list<Half>(graph, type, stored.half_val());
    case DType::kFloat32:
      return from_list<float>(graph, type, stored.float_val());
    case DType::kFloat64:
      return from_list<double>(graph, type, stored.double_val());
    default:
      return cast(from_list<std::int32_t>(graph, {DType::kInt32, type.shape}, stored.int_val()), type.dtype);
  }
}

void add_functions(const pb::Attribute& attribute, std::vector<std::string>& names) {
  if (attribute.has_func()) names.push_back(attribute.func().name());
  for (const pb::FunctionName& function : attribute.list().func()) names.push_back(function.name());
}

}  // namespace

std::shared_ptr<const pb::Graph> read_graph(const std::string& path, bool as_text) {
  return read_message<pb::Graph>(path, as_text);
}

std::shared_ptr<const pb::SavedModel> read_saved_model(const std::string& path, bool as_text) {
  return read_message<pb::SavedModel>(path, as_text);
}

std::optional<DType> StatedType::dtype() const {
  constexpr std::pair<int, DType> kTypes[] = {
      {pb::DT_BOOL, DType::kBool},     {pb::DT_INT8, DType::kInt8},     {pb::DT_INT16, DType::kInt16},
      {pb::DT_INT32, DType::kInt32},   {pb::DT_INT64, DType::kInt64},   {pb::DT_UINT8, DType::kUInt8},
      {pb::DT_UINT16, DType::kUInt16}, {pb::DT_UINT32, DType::kUInt32}, {pb::DT_UINT64, DType::kUInt64},
      {pb::DT_HALF, DType::kFloat16},  {pb::DT_FLOAT, DType::kFloat32}, {pb::DT_DOUBLE, DType::kFloat64},
      {pb::DT_QINT8, DType::kInt8},    {pb::DT_QUINT8, DType::kUInt8},
  };
  for (const auto& [stated, dtype] : kTypes) {
    if (number == stated || number == stated + 100) return dtype;
  }
  return std::nullopt;
}

DType StatedType::supported() const {
  if (const auto result = dtype()) return *result;
  throw Unsupported("the type " + name() + " is not supported", "bool, integers, float16, float32, float64");
}

std::string StatedType::name() const {
  if (!pb::DataType_IsValid(number)) return fmt::format("number {}", number);
  return absl::AsciiStrToLower(pb::DataType_Name(number).substr(3));
}

std::optional<Shape> stated_shape(const pb::Shape& shape) {
  if (shape.unknown_rank()) return std::nullopt;
  Shape sizes;
  for (const pb::Shape::Dim& dim : shape.dim()) sizes.push_back(std::max(dim.size(), kUnknown));
  return sizes;
}

const pb::Attribute* Attributes::find(std::string_view name) const {
  if (node_ == nullptr) return nullptr;
  const auto entry = std::ranges::find(node_->attr(), name, &pb::Node::Entry::key);
  return entry == node_->attr().end() ? nullptr : &entry->value();
}

const pb::Attribute* Attributes::find(std::string_view name, int kind, bool optional) const {
  const pb::Attribute* attribute = find(name);
  if (attribute == nullptr ? optional : attribute->value_case() == kind) return attribute;
  throw Error("the attribute " + quote(name) + (attribute == nullptr ? " is missing" : " has the wrong type"));
}

bool Attributes::flag(std::string_view name, bool fallback) const {
  const pb::Attribute* attribute = find(name, pb::Attribute::kB, true);
  return attribute != nullptr ? attribute->b() : fallback;
}

std::int64_t Attributes::integer(std::string_view name, std::optional<std::int64_t> fallback) const {
  const pb::Attribute* attribute = find(name, pb::Attribute::kI, fallback.has_value());
  return attribute != nullptr ? attribute->i() : *fallback;
}

double Attributes::real(std::string_view name, std::optional<double> fallback) const {
  const pb::Attribute* attribute = find(name, pb::Attribute::kF, fallback.has_value());
  return attribute != nullptr ? attribute->f() : *fallback;
}

std::string Attributes::text(std::string_view name, std::optional<std::string_view> fallback) const {
  const pb::Attribute* attribute = find(name, pb::Attribute::kS, fallback.has_value());
  return attribute != nullptr ? attribute->s() : std::string(*fallback);
}

DType Attributes::dtype(std::string_view name, std::optional<DType> fallback) const {
  const pb::Attribute* attribute = find(name, pb::Attribute::kType, fallback.has_value());
  return attribute != nullptr ? StatedType{attribute->type()}.supported() : *fallback;
}

Ints Attributes::integers(std::string_view name) const {
  const pb::Attribute* attribute = find(name);
  return attribute != nullptr ? Ints(attribute->list().i().begin(), attribute->list().i().end()) : Ints();
}

std::vector<double> Attributes::reals(std::string_view name) const {
  const pb::Attribute* attribute = find(name);
  if (attribute == nullptr) return {};
  return {attribute->list().f().begin(), attribute->list().f().end()};
}

std::vector<std::string> Attributes::texts(std::string_view name) const {
  const pb::Attribute* attribute = find(name);
  if (attribute == nullptr) return {};
  const auto& texts = attribute->has_tensor() ? attribute->tensor().string_val() : attribute->list().s();
  return {texts.begin(), texts.end()};
}

std::optional<StatedType> Attributes::type(std::string_view name, int index) const {
  const pb::Attribute* attribute = find(name);
  if (attribute == nullptr) return std::nullopt;
  if (attribute->has_type()) return StatedType{attribute->type()};
  if (index < attribute->list().type_size()) return StatedType{attribute->list().type(index)};
  return std::nullopt;
}

std::optional<Shape> Attributes::shape(std::string_view name, int index) const {
  const pb::Attribute* attribute = find(name);
  if (attribute == nullptr) return std::nullopt;
  if (attribute->has_shape()) return stated_shape(attribute->shape());
  if (index < attribute->list().shape_size()) return stated_shape(attribute->list().shape(index));
  return std::nullopt;
}

std::vector<std::string> Attributes::functions(std::string_view name) const {
  std::vector<std::string> names;
  if (const pb::Attribute* attribute = find(name)) add_functions(*attribute, names);
  return names;
}

std::vector<std::string> Attributes::all_functions() const {
  std::vector<std::string> names;
  if (node_ == nullptr) return names;
  for (const pb::Node::Entry& entry : node_->attr()) {
    if (!entry.key().starts_with('_')) add_functions(entry.value(), names);
  }
  return names;
}

StatedType Attributes::tensor_type(std::string_view name) const {
  return {find(name, pb::Attribute::kTensor, false)->tensor().dtype()};
}

Value Attributes::tensor(std::string_view name, Graph& graph, const std::shared_ptr<const void>& owner) const {
  const pb::Tensor& stored = find(name, pb::Attribute::kTensor, false)->tensor();
  const std::optional<Shape> shape = stated_shape(stored.tensor_shape());
  require(shape && is_static(*shape), "the tensor has no fixed shape");
  const TensorType type{tensor_type(name).supported(), *shape};
  check_type(type);
  if (stored.tensor_content().empty()) return from_list(graph, type, stored);
  return constant(graph, from_bytes(type, stored.tensor_content(), owner));
}

}  // namespace kiln::tensorflow
