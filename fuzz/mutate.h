// Changes that keep a file's syntax, so that it gets past its parser and into Kiln.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <random>
#include <string>

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

namespace kiln::fuzz {

using Dice = std::minstd_rand;

// libFuzzer's own changes, which draw on the values that the code compared.
inline std::string mutate_bytes(std::string bytes, Dice& /*dice*/) {
  const std::size_t size = bytes.size();
  bytes.resize(size + 32);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

// A small number, or one beside a power of two at which arithmetic tends to overflow.
inline std::int64_t awkward_integer(Dice& dice) {
  constexpr std::array kBits = {8, 16, 24, 30, 31, 32, 40, 48, 62, 63};
  if (dice() % 3 != 0) return static_cast<std::int64_t>(dice() % 14) - 4;
  const std::uint64_t near = (std::uint64_t{1} << kBits[dice() % kBits.size()]) - dice() % 2;
  return static_cast<std::int64_t>(dice() % 4 == 0 ? -near : near);
}

inline float awkward_real(Dice& dice) {
  using Limits = std::numeric_limits<float>;
  constexpr std::array kValues = {0.F, 0.5F, 1.F, 1e-30F, 1e10F, 1e30F, Limits::infinity(), Limits::quiet_NaN()};
  const float value = kValues[dice() % kValues.size()];
  return dice() % 3 == 0 ? -value : value;
}

std::string mutate_json(std::string text, Dice& dice);
std::string mutate_protobuf(std::string bytes, Dice& dice);  // Of any schema.

}  // namespace kiln::fuzz
