// Seeded random numbers and tensors.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "kiln/tensor.h"

namespace kiln::test {

class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::int64_t between(std::int64_t low, std::int64_t high);  // Both included.
  double uniform(double low, double high);
  bool chance(double probability) { return uniform(0, 1) < probability; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  // Uniform in [low, high]. Integers and bools keep to the whole numbers there that their type holds.
  Tensor tensor(const TensorType& type, double low, double high);
  // Floats in [-1, 1], and integers over all of int8 or uint8.
  Tensor tensor(const TensorType& type);

 private:
  std::uint64_t next();

  std::uint64_t state_;
};

}  // namespace kiln::test
