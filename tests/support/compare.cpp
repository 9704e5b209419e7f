#include "tests/support/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "graph/elements.h"

namespace kiln::test {
namespace {

testing::AssertionResult failure(const std::string& why) { return testing::AssertionFailure() << why; }

testing::AssertionResult same_integers(const Ints& got, const Ints& want) {
  const auto [a, b] = std::ranges::mismatch(got, want);
  if (a == got.end()) return testing::AssertionSuccess();
  return failure(fmt::format("element {} is {}, not {}", a - got.begin(), *a, *b));
}

testing::AssertionResult close_floats(const std::vector<double>& got, const std::vector<double>& want,
                                      double tolerance) {
  const auto element = [&](std::size_t i) { return fmt::format("element {} is {}, not {}", i, got[i], want[i]); };
  double gap_squares = 0;
  double size_squares = 0;
  double largest_gap = 0;
  double largest_size = 0;
  std::size_t worst = 0;
  for (std::size_t i = 0; i < want.size(); ++i) {
    if (!std::isfinite(got[i]) || !std::isfinite(want[i])) {
      if (got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]))) continue;
      return failure(element(i));
    }
    const double gap = std::abs(got[i] - want[i]);
    if (gap > largest_gap) largest_gap = gap, worst = i;
    largest_size = std::max(largest_size, std::abs(want[i]));
    gap_squares += gap * gap;
    size_squares += want[i] * want[i];
  }
  if (largest_gap <= (largest_size > 0 ? 0 : 1e-6)) return testing::AssertionSuccess();
  const double error = std::sqrt(gap_squares / size_squares);
  if (error <= tolerance && largest_gap <= 4 * tolerance * largest_size) return testing::AssertionSuccess();
  return failure(fmt::format("relative L2 error {:.1e}, worst element {:.1e}: {}", error, largest_gap / largest_size,
                             element(worst)));
}

}  // namespace

testing::AssertionResult is_close(const Tensor& got, const Tensor& want, double tolerance) {
  if (got.type() != want.type()) {
    return failure(fmt::format("the type is {}, not {}", to_string(got.type()), to_string(want.type())));
  }
  if (want.dtype() == DType::kFloat16) tolerance = std::max(tolerance, 2e-3);
  // A bool is read as its byte, which must be 0 or 1.
  const auto integers = [](const Tensor& tensor) {
    if (tensor.dtype() != DType::kBool) return to_ints(tensor);
    return to_ints(Tensor({DType::kUInt8, tensor.shape()}, Tensor(tensor).data(), nullptr));
  };
  testing::AssertionResult result = is_float(want.dtype()) ? close_floats(to_doubles(got), to_doubles(want), tolerance)
                                                           : same_integers(integers(got), integers(want));
  return result << " in " << to_string(want.type());
}

testing::AssertionResult is_close(std::span<const Tensor> got, std::span<const Tensor> want, double tolerance) {
  if (got.size() != want.size()) return failure(fmt::format("there are {} tensors, not {}", got.size(), want.size()));
  for (std::size_t i = 0; i < want.size(); ++i) {
    if (testing::AssertionResult result = is_close(got[i], want[i], tolerance); !result) {
      return result << ", output " << i;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace kiln::test
