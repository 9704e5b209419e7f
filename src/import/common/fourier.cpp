#include "import/common/fourier.h"

#include "import/common/arrange.h"

namespace kiln {

std::pair<Value, Value> twiddles(Value inputs, Value outputs, Value length, DType dtype) {
  const Value from = unsqueeze(count_to(inputs), {1});
  const Value steps = apply(Fn::kMod, {from * count_to(outputs), length});
  const Value angle = cast(steps, DType::kFloat64) * kTurn / cast(length, DType::kFloat64);
  const auto table = [&](Fn fn) { return cast(select(from < length, apply(fn, {angle}), 0), dtype); };
  return {table(Fn::kCos), table(Fn::kSin)};
}

}  // namespace kiln
