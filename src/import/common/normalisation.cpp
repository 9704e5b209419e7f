#include "import/common/normalisation.h"

#include "import/common/arithmetic.h"
#include "import/common/arrange.h"
#include "import/common/limits.h"
#include "import/common/problems.h"

namespace kiln {

Value affine(Value x, std::optional<Value> gamma, std::optional<Value> beta) {
  if (gamma) x = x * cast(*gamma, x.dtype());
  return beta ? x + cast(*beta, x.dtype()) : x;
}

Value batch_norm(Value x, Value mean, Value variance, std::optional<Value> gamma, std::optional<Value> beta,
                 double epsilon) {
  const Value scale = affine(apply(Fn::kRsqrt, {widened(variance) + epsilon}), gamma, {});
  return affine(x, scale, affine(-scale, mean, beta));
}

Value standardise(Value x, const Ints& axes, double epsilon) {
  const Value wide = widened(x);
  return cast(rms_normalise(wide - mean(wide, axes), axes, epsilon), x.dtype());
}

Value rms_normalise(Value x, const Ints& axes, double epsilon) {
  const Value wide = widened(x);
  return cast(wide * apply(Fn::kRsqrt, {mean(wide * wide, axes) + epsilon}), x.dtype());
}

Value l2_normalise(Value x, const Ints& axes, double epsilon) {
  const Value wide = widened(x);
  return cast(wide * apply(Fn::kRsqrt, {maximum(sum(wide * wide, axes), epsilon)}), x.dtype());
}

Value group_norm(Value x, std::int64_t groups, double epsilon) {
  require(x.rank() >= 2 && groups >= 1, "the input needs a channel axis and at least one group");
  Ints axes = axis_range(1, x.rank() - 1);
  if (groups == x.dim(-1)) return standardise(x, axes, epsilon);
  axes.push_back(x.rank());
  const Value grouped = split_axis(x, -1, {groups, size_of(x, -1) / groups});
  return reshape(standardise(grouped, axes, epsilon), shape_of(x));
}

Value local_response_norm(Value x, std::int64_t before, std::int64_t after, double bias, double alpha, double beta) {
  require(x.rank() >= 2, "the input needs a channel axis");
  require(before >= 0 && after >= 0 && before < kMaxParts && after < kMaxParts, "the window's size is out of range");
  const Value wide = widened(x);
  Ints pad_before(x.rank(), 0);
  Ints pad_after(x.rank(), 0);
  pad_before.back() = before;
  pad_after.back() = after;
  const Value squares = pad(wide * wide, pad_before, pad_after);
  std::vector<Value> taps;
  for (std::int64_t i = 0, last = before + after; i <= last; ++i) {
    taps.push_back(slice(squares, -1, i, i == last ? kToEnd : i - last));
  }
  return cast(wide * apply(Fn::kPow, {bias + alpha * combine(Fn::kAdd, taps), -beta}), x.dtype());
}

}  // namespace kiln
