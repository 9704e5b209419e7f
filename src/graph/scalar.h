// Scalar logic, written once for the host compiler and NVRTC: the rows of KILN_FUNCTIONS, casts, and index rules.
//
// T is bool, an integer of 8 to 64 bits, float or double; callers widen float16. Every input has a defined result:
// integers wrap, and x / 0 is 0.
#pragma once

#ifndef __CUDACC_RTC__
#include <cmath>
#endif

// clang-format off
namespace kiln::scalar {

template <class A, class B> inline constexpr bool kSame = false;
template <class A> inline constexpr bool kSame<A, A> = true;
template <class T> inline constexpr bool kFloat = !kSame<T, bool> && T(0.5) != T(0);
template <class T> inline constexpr bool kSigned = T(-1) < T(0);
template <class T> inline constexpr int kBits = 8 * sizeof(T);

// Integers are computed in a type that wraps: unsigned, and too wide to be promoted to int.
template <class T> constexpr auto wrapping(T x) {
  if constexpr (kFloat<T>) return x;
  else if constexpr (kBits<T> <= 32) return static_cast<unsigned>(x);
  else return static_cast<unsigned long long>(x);
}

template <class T> constexpr bool is_negative([[maybe_unused]] T x) {
  if constexpr (kSigned<T>) return x < T(0);
  else return false;
}

template <class T> constexpr bool is_nan(T x) { return x != x; }  // NOLINT(misc-redundant-expression)

template <class T> constexpr T highest() {
#if defined(__CUDACC_RTC__) && __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 4  // No __builtin_bit_cast yet.
  if constexpr (kFloat<T>) return T(__int_as_float(0x7F800000));
#else
  if constexpr (kFloat<T>) return T(__builtin_bit_cast(float, 0x7F800000));
#endif
  else return T(~0ULL >> (64 - kBits<T> + kSigned<T>));
}

template <class T> constexpr T lowest() {
  if constexpr (kFloat<T>) return -highest<T>();
  else if constexpr (kSigned<T>) return T(-highest<T>() - 1);
  else return T(0);
}

template <class To, class From> inline To cast(From x) {
  if constexpr (kSame<To, bool>) {
    return x != From(0);
  } else if constexpr (kFloat<From> && !kFloat<To>) {
    if (x >= From(highest<To>())) return highest<To>();
    if (x <= From(lowest<To>())) return lowest<To>();
    return is_nan(x) ? To(0) : static_cast<To>(x);
  } else {
    return static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse)
  }
}

// The C library's functions.

#define KILN_FROM_C(name, c_name)                                   \
  template <class T, class... U> inline T name(T x, U... y) {       \
    if constexpr (kSame<T, float>) return ::c_name##f(x, y...);     \
    else return ::c_name(x, y...);                                  \
  }
KILN_FROM_C(floor, floor) KILN_FROM_C(ceil, ceil) KILN_FROM_C(round_even, rint) KILN_FROM_C(sqrt, sqrt)
KILN_FROM_C(exp, exp) KILN_FROM_C(expm1, expm1) KILN_FROM_C(log, log) KILN_FROM_C(log1p, log1p)
KILN_FROM_C(sin, sin) KILN_FROM_C(cos, cos) KILN_FROM_C(tan, tan)
KILN_FROM_C(asin, asin) KILN_FROM_C(acos, acos) KILN_FROM_C(atan, atan) KILN_FROM_C(atan2, atan2)
KILN_FROM_C(sinh, sinh) KILN_FROM_C(cosh, cosh) KILN_FROM_C(tanh, tanh)
KILN_FROM_C(asinh, asinh) KILN_FROM_C(acosh, acosh) KILN_FROM_C(atanh, atanh)
KILN_FROM_C(erf, erf) KILN_FROM_C(erfc, erfc)
KILN_FROM_C(float_abs, fabs) KILN_FROM_C(float_rem, fmod) KILN_FROM_C(float_pow, pow)
#undef KILN_FROM_C

// Comparison and logic.

template <class T> inline bool equal(T a, T b) { return a == b; }
template <class T> inline bool less(T a, T b) { return a < b; }
template <class T> inline bool less_equal(T a, T b) { return a <= b; }
template <class T> inline T select(bool condition, T yes, T no) { return condition ? yes : no; }

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define KILN_ONE_INSTRUCTION(instruction)                                \
  if constexpr (kSame<T, float>) {                                       \
    float result;                                                        \
    asm(instruction " %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));     \
    return result;                                                       \
  } else
#else
#define KILN_ONE_INSTRUCTION(instruction)
#endif
template <class T> inline T min(T a, T b) {
  KILN_ONE_INSTRUCTION("min.NaN.f32") return a < b || is_nan(a) ? a : b;
}
template <class T> inline T max(T a, T b) {
  KILN_ONE_INSTRUCTION("max.NaN.f32") return a > b || is_nan(a) ? a : b;
}
#undef KILN_ONE_INSTRUCTION

template <class T> inline T bit_not(T x) {
  if constexpr (kSame<T, bool>) return !x;
  else return T(~x);
}
template <class T> inline T bit_and(T a, T b) { return T(a & b); }
template <class T> inline T bit_or(T a, T b) { return T(a | b); }
template <class T> inline T bit_xor(T a, T b) { return T(a ^ b); }

// A shift by a negative amount, or by the type's width or more, moves every bit out.
template <class T> inline T shift_left(T x, T by) {
  return wrapping(by) < kBits<T> ? T(wrapping(x) << by) : T(0);
}
template <class T> inline T shift_right(T x, T by) {
  return wrapping(by) < kBits<T> ? T(x >> by) : T(is_negative(x) ? -1 : 0);
}

// Arithmetic.

template <class T> inline T neg(T x) { return T(-wrapping(x)); }
template <class T> inline T add(T a, T b) { return T(wrapping(a) + wrapping(b)); }
template <class T> inline T sub(T a, T b) { return T(wrapping(a) - wrapping(b)); }
template <class T> inline T mul(T a, T b) { return T(wrapping(a) * wrapping(b)); }
template <class T> inline T sign(T x) { return x > T(0) ? T(1) : is_negative(x) ? T(-1) : x; }
template <class T> inline T rsqrt(T x) { return T(1) / scalar::sqrt(x); }

template <class T> inline T abs(T x) {
  if constexpr (kFloat<T>) return float_abs(x);
  else return is_negative(x) ? neg(x) : x;
}

template <class T> inline T div(T a, T b) {
  if constexpr (kFloat<T>) return a / b;
  else return b == T(0) ? T(0) : kSigned<T> && b == T(-1) ? neg(a) : T(a / b);
}

template <class T> inline T rem(T a, T b) {
  if constexpr (kFloat<T>) return float_rem(a, b);
  else return b == T(0) || (kSigned<T> && b == T(-1)) ? T(0) : T(a % b);
}

template <class T> inline T mod(T a, T b) {
  const T remainder = rem(a, b);
  return remainder != T(0) && is_negative(remainder) != is_negative(b) ? add(remainder, b) : remainder;
}

template <class T> inline T floor_div(T a, T b) {
  if constexpr (kFloat<T>) return scalar::floor(a / b);
  else return sub(scalar::div(a, b), T(rem(a, b) != T(0) && is_negative(a) != is_negative(b)));
}

// An integer to a negative power is 1 / base^-exponent, rounded toward zero.
template <class T> inline T pow(T base, T exponent) {
  if constexpr (kFloat<T>) {
    return float_pow(base, exponent);
  } else {
    if (is_negative(exponent) && scalar::abs(base) != T(1)) return T(0);
    T result = 1;
    for (auto bits = wrapping(exponent); bits != 0; bits >>= 1, base = mul(base, base)) {
      if (bits & 1) result = mul(result, base);
    }
    return result;
  }
}

// Activations. On a GPU these two are the hardware's approximations, good to about 1e-6 in the uses below.

template <class T> inline T quick_exp(T x) {
#ifdef __CUDA_ARCH__
  if constexpr (kSame<T, float>) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504F));
    return x;
  } else
#endif
  return scalar::exp(x);
}

template <class T> inline T quick_reciprocal(T x) {
#ifdef __CUDA_ARCH__
  if constexpr (kSame<T, float>) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  } else
#endif
  return T(1) / x;
}

template <class T> inline T relu(T x) { return scalar::max(x, T(0)); }
template <class T> inline T leaky_relu(T x, T slope) { return is_negative(x) ? mul(x, slope) : x; }
template <class T> inline T sigmoid(T x) { return quick_reciprocal(T(1) + quick_exp(-x)); }
template <class T> inline T swish(T x) { return x * sigmoid(x); }
template <class T> inline T softplus(T x) { return relu(x) + scalar::log1p(scalar::exp(-float_abs(x))); }
template <class T> inline T hard_swish(T x) { return x * scalar::min(relu(x * T(1.0 / 6) + T(0.5)), T(1)); }
template <class T> inline T gelu(T x) { return T(0.5) * x * scalar::erfc(x * T(-0.7071067811865476)); }

// (1 + tanh(u)) / 2 is sigmoid(2u).
template <class T> inline T gelu_tanh(T x) {
  return x * sigmoid(x * (T(1.5957691216057308) + T(1.5957691216057308 * 0.044715) * x * x));
}

// tanh(softplus(x)) is n / (n + 2), and rounds to 1 from x = 20 on.
template <class T> inline T mish(T x) {
  const T e = quick_exp(scalar::min(x, T(20)));
  const T n = e * (e + T(2));
  return x * (n * quick_reciprocal(n + T(2)));
}

// Quantisation.

template <class Q, class F> inline Q quantize(F x, F scale, Q zero) {
  if constexpr (kBits<Q> <= 16) return cast<Q>(round_even(x / scale) + F(zero));
  else return cast<Q>(double(round_even(x / scale)) + double(zero));
}

template <class Q, class F> inline F dequantize(Q q, F scale, Q zero) {
  if constexpr (kBits<Q> <= 16) return F(q - zero) * scale;
  else return F(double(q) - double(zero)) * scale;
}

// Index rules. Enumerators come as int, in the order of primitives.h.

// The cell of an axis that op::Pad reads for `index`, which may lie any distance outside it. -1 stands for the fill.
template <class I> inline I pad_source(int mode, I index, I extent) {
  enum { kConstant, kReflect, kSymmetric, kEdge, kWrap };
  if (index >= 0 && index < extent) return index;
  if (mode == kConstant || extent <= 0) return -1;
  if (mode == kEdge) return index < 0 ? 0 : extent - 1;
  if (mode == kWrap) return mod(index, extent);
  const I period = mul(I(2), mode == kReflect ? I(extent - 1) : extent);
  const I phase = mod(index, period);
  return phase < extent ? phase : sub(period, phase) - (mode == kSymmetric);
}

// The cell that op::Resize::Rounding picks for `position`. The caller clamps it to the axis.
template <class I = long long, class F> inline I nearest_index(int rounding, F position) {
  enum { kFloor, kCeil, kHalfDown, kHalfUp };
  const F below = scalar::floor(position);
  const F part = position - below;
  const bool up = (rounding == kCeil && part > F(0)) || (rounding == kHalfDown && part > F(0.5)) ||
                  (rounding == kHalfUp && part >= F(0.5));
  return cast<I>(up ? below + F(1) : below);
}

// Keys' cubic filter, at a distance of either sign.
template <class F> inline F cubic_weight(F distance, F coefficient) {
  const F d = float_abs(distance);
  if (d <= F(1)) return ((coefficient + F(2)) * d - (coefficient + F(3))) * d * d + F(1);
  return d < F(2) ? coefficient * (((d - F(5)) * d + F(8)) * d - F(4)) : F(0);
}

// Intersection over union of two boxes, each given by any two opposite corners. 0 if either is empty.
inline float box_overlap(const float* a, const float* b) {
  float shared = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const float low = scalar::max(scalar::min(a[axis], a[axis + 2]), scalar::min(b[axis], b[axis + 2]));
    const float high = scalar::min(scalar::max(a[axis], a[axis + 2]), scalar::max(b[axis], b[axis + 2]));
    shared *= relu(high - low);
  }
  const float areas = float_abs((a[2] - a[0]) * (a[3] - a[1])) + float_abs((b[2] - b[0]) * (b[3] - b[1]));
  return shared > 0 ? shared / (areas - shared) : 0.0F;
}

}  // namespace kiln::scalar
// clang-format on
