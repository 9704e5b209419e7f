#include "import/common/limits.h"
#include "import/onnx/call.h"

namespace kiln::onnx {
namespace {

constexpr std::string_view kLimits = "Not as a model's input or output. Lengths must be known on import.";

Results as_result(Sequence sequence) { return Results(std::vector<Symbol>{std::move(sequence)}); }

// `end` is one past the last valid position, which is the default.
std::int64_t position(const Call& in, int index, std::int64_t length, std::int64_t end) {
  std::int64_t at = in.has_input(index) ? fixed_ints(as_scalar(in.input(index)), "the position")[0] : end - 1;
  if (at < 0) at += length;
  require(at >= 0 && at < end, "the position is outside the sequence");
  return at;
}

Results sequence_at(const Call& in) {
  const Sequence sequence = in.sequence(0);
  if (!known(in.input(1))) return gather(stack(sequence, 0), as_scalar(in.input(1)), 0);
  return sequence[position(in, 1, std::ssize(sequence), std::ssize(sequence))];
}

Results sequence_insert(const Call& in) {
  Sequence sequence = in.sequence(0);
  sequence.insert(sequence.begin() + position(in, 2, std::ssize(sequence), std::ssize(sequence) + 1), in.input(1));
  return as_result(sequence);
}

Results sequence_erase(const Call& in) {
  Sequence sequence = in.sequence(0);
  sequence.erase(sequence.begin() + position(in, 1, std::ssize(sequence), std::ssize(sequence)));
  return as_result(sequence);
}

Results split_to_sequence(const Call& in) {
  const Value x = in.input(0);
  const std::int64_t axis = in.integer("axis", 0);
  if (!in.has_input(1) && !in.flag("keepdims", true)) return as_result(unstack(x, axis));
  if (in.has_input(1) && in.input(1).rank() > 0) return as_result(split_sizes(x, axis, in.input(1)));
  const std::int64_t size = fixed_ints(in.input_or(1, DType::kInt64, 1), "the size of the parts")[0];
  require(size > 0 && x.dim(axis) != kUnknown, "the parts need a positive size, and the axis a fixed one");
  require(x.dim(axis) / size <= kMaxParts, "there are too many parts");
  Ints sizes(x.dim(axis) / size, size);
  if (x.dim(axis) % size != 0) sizes.push_back(x.dim(axis) % size);
  return as_result(split_sizes(x, axis, ints(in.graph(), sizes)));
}

Results concat_from_sequence(const Call& in) {
  return in.flag("new_axis") ? stack(in.sequence(0), in.integer("axis")) : concat(in.sequence(0), in.integer("axis"));
}

}  // namespace

Operators sequence_operators() {
  return {
      {"ConcatFromSequence", concat_from_sequence, kLimits},
      {"SequenceAt", sequence_at, kLimits},
      {"SequenceConstruct", [](const Call& in) { return as_result(in.inputs()); }, kLimits},
      {"SequenceEmpty", [](const Call& /*in*/) { return as_result({}); }, kLimits},
      {"SequenceErase", sequence_erase, kLimits},
      {"SequenceInsert", sequence_insert, kLimits},
      {"SequenceLength", [](const Call& in) { return as_scalar(ints(in.graph(), {std::ssize(in.sequence(0))})); },
       kLimits},
      {"SplitToSequence", split_to_sequence, kLimits},
      {"Optional", [](const Call& in) { return Results(std::vector{in.symbol(0)}); }, kLimits},
      {"OptionalGetElement",
       [](const Call& in) {
         require(in.has_input(0), "the optional is empty");
         return Results(std::vector{in.symbol(0)});
       },
       kLimits},
      {"OptionalHasElement",
       [](const Call& in) { return scalar_constant(in.graph(), DType::kBool, in.has_input(0) ? 1 : 0); }, kLimits},
  };
}

}  // namespace kiln::onnx
