#include "engine/sections.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

#include "engine/tables.h"
#include "graph/check.h"
#include "kiln/engine.h"
#include "kiln/version.h"
#include "support/hash.h"

namespace kiln {
namespace {

static_assert(std::endian::native == std::endian::little, "engine files are little-endian");

using Magic = std::array<char, 8>;
// As PNG's, it shows up a transfer that drops the high bit or changes line endings.
constexpr Magic kMagic = {'\x89', 'K', 'I', 'L', 'N', '\r', '\n', '\x1a'};
constexpr std::uint64_t kFormat = 1;
constexpr std::size_t kAlignment = 64;

struct Header {
  Magic magic = kMagic;
  std::uint64_t format = kFormat;
};

struct Trailer {
  SectionExtent index;
  Magic magic = kMagic;
};

template <class Record>
Record read_record(const InputFile& file, std::uint64_t offset) {
  Record record;
  file.read(offset, std::as_writable_bytes(std::span(&record, 1)));
  return record;
}

bool starts_with_magic(const InputFile& file) {
  return file.size() >= sizeof(Magic) && read_record<Magic>(file, 0) == kMagic;
}

}  // namespace

bool is_engine_file(const std::string& path) {
  try {
    return starts_with_magic(InputFile(path));
  } catch (const Error&) {
    return false;
  }
}

SectionFileWriter::SectionFileWriter(const std::string& path) : file_(path) {
  const Header header;
  file_.write(std::as_bytes(std::span(&header, 1)));
}

SectionExtent SectionFileWriter::append(std::span<const std::byte> bytes) {
  static constexpr std::array<std::byte, kAlignment> kZeros{};
  file_.write(std::span(kZeros).first((kAlignment - file_.size() % kAlignment) % kAlignment));
  const SectionExtent extent{file_.size(), bytes.size(), hash_bytes(bytes)};
  file_.write(bytes);
  return extent;
}

void SectionFileWriter::write(const std::string& name, std::span<const std::byte> bytes) {
  ensure(sections_.emplace(name, append(bytes)).second, "an engine section is written twice");
}

void SectionFileWriter::commit() {
  format::IndexT index;
  for (const auto& [name, extent] : sections_) {
    add_to(index.sections) = {.name = name, .offset = extent.offset, .size = extent.size, .checksum = extent.checksum};
  }
  const Trailer trailer{append(bytes_of(pack_table(index)))};
  file_.write(std::as_bytes(std::span(&trailer, 1)));
  file_.commit();
}

SectionFile::SectionFile(const std::string& path, bool preload) : file_(path) {
  if (!starts_with_magic(file_)) {
    throw Error(fmt::format("{}: is not a Kiln engine\n  hint: `kiln build` makes one from a model file", path));
  }
  constexpr std::string_view kTruncated = "it is truncated, or its end is overwritten";
  if (file_.size() < sizeof(Header) + sizeof(Trailer)) damaged(kTruncated);
  if (const auto header = read_record<Header>(file_, 0); header.format != kFormat) {
    too_new(fmt::format("format {}", header.format));
  }
  const std::uint64_t end = file_.size() - sizeof(Trailer);
  const auto trailer = read_record<Trailer>(file_, end);
  if (trailer.magic != kMagic) damaged(kTruncated);
  if (preload) {
    preloaded_.resize(end);
    file_.read(0, preloaded_);
  }

  const auto inside = [&](const SectionExtent& extent) {
    if (extent.offset > end || extent.size > end - extent.offset) damaged("a section lies outside it");
    return extent;
  };
  std::vector<std::byte> bytes(inside(trailer.index).size);
  read_checked("index", trailer.index, bytes);
  for (const auto& section : unpack_table<format::IndexT>(bytes, *this).sections) {
    sections_[section->name] = inside({section->offset, section->size, section->checksum});
  }
}

std::optional<std::size_t> SectionFile::size(const std::string& name) const {
  const auto found = sections_.find(name);
  return found == sections_.end() ? std::nullopt : std::optional(found->second.size);
}

void SectionFile::read(const std::string& name, std::span<std::byte> into) const {
  if (size(name) != into.size()) damaged(fmt::format("section \"{}\" is missing or has the wrong size", name));
  read_checked(name, sections_.at(name), into);
}

std::vector<std::byte> SectionFile::read(const std::string& name) const {
  std::vector<std::byte> bytes(size(name).value_or(0));
  read(name, bytes);
  return bytes;
}

void SectionFile::read_checked(const std::string& name, const SectionExtent& extent, std::span<std::byte> into) const {
  if (preloaded_.empty()) {
    if (file_.size_changed()) {
      throw Error(
          fmt::format("{}: was overwritten after the engine was loaded, which now needs more of it\n  hint: load it "
                      "again; replace engine files by renaming, or load them with `preload`",
                      path()));
    }
    file_.read(extent.offset, into);
  } else {
    std::ranges::copy(std::span(preloaded_).subspan(extent.offset, extent.size), into.begin());
  }
  if (hash_bytes(into) != extent.checksum) damaged(fmt::format("section \"{}\" fails its checksum", name));
}

std::vector<std::string> SectionFile::names() const {
  std::vector<std::string> names;
  names.reserve(sections_.size());
  for (const auto& [name, extent] : sections_) names.push_back(name);
  return names;
}

void SectionFile::damaged(std::string_view how) const {
  throw Error(fmt::format("{}: the engine file is damaged: {}\n  hint: copy or build it again", path(), how));
}

void SectionFile::too_new(std::string_view what) const {
  throw Error(
      fmt::format("{}: the engine uses {}, which Kiln {} does not know\n  hint: upgrade Kiln, or build it again",
                  path(), what, kVersion));
}

}  // namespace kiln
