// The scalar functions of op::Elementwise. Their bodies are in scalar.h, under the same names.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

// Columns: enumerator, name, operands, the element types it takes, result.
// All operands have one type, except that select's first is bool.
// clang-format off
#define KILN_FUNCTIONS(X) \
  X(kAbs, abs, 1, kNumbers, kSame) \
  X(kNeg, neg, 1, kNumbers, kSame) \
  X(kSign, sign, 1, kNumbers, kSame) \
  X(kFloor, floor, 1, kFloats, kSame) \
  X(kCeil, ceil, 1, kFloats, kSame) \
  X(kRound, round_even, 1, kFloats, kSame) \
  X(kSqrt, sqrt, 1, kFloats, kSame) \
  X(kRsqrt, rsqrt, 1, kFloats, kSame) \
  X(kExp, exp, 1, kFloats, kSame) \
  X(kExpm1, expm1, 1, kFloats, kSame) \
  X(kLog, log, 1, kFloats, kSame) \
  X(kLog1p, log1p, 1, kFloats, kSame) \
  X(kSin, sin, 1, kFloats, kSame) \
  X(kCos, cos, 1, kFloats, kSame) \
  X(kTan, tan, 1, kFloats, kSame) \
  X(kAsin, asin, 1, kFloats, kSame) \
  X(kAcos, acos, 1, kFloats, kSame) \
  X(kAtan, atan, 1, kFloats, kSame) \
  X(kSinh, sinh, 1, kFloats, kSame) \
  X(kCosh, cosh, 1, kFloats, kSame) \
  X(kTanh, tanh, 1, kFloats, kSame) \
  X(kAsinh, asinh, 1, kFloats, kSame) \
  X(kAcosh, acosh, 1, kFloats, kSame) \
  X(kAtanh, atanh, 1, kFloats, kSame) \
  X(kErf, erf, 1, kFloats, kSame) \
  X(kRelu, relu, 1, kNumbers, kSame) \
  X(kSigmoid, sigmoid, 1, kFloats, kSame) \
  X(kSoftplus, softplus, 1, kFloats, kSame) \
  X(kMish, mish, 1, kFloats, kSame) \
  X(kSwish, swish, 1, kFloats, kSame) \
  X(kHardSwish, hard_swish, 1, kFloats, kSame) \
  X(kGelu, gelu, 1, kFloats, kSame) \
  X(kGeluTanh, gelu_tanh, 1, kFloats, kSame) \
  X(kBitNot, bit_not, 1, kBits, kSame) /* Logical on bool, as are the other three. */ \
  X(kAdd, add, 2, kNumbers, kSame) \
  X(kSub, sub, 2, kNumbers, kSame) \
  X(kMul, mul, 2, kNumbers, kSame) \
  X(kDiv, div, 2, kNumbers, kSame) /* Integers round toward zero; x / 0 is 0. */ \
  X(kFloorDiv, floor_div, 2, kNumbers, kSame) \
  X(kRem, rem, 2, kNumbers, kSame) /* The sign of the dividend. */ \
  X(kMod, mod, 2, kNumbers, kSame) /* The sign of the divisor. */ \
  X(kPow, pow, 2, kNumbers, kSame) \
  X(kAtan2, atan2, 2, kFloats, kSame) \
  X(kMin, min, 2, kAll, kSame) /* Min, max and relu pass a NaN on. */ \
  X(kMax, max, 2, kAll, kSame) \
  X(kLeakyRelu, leaky_relu, 2, kNumbers, kSame) /* x, slope */ \
  X(kBitAnd, bit_and, 2, kBits, kSame) \
  X(kBitOr, bit_or, 2, kBits, kSame) \
  X(kBitXor, bit_xor, 2, kBits, kSame) \
  X(kShiftLeft, shift_left, 2, kIntegers, kSame) \
  X(kShiftRight, shift_right, 2, kIntegers, kSame) \
  X(kEqual, equal, 2, kAll, kBool) \
  X(kLess, less, 2, kNumbers, kBool) \
  X(kLessEqual, less_equal, 2, kNumbers, kBool) \
  X(kSelect, select, 3, kAll, kSame)
// clang-format on

namespace kiln {

enum class Fn : std::uint8_t {
#define KILN_ENUMERATOR(id, ...) id,
  KILN_FUNCTIONS(KILN_ENUMERATOR)
#undef KILN_ENUMERATOR
};

struct FunctionInfo {
  enum class Domain : std::uint8_t { kFloats, kIntegers, kNumbers, kBits, kAll };
  enum class Result : std::uint8_t { kSame, kBool };

  std::string_view name;  // Engine files store this, not the enumerator's number.
  int arity;
  Domain domain;
  Result result;
};

const FunctionInfo& info(Fn fn);
std::optional<Fn> function_named(std::string_view name);

}  // namespace kiln
