#include "kiln/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <numeric>

#include "graph/infer.h"
#include "reference/evaluate.h"
#include "support/files.h"

namespace kiln {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

struct NpyHeader {
  TensorType type;
  bool big_endian = false;
  bool fortran_order = false;
};

// NumPy's code for a type, without its byte order: "f4".
std::string code_of(DType dtype) { return fmt::format("{}{}", name_of(dtype).front(), size_of(dtype)); }

std::string_view skip(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

// The header is a Python dictionary. Returns what follows a key of it.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t at = header.find(key);
  if (at == std::string_view::npos) throw Error(fmt::format("its header has no '{}'", key));
  return skip(header.substr(at + key.size()), "'\": ");
}

DType parse_type(std::string_view code) {
  for (int number = 0; number <= static_cast<int>(DType::kFloat64); ++number) {
    if (code_of(static_cast<DType>(number)) == skip(code, "<>|=")) return static_cast<DType>(number);
  }
  throw Error(
      fmt::format("its type '{}' is not supported\n  supported: bool, integers, float16, float32, float64", code));
}

Shape parse_shape(std::string_view text) {
  Shape shape;
  for (text = skip(text, "( "); !text.starts_with(')'); text = skip(text, "L, ")) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), shape.emplace_back());
    if (error != std::errc() || shape.back() < 0) throw Error("its header has a malformed shape");
    text = {end, text.end()};
  }
  return shape;
}

NpyHeader parse_header(std::string_view text) {
  const std::string_view descr = value_of(text, "descr");
  NpyHeader header{{parse_type(descr.substr(0, descr.find_first_of("'\""))), parse_shape(value_of(text, "shape"))},
                   descr.starts_with('>'),
                   value_of(text, "fortran_order").starts_with("True")};
  check_type(header.type);
  return header;
}

Tensor parse_npy(std::string_view bytes) {
  if (!bytes.starts_with(kMagic)) {
    throw Error(bytes.starts_with("PK") ? "it is a .npz archive\n  hint: save one array with numpy.save"
                                        : "it is not a .npy file\n  hint: save the array with numpy.save");
  }
  const auto take = [&](std::size_t count) {
    if (count > bytes.size()) throw Error(fmt::format("it is truncated: {} more bytes are due", count - bytes.size()));
    const std::string_view taken = bytes.substr(0, count);
    bytes.remove_prefix(count);
    return taken;
  };
  const char major_version = take(kMagic.size() + 2)[kMagic.size()];
  std::uint32_t header_size = 0;
  std::ranges::copy(take(major_version == 1 ? 2 : 4), reinterpret_cast<char*>(&header_size));
  NpyHeader header = parse_header(take(header_size));
  const std::string_view elements = take(header.type.byte_size());

  if (header.fortran_order) std::ranges::reverse(header.type.shape);
  Tensor tensor(header.type);
  std::ranges::copy(elements, static_cast<char*>(tensor.data()));
  const std::span<std::byte> data = tensor.bytes();
  if (header.big_endian) {
    const std::size_t width = size_of(tensor.dtype());
    for (std::size_t at = 0; at < data.size(); at += width) std::ranges::reverse(data.subspan(at, width));
  }
  if (tensor.dtype() == DType::kBool) {
    for (std::byte& value : data) value = std::min(value, std::byte{1});
  }
  if (!header.fortran_order) return tensor;
  Ints reversal(tensor.shape().size());
  std::iota(reversal.rbegin(), reversal.rend(), 0);
  return evaluate(op::Transpose{reversal}, std::span(&tensor, 1)).front();
}

}  // namespace

Tensor read_npy(const std::string& path) {
  const MappedFile file(path);
  try {
    return parse_npy(file.text());
  } catch (const Error& error) {
    throw Error(fmt::format("{}: cannot read the array: {}", path, error.what()));
  }
}

void write_npy(const std::string& path, const Tensor& tensor) {
  std::string shape;
  for (const std::int64_t size : tensor.shape()) shape += fmt::format("{},", size);
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                   size_of(tensor.dtype()) == 1 ? '|' : '<', code_of(tensor.dtype()), shape);
  constexpr std::int64_t kPreamble = 10;
  header.resize(round_up(kPreamble + std::ssize(header) + 1, 64) - kPreamble, ' ');
  header.back() = '\n';

  AtomicWriter writer(path);
  writer.write(std::string(kMagic) + '\1' + '\0' + static_cast<char>(header.size() & 0xFF) +
               static_cast<char>(header.size() >> 8) + header);
  writer.write(tensor.bytes());
  writer.commit();
}

}  // namespace kiln
