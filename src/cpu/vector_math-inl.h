// The float32 functions of graph/scalar.h that networks spend time in, on Highway's vectors. Each passes a NaN on.
// Highway includes this file once for each instruction set.
#if defined(KILN_CPU_VECTOR_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_CPU_VECTOR_MATH_INL_H
#undef KILN_CPU_VECTOR_MATH_INL_H
#else
#define KILN_CPU_VECTOR_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "graph/functions.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Vector = hn::Vec<hn::ScalableTag<float>>;
inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr std::int64_t kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Vector all(float value) { return hn::Set(kFloats, value); }

// `count` is how many elements are left, and may be more than a vector holds.
HWY_INLINE Vector load(const float* from, std::int64_t count = kLanes) {
  return count >= kLanes ? hn::LoadU(kFloats, from) : hn::LoadN(kFloats, from, count);
}
HWY_INLINE void store(Vector value, float* to, std::int64_t count = kLanes) {
  count >= kLanes ? hn::StoreU(value, kFloats, to) : hn::StoreN(value, kFloats, to, count);
}

// These two pass on a NaN in x.
HWY_INLINE Vector at_least(Vector x, Vector low) { return hn::IfThenElse(hn::Lt(x, low), low, x); }
HWY_INLINE Vector at_most(Vector x, Vector high) { return hn::IfThenElse(hn::Gt(x, high), high, x); }

HWY_INLINE Vector exp(Vector x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(kFloats, hn::Clamp(x, all(-105), all(89))));
}
HWY_INLINE Vector sigmoid(Vector x) { return all(1) / (all(1) + exp(hn::Neg(x))); }

HWY_INLINE Vector mish(Vector x) {
  const Vector e = hn::Exp(kFloats, hn::Clamp(x, all(-105), all(20)));
  const Vector n = e * (e + all(2));
  return x * (n / (n + all(2)));
}

// Abramowitz and Stegun's formula 7.1.26 for erfc, good to 1.5e-7.
HWY_INLINE Vector gelu(Vector x) {
  const Vector t = all(1) / hn::MulAdd(hn::Abs(x), all(0.3275911F * 0.70710678F), all(1));
  Vector series = all(1.061405429F);
  for (const float term : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    series = hn::MulAdd(series, t, all(term));
  }
  const Vector tail = all(0.5F) * t * series * exp(all(-0.5F) * x * x);
  return x * hn::IfThenElse(hn::Lt(x, all(0)), tail, all(1) - tail);
}

// Columns: the name of the enumerator and of the function object, and its value. A unary function ignores y.
// clang-format off
#undef KILN_VECTOR_FUNCTIONS
#define KILN_VECTOR_FUNCTIONS(X) \
  X(Add, x + y) \
  X(Sub, x - y) \
  X(Mul, x * y) \
  X(Div, x / y) \
  X(Min, hn::IfThenElse(hn::IsNaN(y), y, at_most(x, y))) \
  X(Max, hn::IfThenElse(hn::IsNaN(y), y, at_least(x, y))) \
  X(LeakyRelu, hn::IfThenElse(hn::Lt(x, all(0)), x * y, x)) \
  X(Relu, at_least(x, all(0))) \
  X(Exp, exp(x)) \
  X(Sigmoid, sigmoid(x)) \
  X(Tanh, hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(kFloats, hn::Clamp(x, all(-20), all(20))))) \
  X(Mish, mish(x)) \
  X(Swish, x * sigmoid(x)) \
  X(HardSwish, x * hn::Clamp(hn::MulAdd(x, all(1.0F / 6), all(0.5F)), all(0), all(1))) \
  X(Gelu, gelu(x)) \
  X(GeluTanh, x * sigmoid(x * hn::MulAdd(x * x, all(1.59576912F * 0.044715F), all(1.59576912F))))
// clang-format on

#define KILN_FUNCTION_OBJECT(name, value)                                                     \
  struct name {                                                                               \
    HWY_INLINE Vector operator()(Vector x, [[maybe_unused]] Vector y) const { return value; } \
  };
KILN_VECTOR_FUNCTIONS(KILN_FUNCTION_OBJECT)
#undef KILN_FUNCTION_OBJECT

// Calls `use` with the function object of `fn`, if it has one.
template <class Use>
HWY_INLINE void with_function(Fn fn, Use use) {
  switch (fn) {
#define KILN_CASE(name, value) \
  case Fn::k##name:            \
    return use(name());
    KILN_VECTOR_FUNCTIONS(KILN_CASE)
#undef KILN_CASE
    default:
      return;
  }
}

}  // namespace kiln::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
