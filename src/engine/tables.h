// Between the FlatBuffers tables of format.fbs and Kiln's own types.
#pragma once

#include <fmt/format.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/format_generated.h"
#include "engine/sections.h"
#include "kiln/model.h"

namespace kiln {

template <class Table>
flatbuffers::DetachedBuffer pack_table(const Table& table) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(Table::TableType::Pack(builder, &table));
  return builder.Release();
}

inline std::span<const std::byte> bytes_of(const flatbuffers::DetachedBuffer& buffer) {
  return std::as_bytes(std::span(buffer.data(), buffer.size()));
}

template <class Table>
Table unpack_table(std::span<const std::byte> bytes, const SectionFile& file) {
  const auto* data = reinterpret_cast<const std::uint8_t*>(bytes.data());
  // Three tables nest for each level of subgraph, and no table is smaller than four bytes.
  const flatbuffers::Verifier::Options limits{.max_depth = 256,
                                              .max_tables = static_cast<flatbuffers::uoffset_t>(bytes.size() / 4)};
  if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE ||
      !flatbuffers::Verifier(data, bytes.size(), limits).VerifyBuffer<typename Table::TableType>(nullptr)) {
    file.damaged("a table is malformed");
  }
  Table table;
  flatbuffers::GetRoot<typename Table::TableType>(data)->UnPackTo(&table);
  return table;
}

// Appends an empty table to a list.
template <class Table>
Table& add_to(std::vector<std::unique_ptr<Table>>& list) {
  return *list.emplace_back(std::make_unique<Table>());
}

template <class Enum>
Enum decode_enum(std::int64_t number, Enum last, const SectionFile& file) {
  if (number < 0 || number > static_cast<std::int64_t>(last)) file.too_new(fmt::format("the enumerator {}", number));
  return static_cast<Enum>(number);
}

std::unique_ptr<format::TypeT> encode(const TensorType& type);
std::unique_ptr<format::PortT> encode(const PortInfo& port);
TensorType decode(const format::TypeT& type, const SectionFile& file);
PortInfo decode(const format::PortT& port, const SectionFile& file);

}  // namespace kiln
