#include "reference/formula.h"

#include <algorithm>
#include <array>

namespace kiln::reference {
namespace {

constexpr std::int64_t kBlock = 512;

}  // namespace

bool is_pointwise(const Op& op) {
  return std::holds_alternative<op::Elementwise>(op) || std::holds_alternative<op::Cast>(op) ||
         std::holds_alternative<op::Quantize>(op) || std::holds_alternative<op::Dequantize>(op);
}

Formula::Term Formula::add(Instruction instruction) {
  instruction.slot = slot_bytes_;
  slot_bytes_ += kBlock * size_of(instruction.dtype);
  instructions_.push_back(std::move(instruction));
  return static_cast<Term>(instructions_.size()) - 1;
}

Formula::Term Formula::converted(Term term, DType to) {
  const DType from = instructions_[term].dtype;
  return from == to ? term : add({to, cast_row(from, to), {term}});
}

Formula::Term Formula::operand(int index, const TensorType& type) {
  Instruction load{.dtype = type.dtype, .operand = index};
  if (element_count(type.shape) != element_count(shape_)) {
    load.expansion.emplace(shape_, View{broadcast_strides(type.shape, shape_)}, View{dense_strides(shape_)},
                           size_of(type.dtype));
    load.uniform = element_count(type.shape) == 1;
  }
  return add(std::move(load));
}

Formula::Term Formula::apply(const Op& op, std::span<const Term> arguments) {
  const auto dtype = [&](std::size_t i) { return instructions_[arguments[i]].dtype; };
  if (const auto* cast = std::get_if<op::Cast>(&op)) {
    return add({cast->to, cast_row(dtype(0), cast->to), {arguments[0]}});
  }
  if (std::holds_alternative<op::Quantize>(op)) {
    const DType computed = computed_as(dtype(1));
    return add({dtype(2),
                rows_.quantize(computed, dtype(2)),
                {converted(arguments[0], computed), converted(arguments[1], computed), arguments[2]}});
  }
  if (std::holds_alternative<op::Dequantize>(op)) {
    const DType computed = computed_as(dtype(1));
    const Term real = add({computed,
                           dequantize_row(dtype(0), computed),
                           {arguments[0], converted(arguments[1], computed), converted(arguments[2], dtype(0))}});
    return converted(real, dtype(1));
  }

  const Fn fn = std::get<op::Elementwise>(op).fn;
  const DType stored = dtype(arguments.size() - 1);
  const bool compares = info(fn).result == FunctionInfo::Result::kBool;
  Instruction call{compares ? DType::kBool : computed_as(stored), rows_.function(fn, computed_as(stored))};
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    call.arguments.push_back(converted(arguments[i], computed_as(dtype(i))));
  }
  return converted(add(std::move(call)), compares ? DType::kBool : stored);
}

void Formula::run(const Buffers& buffers, std::int64_t begin, std::int64_t end) const {
  auto* const slots = static_cast<std::byte*>(buffers.scratch);
  auto* const blocks = reinterpret_cast<const void**>(slots + slot_bytes_);
  for (std::int64_t start = begin; start < end; start += kBlock) {
    const std::int64_t count = std::min(kBlock, end - start);
    for (std::size_t term = 0; term < instructions_.size(); ++term) {
      const Instruction& instruction = instructions_[term];
      if (instruction.uniform && start != begin) continue;
      const std::size_t offset = start * size_of(instruction.dtype);
      std::byte* block = slots + instruction.slot;
      if (term + 1 == instructions_.size()) block = static_cast<std::byte*>(buffers.results[0]) + offset;
      blocks[term] = block;
      if (instruction.row) {
        std::array<const void*, 3> arguments{};
        std::ranges::transform(instruction.arguments, arguments.begin(), [&](Term from) { return blocks[from]; });
        instruction.row(arguments.data(), block, count);
      } else if (instruction.expansion) {
        instruction.expansion->run(buffers.operands[instruction.operand], block, start, start + count, -start);
      } else {
        blocks[term] = static_cast<const std::byte*>(buffers.operands[instruction.operand]) + offset;
      }
    }
  }
}

Routine Formula::routine() const {
  return {element_count(shape_), static_cast<std::int64_t>(instructions_.size()),
          slot_bytes_ + instructions_.size() * sizeof(void*), std::bind_front(&Formula::run, *this)};
}

}  // namespace kiln::reference
