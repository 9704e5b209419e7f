// Every generated FlatBuffers header includes this. The verifier checks only that a vector is aligned to 4 bytes, so
// in a damaged file a vector of int64 may be misaligned, and must not be read through a typed pointer.
#pragma once

#include <flatbuffers/flatbuffers.h>

#include <cstdint>
#include <cstring>

template <>
struct flatbuffers::IndirectHelper<std::int64_t> {
  using return_type = std::int64_t;
  using mutable_return_type = std::int64_t;
  static constexpr std::size_t element_stride = sizeof(std::int64_t);

  static std::int64_t Read(const std::uint8_t* elements, std::size_t index) {
    std::int64_t value = 0;
    std::memcpy(&value, elements + index * element_stride, sizeof value);
    return EndianScalar(value);
  }
};
