// Small graphs that between them cover every primitive that reaches a back end, and every element type.
//
//   class Suite : public testing::TestWithParam<Case> {};
//   TEST_P(Suite, MatchesReference) { EXPECT_TRUE(matches_reference(backend, GetParam().sample(), options, 1e-5)); }
//   INSTANTIATE_TEST_SUITE_P(All, Suite, testing::ValuesIn(all_cases()), testing::PrintToStringParamName());
#pragma once

#include <array>
#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "tests/support/sample.h"

namespace kiln::test {

struct Case {
  std::string name;  // An identifier that starts with its family: "conv_", "pool_", "resize_".
  std::function<void(Sketch&)> draw;

  Sample sample() const;
  friend std::ostream& operator<<(std::ostream& stream, const Case& of) { return stream << of.name; }
};

using Cases = std::vector<Case>;

Cases image_cases();   // Convolutions, pools, resizes, and the blocks that networks are made of.
Cases tensor_cases();  // Every other primitive, and unusual ports.
Cases all_cases();
Cases out_of_range_cases();  // Each must end in Fault::Kind::kIndexOutOfRange.

// A convolutional network of `blocks` random blocks, whose activations stay near 1.
Sample random_network(std::uint64_t seed, int blocks = 6);
// One convolution, transposed convolution or pool of any geometry, perhaps with post-ops.
Sample random_window(std::uint64_t seed);

inline constexpr std::array kAllTypes = {DType::kBool,   DType::kInt8,    DType::kInt16,   DType::kInt32,
                                         DType::kInt64,  DType::kUInt8,   DType::kUInt16,  DType::kUInt32,
                                         DType::kUInt64, DType::kFloat16, DType::kFloat32, DType::kFloat64};

}  // namespace kiln::test
