#include "import/tensorflow/bundle.h"

#include <absl/crc/crc32c.h>
#include <fmt/format.h>
#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "graph/infer.h"
#include "import/common/problems.h"
#include "import/tensorflow/messages.h"
#include "import/tensorflow/tensorflow_schema.pb.h"
#include "support/files.h"

namespace kiln::tensorflow {
namespace {

using Entries = std::map<std::string, std::string>;

void require_sound(bool holds) {
  require(holds, "the index of the variables is damaged; copy or export the model again");
}

// TensorFlow stores its checksums rotated and offset.
std::uint32_t masked_checksum(std::string_view bytes) {
  return std::rotr(static_cast<std::uint32_t>(absl::ComputeCrc32c(bytes)), 15) + 0xA282EAD8U;
}

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  bool done() const { return rest_.empty(); }

  std::string_view take(std::uint64_t count) {
    require_sound(count <= rest_.size());
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::uint64_t varint() {
    constexpr std::size_t kLongest = 10;
    google::protobuf::io::CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(rest_.data()),
                                                  static_cast<int>(std::min(rest_.size(), kLongest)));
    std::uint64_t value = 0;
    require_sound(stream.ReadVarint64(&value));
    take(stream.CurrentPosition());
    return value;
  }

  std::uint32_t word() {
    std::uint32_t value = 0;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

 private:
  std::string_view rest_;
};

// The index is a LevelDB table. A handle gives a block's offset and size; a block holds keys, each stored as what it
// adds to the one before, then offsets for seeking, a byte for its compression and a checksum.
Entries read_block(std::string_view table, Reader handle, std::uint64_t& budget) {
  Reader reader(table);
  reader.take(handle.varint());
  const std::string_view block = reader.take(handle.varint());
  require(reader.take(1)[0] == 0, "the index of the variables is compressed, which TensorFlow never does");
  require_sound(reader.word() == masked_checksum({block.data(), block.size() + 1}) && block.size() >= 4);
  const std::uint64_t trailer = (Reader(block.substr(block.size() - 4)).word() + std::uint64_t{1}) * 4;
  require_sound(trailer <= block.size() && block.size() <= budget);
  budget -= block.size();

  Entries entries;
  std::string key;
  for (Reader rows(block.substr(0, block.size() - trailer)); !rows.done();) {
    const std::uint64_t shared = rows.varint();
    const std::uint64_t added = rows.varint();
    const std::uint64_t size = rows.varint();
    require_sound(shared <= key.size() && shared <= budget);
    budget -= shared;
    key.resize(shared);
    key += rows.take(added);
    entries[key] = rows.take(size);
  }
  return entries;
}

Entries read_table(std::string_view table) {
  constexpr std::size_t kFooterSize = 48;
  require_sound(table.size() >= kFooterSize && table.ends_with("\x57\xFB\x80\x8B\x24\x75\x47\xDB"));
  Reader footer(table.substr(table.size() - kFooterSize));
  footer.varint();  // The handle of a block that checkpoints leave empty.
  footer.varint();
  std::uint64_t budget = table.size() * 32;  // Only 16 keys in a row share their beginnings.
  Entries entries;
  for (const auto& [last_key, handle] : read_block(table, footer, budget)) {
    entries.merge(read_block(table, Reader(handle), budget));
  }
  return entries;
}

// A signed number, written so that the bytes sort as the numbers do: n bytes start with n copies of the inverted sign.
std::string ordered(std::int64_t number) {
  const int length = std::bit_width(static_cast<std::uint64_t>(number < 0 ? ~number : number)) / 7 + 1;
  const std::uint64_t bits = static_cast<std::uint64_t>(number) ^ (((std::uint64_t{1} << length) - 1) << (7 * length));
  std::string bytes;
  for (int i = length - 1; i >= 0; --i) bytes += static_cast<char>(bits >> (8 * i));
  return bytes;
}

struct Part {
  std::string key;
  Ints start;
  Shape shape;
};

Part part_of(const std::string& key, const Shape& whole, const pb::BundleEntry::Slice& slice) {
  require_sound(slice.extent_size() == std::ssize(whole) && !whole.empty());
  Part part{'\0' + key + '\0' + '\1' + '\1' + static_cast<char>(whole.size())};
  for (const pb::BundleEntry::Extent& extent : slice.extent()) {
    const std::int64_t size = whole[part.shape.size()];
    const std::int64_t length = extent.has_length() ? extent.length() : size;
    require_sound(length >= 0 && extent.start() >= 0 && extent.start() <= size - length);
    part.key += ordered(extent.start()) + ordered(extent.has_length() ? length : -1);
    part.start.push_back(extent.start());
    part.shape.push_back(length);
  }
  return part;
}

void copy_into(Tensor& whole, const Tensor& part, const Ints& start) {
  const Ints strides = dense_strides(whole.shape());
  const std::size_t width = size_of(whole.dtype());
  const std::int64_t row = part.shape().back();
  for (std::int64_t first = 0, count = part.size(); first < count; first += row) {
    std::int64_t offset = 0;
    std::int64_t rest = first;
    for (int axis = part.type().rank() - 1; axis >= 0; rest /= part.shape()[axis--]) {
      offset += (start[axis] + rest % part.shape()[axis]) * strides[axis];
    }
    std::memcpy(&whole.bytes()[offset * width], &part.bytes()[first * width], row * width);
  }
}

pb::BundleEntry find_entry(const Entries& entries, const std::string& key) {
  const auto found = entries.find(key);
  require(found != entries.end(), "the checkpoint has no tensor " + quote(key));
  pb::BundleEntry entry;
  require_sound(entry.ParseFromString(found->second));
  return entry;
}

TensorType type_of(const pb::BundleEntry& entry) {
  const std::optional<Shape> shape = stated_shape(entry.shape());
  require_sound(shape && is_static(*shape));
  const TensorType type{StatedType{entry.dtype()}.supported(), *shape};
  check_type(type);
  return type;
}

Tensor read_stored(const pb::BundleEntry& entry, const std::string& prefix, int shard_count) {
  const TensorType type = type_of(entry);
  const auto width = static_cast<std::int64_t>(size_of(type.dtype));
  require_sound(entry.offset() >= 0 && entry.size() % width == 0 && entry.size() / width == element_count(type.shape));
  const InputFile file(fmt::format("{}.data-{:05}-of-{:05}", prefix, entry.shard_id(), shard_count));
  const std::string damaged = file.path() + " is damaged or cut short; copy or export the model again";
  require(static_cast<std::uint64_t>(entry.offset()) + entry.size() <= file.size(), damaged);
  Tensor tensor({type.dtype == DType::kBool ? DType::kUInt8 : type.dtype, type.shape});
  file.read(entry.offset(), tensor.bytes());
  require(masked_checksum({static_cast<const char*>(tensor.data()), tensor.bytes().size()}) == entry.crc32c(), damaged);
  return converted(tensor, type.dtype);
}

}  // namespace

Bundle::Bundle(std::string prefix) : prefix_(std::move(prefix)), entries_(read_table(read_file(prefix_ + ".index"))) {
  pb::BundleHeader header;
  require_sound(entries_.contains("") && header.ParseFromString(entries_.at("")));
  require(header.endianness() == 0, "the variables are big-endian; export the model on a little-endian machine");
  shard_count_ = header.num_shards();
}

Tensor Bundle::read(const std::string& key) const {
  const pb::BundleEntry entry = find_entry(entries_, key);
  if (entry.slices().empty()) return read_stored(entry, prefix_, shard_count_);

  const TensorType type = type_of(entry);
  std::vector<std::pair<Tensor, Ints>> parts;
  std::int64_t missing = element_count(type.shape);
  for (const pb::BundleEntry::Slice& slice : entry.slices()) {
    const Part part = part_of(key, type.shape, slice);
    Tensor stored = read_stored(find_entry(entries_, part.key), prefix_, shard_count_);
    missing -= stored.size();
    require_sound(stored.type() == TensorType{type.dtype, part.shape} && missing >= 0);
    parts.emplace_back(std::move(stored), part.start);
  }
  require_sound(missing == 0);
  Tensor whole = filled(type, 0);
  for (const auto& [part, start] : parts) copy_into(whole, part, start);
  return whole;
}

}  // namespace kiln::tensorflow
