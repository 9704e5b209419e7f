// Elementwise primitives over one shape, run a block at a time so that what passes between them stays in cache.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "reference/routine.h"
#include "reference/rows.h"
#include "reference/strided_copy.h"

namespace kiln::reference {

// Elementwise, Cast, Quantize and Dequantize.
bool is_pointwise(const Op& op);

class Formula {
 public:
  using Term = int;

  explicit Formula(Shape shape, RowTable rows = {}) : shape_(std::move(shape)), rows_(rows) {}

  // The routine's operand number `index`, broadcast to the formula's shape.
  Term operand(int index, const TensorType& type);
  Term apply(const Op& op, std::span<const Term> arguments);
  // The routine's result is the term that was applied last. Each element is a task.
  Routine routine() const;

 private:
  struct Instruction {
    DType dtype{};
    RowFunction row = nullptr;  // Null for an operand.
    std::vector<Term> arguments;
    int operand = 0;
    std::optional<StridedCopy> expansion;  // For an operand that is broadcast.
    bool uniform = false;                  // The same in every block.
    std::size_t slot = 0;                  // Where its block lies in the scratch memory.
  };

  Term add(Instruction instruction);
  Term converted(Term term, DType to);
  void run(const Buffers& buffers, std::int64_t begin, std::int64_t end) const;

  Shape shape_;
  RowTable rows_;
  std::vector<Instruction> instructions_;
  std::size_t slot_bytes_ = 0;
};

}  // namespace kiln::reference
