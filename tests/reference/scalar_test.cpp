#include "graph/scalar.h"

#include <gtest/gtest.h>

#include <array>
#include <climits>
#include <cmath>
#include <cstdint>
#include <vector>

namespace kiln::scalar {
namespace {

TEST(Scalar, IntegerDivisionIsDefinedEverywhere) {
  EXPECT_EQ(scalar::div(7, 0), 0);
  EXPECT_EQ(scalar::div(INT_MIN, -1), INT_MIN);
  EXPECT_EQ(scalar::div(255U, UINT_MAX), 0U);
  EXPECT_EQ(rem(INT_MIN, -1), 0);
  EXPECT_EQ(floor_div(-7, 0), 0);
  EXPECT_EQ(scalar::div(-7, 2), -3);
  EXPECT_EQ(floor_div(-7, 2), -4);
  EXPECT_EQ(rem(-7, 2), -1);
  EXPECT_EQ(mod(-7, 2), 1);
  EXPECT_EQ(mod(7.5, -2.0), -0.5);
}

TEST(Scalar, IntegersWrap) {
  EXPECT_EQ(add(INT_MAX, 1), INT_MIN);
  EXPECT_EQ(mul<std::uint16_t>(65535, 65535), 1);
  EXPECT_EQ(scalar::abs(INT_MIN), INT_MIN);
  EXPECT_EQ(shift_left(1, 32), 0);
  EXPECT_EQ(shift_left(1, -1), 0);
  EXPECT_EQ(shift_right(-8, 40), -1);
  EXPECT_EQ(scalar::pow(3, 4), 81);
  EXPECT_EQ(scalar::pow(2, -1), 0);
  EXPECT_EQ(scalar::pow(-1, -3), -1);
}

TEST(Scalar, CastsSaturate) {
  EXPECT_EQ(cast<int>(3e9F), INT_MAX);
  EXPECT_EQ(cast<std::int64_t>(-1e30), INT64_MIN);
  EXPECT_EQ(cast<std::uint64_t>(1e30F), UINT64_MAX);
  EXPECT_EQ(cast<std::uint8_t>(-3.0F), 0);
  EXPECT_EQ(cast<int>(NAN), 0);
  EXPECT_EQ(cast<int>(-2.9), -2);
  EXPECT_EQ(cast<std::uint8_t>(300), 44);
  EXPECT_TRUE(cast<bool>(0.25F));
  EXPECT_EQ(quantize<std::int8_t>(2.5F, 1.0F, 1), 3);
  EXPECT_EQ(quantize<std::uint8_t>(999.0F, 1.0F, 1), 255);
  EXPECT_EQ(dequantize<std::uint8_t>(0, 0.5F, 128), -64);
}

TEST(Scalar, ActivationsMatchTheirDefinitions) {
  for (int step = -160; step <= 160; ++step) {
    const double x = step / 4.0;
    EXPECT_NEAR(softplus(x), std::log1p(std::exp(x)), 1e-12);
    EXPECT_NEAR(mish(x), x * std::tanh(std::log1p(std::exp(x))), 1e-12);
    EXPECT_NEAR(swish(x), x / (1 + std::exp(-x)), 1e-12);
    EXPECT_NEAR(gelu(x), x / 2 * (1 + std::erf(x / std::sqrt(2))), 1e-12);
    EXPECT_NEAR(gelu_tanh(x), x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))), 1e-12);
    EXPECT_NEAR(hard_swish(x), x * std::fmin(std::fmax(x + 3, 0), 6) / 6, 1e-12);
  }
  for (const float passed : {relu(NAN), min(NAN, 1.0F), min(1.0F, NAN), max(1.0F, NAN), mish(NAN)}) {
    EXPECT_TRUE(std::isnan(passed));
  }
}

// As numpy.pad(range(3), 5, mode).
TEST(Scalar, PaddingReachesAnyDistance) {
  const auto sources = [](int mode) {
    std::vector<int> cells;
    for (int index = -5; index < 8; ++index) cells.push_back(pad_source(mode, index, 3));
    return cells;
  };
  EXPECT_EQ(sources(0), (std::vector{-1, -1, -1, -1, -1, 0, 1, 2, -1, -1, -1, -1, -1}));
  EXPECT_EQ(sources(1), (std::vector{1, 0, 1, 2, 1, 0, 1, 2, 1, 0, 1, 2, 1}));
  EXPECT_EQ(sources(2), (std::vector{1, 2, 2, 1, 0, 0, 1, 2, 2, 1, 0, 0, 1}));
  EXPECT_EQ(sources(3), (std::vector{0, 0, 0, 0, 0, 0, 1, 2, 2, 2, 2, 2, 2}));
  EXPECT_EQ(sources(4), (std::vector{1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1}));
  EXPECT_EQ(pad_source(1, 4, 1), 0);
}

TEST(Scalar, BoxesOverlapInAnyCornerOrder) {
  const std::array<float, 4> box = {0, 0, 2, 2};
  const std::array<float, 4> flipped = {3, 1, 1, 3};
  const std::array<float, 4> point = {1, 1, 1, 1};
  EXPECT_FLOAT_EQ(box_overlap(box.data(), flipped.data()), 1.0F / 7);
  EXPECT_EQ(box_overlap(point.data(), point.data()), 0);
}

}  // namespace
}  // namespace kiln::scalar
