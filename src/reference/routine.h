// A primitive made ready for operands of known types. Running it allocates nothing, and can be split over threads.
//
// evaluate() is built on routines, and the CPU back end borrows those for which it has nothing faster.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "graph/graph.h"
#include "kiln/error.h"

namespace kiln::reference {

struct Signature {
  // Only those that decide the result's shape need their elements; the data of the others may be null.
  std::span<const Tensor> operands;
  std::span<const TensorType> results;

  const Shape& shape(std::size_t operand) const { return operands[operand].shape(); }
  const TensorType& result() const { return results.front(); }
};

struct Buffers {
  const void* const* operands = nullptr;
  void* const* results = nullptr;
  void* scratch = nullptr;  // Aligned to 64 bytes, and the calling thread's own.
};

struct Routine {
  std::int64_t tasks = 0;  // Independent of each other.
  std::int64_t cost = 1;   // Roughly, the elements that a task reads.
  std::size_t scratch_bytes = 0;
  std::function<void(const Buffers&, std::int64_t begin, std::int64_t end)> run;
};

// What a routine throws when it meets an index that is out of range.
class IndexError : public Error {
 public:
  using Error::Error;
};

// For every primitive but Input, Constant, ShapeOf, NonZero, If and Loop.
Routine prepare(const Op& op, const Signature& signature);

}  // namespace kiln::reference
