#include "reference/rows.h"

#include <type_traits>

#include "graph/elements.h"
#include "graph/scalar.h"

// The loader picks a clone before ThreadSanitizer has started, which crashes.
#ifdef __SANITIZE_THREAD__
#define KILN_CLONED
#else
#define KILN_CLONED [[gnu::target_clones("arch=x86-64-v3", "default")]]
#endif

namespace kiln::reference {
namespace {

using Domain = FunctionInfo::Domain;

template <class Function, class... Operands>
void map_row(void* result, std::int64_t count, Function function, const Operands*... operands) {
  auto* out = static_cast<decltype(function(*operands...))*>(result);
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) out[i] = function(operands[i]...);
}

// Function is a lambda without captures.
template <class Function, class A, class B = void, class C = void>
void row(const void* const* operands, void* result, std::int64_t count) {
  const auto* a = static_cast<const A*>(operands[0]);
  if constexpr (std::is_void_v<B>) {
    map_row(result, count, Function{}, a);
  } else if constexpr (std::is_void_v<C>) {
    map_row(result, count, Function{}, a, static_cast<const B*>(operands[1]));
  } else {
    map_row(result, count, Function{}, a, static_cast<const B*>(operands[1]), static_cast<const C*>(operands[2]));
  }
}

template <class T>
constexpr bool takes(Domain domain) {
  if (std::is_floating_point_v<T>) return domain != Domain::kIntegers && domain != Domain::kBits;
  if (std::is_same_v<T, bool>) return domain == Domain::kBits || domain == Domain::kAll;
  return domain != Domain::kFloats;
}

template <class T, int kArity, Domain kDomain, class Function>
RowFunction row_of(Function /*function*/) {
  if constexpr (!takes<T>(kDomain)) {
    bug("a function does not take this element type");
  } else if constexpr (kArity == 1) {
    return row<Function, T>;
  } else if constexpr (kArity == 2) {
    return row<Function, T, T>;
  } else {
    return row<Function, bool, T, T>;
  }
}

template <class T>
RowFunction function_row_of(Fn fn) {
  switch (fn) {
#define KILN_CASE(id, name, arity, domain, result) \
  case Fn::id:                                     \
    return row_of<T, arity, Domain::domain>([](auto... x) { return scalar::name(x...); });
    KILN_FUNCTIONS(KILN_CASE)
#undef KILN_CASE
  }
  bug("unknown function");
}

// Before x86-64-v3, each conversion of a float16 is a library call.
KILN_CLONED void widen_halves(const Half* from, float* to, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) to[i] = static_cast<float>(from[i]);
}

KILN_CLONED void narrow_floats(const float* from, Half* to, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) to[i] = static_cast<Half>(from[i]);
}

template <class From, class To>
void convert(const void* const* operands, void* result, std::int64_t count) {
  const auto* from = static_cast<const From*>(operands[0]);
  if constexpr (std::is_same_v<From, Half> && std::is_same_v<To, float>) {
    widen_halves(from, static_cast<To*>(result), count);
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, Half>) {
    narrow_floats(from, static_cast<To*>(result), count);
  } else {
    using Widened = std::conditional_t<std::is_same_v<From, Half>, float, From>;
    map_row(result, count, [](From x) { return scalar::cast<To>(static_cast<Widened>(x)); }, from);
  }
}

// Calls `pick(F{}, Q{})` with the C++ types of a quantisation.
template <class Pick>
RowFunction quantisation_row(DType computed, DType integer, Pick pick) {
  return dispatch(integer, [&]<class Q>(std::type_identity<Q>) -> RowFunction {
    if constexpr (std::is_integral_v<Q> && !std::is_same_v<Q, bool>) {
      return computed == DType::kFloat64 ? pick(double{}, Q{}) : pick(float{}, Q{});
    } else {
      bug("only integers are quantised");
    }
  });
}

}  // namespace

DType computed_as(DType dtype) {
  if (dtype == DType::kFloat16) return DType::kFloat32;
  return is_float(dtype) || dtype == DType::kBool || dtype == DType::kUInt64 ? dtype : DType::kInt64;
}

RowFunction function_row(Fn fn, DType computed) {
  switch (computed) {
    case DType::kBool:
      return function_row_of<bool>(fn);
    case DType::kInt64:
      return function_row_of<std::int64_t>(fn);
    case DType::kUInt64:
      return function_row_of<std::uint64_t>(fn);
    case DType::kFloat32:
      return function_row_of<float>(fn);
    case DType::kFloat64:
      return function_row_of<double>(fn);
    default:
      bug("nothing is computed in this element type");
  }
}

RowFunction cast_row(DType from, DType to) {
  return dispatch(from, [to]<class From>(std::type_identity<From>) {
    return dispatch(to, []<class To>(std::type_identity<To>) -> RowFunction { return convert<From, To>; });
  });
}

RowFunction quantize_row(DType computed, DType integer) {
  return quantisation_row(computed, integer, []<class F, class Q>(F, Q) -> RowFunction {
    const auto function = [](F x, F scale, Q zero) { return scalar::quantize<Q>(x, scale, zero); };
    return row<decltype(function), F, F, Q>;
  });
}

RowFunction dequantize_row(DType integer, DType computed) {
  return quantisation_row(computed, integer, []<class F, class Q>(F, Q) -> RowFunction {
    const auto function = [](Q q, F scale, Q zero) { return scalar::dequantize(q, scale, zero); };
    return row<decltype(function), Q, F, Q>;
  });
}

}  // namespace kiln::reference
