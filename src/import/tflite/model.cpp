#include "import/tflite/model.h"

#include <fmt/format.h>

#include <algorithm>

#include "graph/infer.h"
#include "import/common/arrange.h"
#include "import/common/constants.h"
#include "import/common/problems.h"

namespace kiln::tflite {
namespace {

template <class T>
const T& entry(const flatbuffers::Vector<flatbuffers::Offset<T>>* list, std::int64_t index, std::string_view what) {
  if (!list || index < 0 || index >= list->size())
    throw Error(fmt::format("the file is damaged: it has no {} {}", what, index));
  return *list->Get(index);
}

DType dtype_of(file::ElementType type) {
  using enum DType;
  return choose<DType>("the element type", file::EnumNameElementType(type),
                       {{"FLOAT32", kFloat32},
                        {"FLOAT16", kFloat16},
                        {"FLOAT64", kFloat64},
                        {"BOOL", kBool},
                        {"INT8", kInt8},
                        {"INT16", kInt16},
                        {"INT32", kInt32},
                        {"INT64", kInt64},
                        {"UINT8", kUInt8},
                        {"UINT16", kUInt16},
                        {"UINT32", kUInt32},
                        {"UINT64", kUInt64}});
}

struct Scaling {
  Value scale;
  Value zero_point;
};

// Nothing unless the tensor is quantised.
std::optional<Scaling> scaling_of(const file::TensorInfo& tensor, Value x) {
  const DType dtype = dtype_of(tensor.type());
  const file::Quantization* quantization = tensor.quantization();
  if (!quantization || is_float(dtype) || dtype == DType::kBool) return std::nullopt;
  require(quantization->scheme() == 0, "blockwise and custom quantisation are not supported");
  if (!quantization->scale() || quantization->scale()->empty()) return std::nullopt;

  const std::vector<double> scales(quantization->scale()->begin(), quantization->scale()->end());
  if (scales == std::vector{0.0} && dtype == DType::kInt32) return std::nullopt;  // Plain integers, to some writers.
  require(std::ranges::all_of(scales, [](double scale) { return scale > 0; }), "a quantisation scale is not positive");
  Ints zeros = ints_of(quantization->zero_point());
  if (zeros.empty()) zeros = {0};
  const auto spread = [&](Value list) {
    if (list.dim(0) == 1) return constant(*x.graph, list.constant()->reshaped({}));
    // Old converters gave a bias the axis of its weights.
    const std::int64_t axis = x.rank() == 1 ? 0 : quantization->axis();
    require(x.dim(axis) == list.dim(0), "the quantisation does not have one entry for each channel");
    return along_axis(list, axis, x.rank());
  };
  return Scaling{spread(floats(*x.graph, {std::ssize(scales)}, scales)),
                 spread(constant(*x.graph, converted(tensor_of(zeros), dtype)))};
}

}  // namespace

ModelView::ModelView(const std::string& path) : file_(path) {
  const auto* start = reinterpret_cast<const std::uint8_t*>(file_.bytes().data());
  flatbuffers::Verifier::Options limits;
  limits.max_tables = 10'000'000;
  flatbuffers::Verifier verifier(start, std::min<std::size_t>(file_.bytes().size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1),
                                 limits);
  require(file::VerifyModelBuffer(verifier),
          "this TensorFlow Lite file is damaged or cut short; copy or convert it again");
  model_ = file::GetModel(start);
  require(model_->version() == 3, fmt::format("its schema is version {}, and Kiln reads version 3", model_->version()));
}

const file::Subgraph& ModelView::subgraph(std::int64_t index) const {
  return entry(model_->subgraphs(), index, "subgraph");
}

std::string ModelView::operator_name(const file::Operator& node) const {
  const file::OperatorCode& code = entry(model_->codes(), node.code(), "operator code");
  const auto builtin = std::max(code.builtin(), static_cast<file::Builtin>(code.short_builtin()));
  if (builtin == file::Builtin::CUSTOM && code.custom()) return code.custom()->str();
  const std::string name = file::EnumNameBuiltin(builtin);
  return name.empty() ? fmt::format("built-in operator {}", static_cast<int>(builtin)) : name;
}

std::span<const std::byte> ModelView::bytes_of(const file::TensorInfo& tensor) const {
  if (tensor.buffer() == 0) return {};
  const file::Buffer& buffer = entry(model_->buffers(), tensor.buffer(), "buffer");
  if (buffer.offset() <= 1)
    return buffer.data() ? std::as_bytes(std::span(buffer.data()->data(), buffer.data()->size()))
                         : std::span<const std::byte>();
  const std::span<const std::byte> whole = file_.bytes();
  require(buffer.offset() <= whole.size() && buffer.size() <= whole.size() - buffer.offset(), "the file is cut short");
  return whole.subspan(buffer.offset(), buffer.size());
}

Tensor ModelView::data(const file::TensorInfo& tensor) const {
  if (tensor.sparsity())
    throw Unsupported("sparse weights are not supported", "", "convert the model without sparsity");
  const TensorType type = {dtype_of(tensor.type()), ints_of(tensor.shape())};
  check_type(type);
  const std::span<const std::byte> bytes = bytes_of(tensor);
  require(is_static(type.shape) && bytes.size() == type.byte_size(),
          "the file is damaged: a constant's data does not fit its shape");
  Tensor result({type.dtype == DType::kBool ? DType::kUInt8 : type.dtype, type.shape});
  std::ranges::copy(bytes, result.bytes().begin());
  return converted(result, type.dtype);
}

const file::TensorInfo& tensor_at(const file::Subgraph& subgraph, std::int64_t index) {
  return entry(subgraph.tensors(), index, "tensor");
}

TensorType type_of(const file::TensorInfo& tensor) {
  const Shape free = ints_of(tensor.free_shape());
  return {dtype_of(tensor.type()), free.empty() ? ints_of(tensor.shape()) : free};
}

Value to_real(Value stored, const file::TensorInfo& tensor) {
  const std::optional<Scaling> scaling = scaling_of(tensor, stored);
  return scaling ? apply(op::Dequantize{}, {stored, scaling->scale, scaling->zero_point}) : stored;
}

Value to_stored(Value real, const file::TensorInfo& tensor) {
  const std::optional<Scaling> scaling = scaling_of(tensor, real);
  if (!scaling) return folded(cast(real, dtype_of(tensor.type())));
  return apply(op::Quantize{}, {cast(real, DType::kFloat32), scaling->scale, scaling->zero_point});
}

}  // namespace kiln::tflite
