// Every kernel family against the reference evaluator.
#include "support/hash.h"
#include "tests/gpu/fixture.h"
#include "tests/support/cases.h"
#include "tests/support/run.h"

namespace kiln::cuda {
namespace {

constexpr std::array kPrecisions{Precision::kFp16, Precision::kFp32, Precision::kStrictFp32};

// --gtest_random_seed=N draws other tactics and networks.
std::uint64_t seed_for(std::string_view name, int round) {
  return hash_bytes(std::as_bytes(std::span(name))) + round + 1000ULL * GTEST_FLAG_GET(random_seed);
}

testing::AssertionResult is_right(Backend& backend, const test::Sample& sample, Precision precision,
                                  bool general = false, bool separate_tensors = true) {
  const CompileOptions options{.mode = general ? CompileOptions::Mode::kGeneral : CompileOptions::Mode::kTuned,
                               .precision = precision,
                               .separate_tensors = separate_tensors};
  return test::matches_reference(backend, sample, options, tolerance_of(precision))
         << "precision " << static_cast<int>(precision) << (general ? ", general" : "");
}

class CaseTest : public GpuTest, public testing::WithParamInterface<test::Case> {};

using ImageCase = CaseTest;
TEST_P(ImageCase, MatchesReference) {
  const test::Sample sample = GetParam().sample();
  int round = 0;
  for (const Precision precision : {Precision::kFp16, Precision::kFp16, Precision::kFp32, Precision::kStrictFp32}) {
    RandomBackend backend(seed_for(GetParam().name, ++round));
    EXPECT_TRUE(is_right(backend, sample, precision, round == 2));
  }
}
INSTANTIATE_TEST_SUITE_P(All, ImageCase, testing::ValuesIn(test::image_cases()), testing::PrintToStringParamName());

using TensorCase = CaseTest;
TEST_P(TensorCase, MatchesReference) {
  const std::uint64_t seed = seed_for(GetParam().name, 0);
  RandomBackend backend(seed);
  EXPECT_TRUE(is_right(backend, GetParam().sample(), Precision::kStrictFp32, seed % 2 == 0));
}
INSTANTIATE_TEST_SUITE_P(All, TensorCase, testing::ValuesIn(test::tensor_cases()), testing::PrintToStringParamName());

using OutOfRange = CaseTest;
TEST_P(OutOfRange, IsReported) {
  RandomBackend backend(seed_for(GetParam().name, 0));
  const test::Sample sample = GetParam().sample();
  const std::optional<Fault> fault =
      test::run_on(backend, sample.graph, sample.inputs, {.separate_tensors = true}).fault;
  ASSERT_TRUE(fault);
  EXPECT_EQ(fault->kind, Fault::Kind::kIndexOutOfRange);
}
INSTANTIATE_TEST_SUITE_P(All, OutOfRange, testing::ValuesIn(test::out_of_range_cases()),
                         testing::PrintToStringParamName());

class SeededTest : public GpuTest, public testing::WithParamInterface<int> {
 protected:
  static std::uint64_t seed() {
    return seed_for(testing::UnitTest::GetInstance()->current_test_info()->test_suite_name(), GetParam());
  }
};

using RandomNetwork = SeededTest;
TEST_P(RandomNetwork, MatchesReference) {
  RandomBackend backend(seed());
  const Precision precision = kPrecisions.at(std::max(GetParam() % 5 - 2, 0));
  EXPECT_TRUE(is_right(backend, test::random_network(seed()), precision, false, GetParam() % 2 == 0));
}
INSTANTIATE_TEST_SUITE_P(Seeds, RandomNetwork, testing::Range(0, 32));

// Deep and large enough that rings wrap, blocks walk over several tiles, and sums are split.
using WideLayers = SeededTest;
TEST_P(WideLayers, MatchReference) {
  test::Sketch sketch(seed());
  test::Random& random = sketch.random;
  const bool is_deep = GetParam() % 2 == 0;
  const std::int64_t channels = is_deep ? random.pick({160, 256, 384}) : random.pick({16, 32, 48, 64});
  const std::int64_t size = is_deep ? random.between(5, 14) : random.between(90, 130);
  const Value x = sketch.conv(sketch.input({random.between(1, 3), size, size + 3, 8}), {.filters = channels});
  const Value y = x + apply(Fn::kMish, {sketch.conv(x, {.size = {is_deep ? 3 : 2}})});
  const Value pooled = test::pool(op::Pool::Kind::kMax, y, {.size = {2}, .strides = {2}, .before = {0}});
  sketch.output(sketch.conv(pooled, {.filters = random.pick({24, 255, 128})}));
  RandomBackend backend(seed());
  EXPECT_TRUE(is_right(backend, sketch.finish(), GetParam() % 8 < 6 ? Precision::kFp16 : Precision::kFp32));
}
INSTANTIATE_TEST_SUITE_P(Seeds, WideLayers, testing::Range(0, 24));

// A stem, then blocks of the kinds that tile chains take, some with a result in the middle that is also read later.
using Chains = SeededTest;
TEST_P(Chains, MatchReference) {
  test::Sketch sketch(seed());
  test::Random& random = sketch.random;
  const auto relu = [](Value x) { return apply(Fn::kRelu, {x}); };
  const std::int64_t size = GetParam() % 4 == 0 ? random.between(100, 150) : random.between(13, 40);
  const Value image = cast(sketch.input({random.between(1, 3), size, size + 5, random.pick({1, 3, 4})}, DType::kUInt8),
                           DType::kFloat32);
  Value x = sketch.conv(
      image / 128 - 1,
      {.filters = random.pick({8, 24, 32}), .size = {random.pick({3, 7})}, .strides = {random.between(1, 2)}});
  for (int block = 0; block < 2; ++block) {
    const Value wide =
        relu(sketch.conv(x, {.filters = random.pick({32, 48, 96, 128}), .size = {random.pick({1, 1, 3})}}));
    const test::Filter window{
        .size = {random.pick({2, 3, 3, 5})}, .strides = {random.pick({1, 1, 2})}, .groups = test::kDepthwise};
    const Value middle =
        random.chance(0.3) ? test::pool(op::Pool::Kind::kMax, wide - 1, window) : relu(sketch.conv(wide, window));
    const Value narrow = sketch.conv(middle, {.filters = x.dim(3)});
    x = narrow.shape() == x.shape() ? narrow + x : narrow;
    if (random.chance(0.3)) sketch.output(sketch.conv(random.pick({wide, middle}), {.filters = 5, .dilations = {2}}));
  }
  sketch.output(sketch.conv(x, {.filters = random.pick({1, 12, 32})}));
  RandomBackend backend(seed());
  EXPECT_TRUE(is_right(backend, sketch.finish(), Precision::kFp16));
}
INSTANTIATE_TEST_SUITE_P(Seeds, Chains, testing::Range(0, 32));

// A segmentation head, which a GEMM's epilogue can take.
using Heads = SeededTest;
TEST_P(Heads, MatchReference) {
  test::Sketch sketch(seed());
  test::Random& random = sketch.random;
  const Value x = sketch.conv(sketch.input({2, random.between(5, 30), random.between(5, 30), 8}), {.filters = 32});
  const test::Filter filter{.filters = random.pick({8, 16, 32, 48, 64}), .size = {3}, .strides = {2}};
  const Value features =
      clamp(GetParam() % 2 == 0 ? sketch.conv_transpose(x, filter) : sketch.conv(x, filter), -0.5, 1);
  sketch.output(apply(Fn::kSigmoid, {sketch.conv(features, {.filters = random.between(1, 4)})}));
  RandomBackend backend(seed());
  EXPECT_TRUE(is_right(backend, sketch.finish(), kPrecisions.at(std::max(GetParam() % 5 - 2, 0))));
}
INSTANTIATE_TEST_SUITE_P(Seeds, Heads, testing::Range(0, 16));

using OlderGpu = SeededTest;
TEST_P(OlderGpu, MatchesReference) {
  const Target target = GetParam() % 2 == 0 ? Target{75, 40, 65536, 65536} : Target{80, 108, 166912, 167936};
  if (Gpu::get(0).target().arch < target.arch) GTEST_SKIP() << "this GPU is older still";
  RandomBackend backend(seed(), target);
  EXPECT_TRUE(is_right(backend, test::random_network(seed(), 4), kPrecisions.at(GetParam() / 2 % 2)));
}
INSTANTIATE_TEST_SUITE_P(Seeds, OlderGpu, testing::Range(0, 8));

}  // namespace
}  // namespace kiln::cuda
