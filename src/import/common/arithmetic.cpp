#include "import/common/arithmetic.h"

#include "import/common/constants.h"
#include "import/common/problems.h"

namespace kiln {

using Kind = op::Reduce::Kind;

Value equal(const Operand& a, const Operand& b) { return apply(Fn::kEqual, {a, b}); }
Value minimum(const Operand& a, const Operand& b) { return apply(Fn::kMin, {a, b}); }
Value maximum(const Operand& a, const Operand& b) { return apply(Fn::kMax, {a, b}); }
Value logical_not(Value x) { return apply(Fn::kBitNot, {x}); }
Value logical_and(Value a, Value b) { return apply(Fn::kBitAnd, {a, b}); }
Value logical_or(Value a, Value b) { return apply(Fn::kBitOr, {a, b}); }
Value is_nan(Value x) { return logical_not(equal(x, x)); }
Value is_infinite(Value x) { return equal(apply(Fn::kAbs, {x}), highest_like(x)); }

Value combine(Fn fn, const std::vector<Value>& operands) {
  require(!operands.empty(), "there are no inputs");
  Value result = operands[0];
  for (std::size_t i = 1; i < operands.size(); ++i) result = apply(fn, {result, operands[i]});
  return result;
}

Value sum(Value x, const Ints& axes, bool keep_axes) { return reduce(Kind::kSum, x, axes, keep_axes); }
Value mean(Value x, const Ints& axes, bool keep_axes) { return reduce(Kind::kMean, x, axes, keep_axes); }

Value variance(Value x, const Ints& axes, bool keep_axes) {
  const Value centred = x - mean(x, axes);
  return mean(centred * centred, axes, keep_axes);
}

Value log_sum_exp(Value x, const Ints& axes, bool keep_axes) {
  const Value peak = reduce(Kind::kMax, x, axes, true);
  const Value shift = select(is_infinite(peak), 0, peak);
  const Value result = apply(Fn::kLog, {sum(apply(Fn::kExp, {x - shift}), axes)}) + shift;
  return keep_axes ? result : squeeze(result, axes);
}

Value any_of(Value x, const Ints& axes, bool keep_axes) {
  return cast(reduce(Kind::kMax, cast(cast(x, DType::kBool), DType::kUInt8), axes, keep_axes), DType::kBool);
}

Value all_of(Value x, const Ints& axes, bool keep_axes) {
  return logical_not(any_of(logical_not(cast(x, DType::kBool)), axes, keep_axes));
}

Value widened(Value x) { return x.dtype() == DType::kFloat16 ? cast(x, DType::kFloat32) : x; }

}  // namespace kiln
