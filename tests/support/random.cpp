#include "tests/support/random.h"

#include <algorithm>
#include <cmath>

#include "graph/elements.h"

namespace kiln::test {

// SplitMix64. The standard library's distributions differ between its makers, and a seed must mean one test.
std::uint64_t Random::next() {
  std::uint64_t z = state_ += 0x9E3779B97F4A7C15;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}

std::int64_t Random::between(std::int64_t low, std::int64_t high) {
  return low + static_cast<std::int64_t>(next() % static_cast<std::uint64_t>(high - low + 1));
}

double Random::uniform(double low, double high) {
  return low + (high - low) * static_cast<double>(next() >> 11) * 0x1p-53;
}

Tensor Random::tensor(const TensorType& type, double low, double high) {
  std::vector<double> values(element_count(type.shape));
  if (is_float(type.dtype)) {
    std::ranges::generate(values, [&] { return uniform(low, high); });
  } else {
    const Ints range = to_ints(tensor_of({type.dtype, {2}}, {std::ceil(low), std::floor(high)}));
    const std::int64_t least = type.dtype == DType::kBool ? 0 : range[0];
    std::ranges::generate(values, [&] { return static_cast<double>(between(least, range[1])); });
  }
  return tensor_of(type, values);
}

Tensor Random::tensor(const TensorType& type) {
  if (is_float(type.dtype)) return tensor(type, -1, 1);
  return type.dtype >= DType::kUInt8 ? tensor(type, 0, 255) : tensor(type, -128, 127);
}

}  // namespace kiln::test
