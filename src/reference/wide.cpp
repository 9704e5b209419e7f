#include "reference/wide.h"

namespace kiln::reference {
namespace {

template <class T>
WideOf<T> load(const void* data, std::int64_t index) {
  return scalar::cast<WideOf<T>>(static_cast<const T*>(data)[index]);
}

template <class T>
void store(void* data, std::int64_t index, WideOf<T> value) {
  static_cast<T*>(data)[index] = scalar::cast<T>(value);
}

template <class T>
WideOf<T> dot(const void* a, std::int64_t i, const void* b, std::int64_t j, std::int64_t step, std::int64_t count) {
  auto sum = scalar::wrapping(WideOf<T>{});
#pragma omp simd reduction(+ : sum)
  for (std::int64_t k = 0; k < count; ++k) sum += scalar::mul(load<T>(a, i + k), load<T>(b, j + k * step));
  return static_cast<WideOf<T>>(sum);
}

}  // namespace

template <class W>
Wide<W> wide(DType dtype) {
  return dispatch(dtype, []<class T>(std::type_identity<T>) -> Wide<W> {
    if constexpr (std::is_same_v<WideOf<T>, W>) {
      return {load<T>, store<T>, dot<T>, scalar::cast<W>(scalar::lowest<T>()), scalar::cast<W>(scalar::highest<T>())};
    } else {
      bug("the element type does not widen to this one");
    }
  });
}

template Wide<double> wide(DType);
template Wide<std::int64_t> wide(DType);
template Wide<std::uint64_t> wide(DType);

}  // namespace kiln::reference
