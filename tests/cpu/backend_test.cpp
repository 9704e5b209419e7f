#include "cpu/backend.h"

#include <gmock/gmock.h>
#include <hwy/targets.h>

#include <cmath>
#include <thread>

#include "cpu/weights.h"
#include "reference/evaluate.h"
#include "tests/support/cases.h"
#include "tests/support/compare.h"
#include "tests/support/run.h"

namespace kiln::test {
namespace {

constexpr double kTolerance = 2e-5;

// Three threads split most sizes unevenly.
Backend& backend() {
  static const std::shared_ptr<Backend> kBackend = cpu::make_backend(3);
  return *kBackend;
}

class CpuCase : public testing::TestWithParam<Case> {};

TEST_P(CpuCase, MatchesTheReference) { EXPECT_TRUE(matches_reference(backend(), GetParam().sample(), {}, kTolerance)); }

INSTANTIATE_TEST_SUITE_P(All, CpuCase, testing::ValuesIn(all_cases()), testing::PrintToStringParamName());

TEST(Cpu, RandomNetworksMatchTheReference) {
  const std::shared_ptr<Backend> one_thread = cpu::make_backend(1);
  for (int seed = 0; seed < 60; ++seed) {
    EXPECT_TRUE(matches_reference(seed % 2 == 0 ? backend() : *one_thread, random_network(seed),
                                  {.separate_tensors = seed % 3 == 0}, kTolerance))
        << "seed " << seed;
  }
}

TEST(Cpu, RandomWindowsMatchTheReference) {
  for (int seed = 0; seed < 300; ++seed) {
    EXPECT_TRUE(matches_reference(backend(), random_window(seed), {}, kTolerance)) << "seed " << seed;
  }
}

// Sizes on both sides of a tile, a vector, a panel and a block, with each kind of post-op.
Sample winograd_layer(std::uint64_t seed) {
  Sketch s(seed);
  Random& random = s.random;
  const Value x =
      s.input({random.between(1, 2), random.between(11, 45), random.between(11, 45), random.between(12, 70)});
  const Ints before = {random.between(0, 3), random.between(0, 1)};
  Value y = s.conv(x, {random.between(1, 70), {3}, {1}, {1}, before, {1, random.between(0, 3)}});
  y = apply(random.pick({Fn::kRelu, Fn::kMish, Fn::kSwish, Fn::kGelu}), {y});
  y = y * s.weights({y.dim(3)}, 1, 2);
  s.output(clamp(y - s.input(y.shape()), -1.0, 3.0));
  return s.finish();
}

TEST(Cpu, EveryInstructionSetMatchesTheReference) {
  for (std::int64_t targets = hwy::SupportedTargets(); targets != 0; targets &= targets - 1) {
    const std::int64_t target = targets & -targets;
    if ((target & (HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES)) == 0) continue;
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    for (const Case& each : all_cases())
      EXPECT_TRUE(matches_reference(backend(), each.sample(), {}, kTolerance)) << each;
    for (int seed = 0; seed < 12; ++seed) {
      const Sample sample = winograd_layer(seed);
      const RunResult run = run_on(backend(), sample.graph, sample.inputs);
      EXPECT_THAT(run.plan.steps, testing::ElementsAre(testing::Field(&StepInfo::tactic, "winograd")));
      EXPECT_TRUE(is_close(run.outputs, evaluate(sample.graph, sample.inputs), 5e-6)) << "seed " << seed;
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Cpu, ReportsAnIndexOutOfRange) {
  for (const Case& bad : out_of_range_cases()) {
    const Sample sample = bad.sample();
    const std::optional<Fault> fault = run_on(backend(), sample.graph, sample.inputs).fault;
    EXPECT_TRUE(fault && fault->kind == Fault::Kind::kIndexOutOfRange) << bad;
  }
}

TEST(Cpu, FusesPostOpsAndPointwiseNodes) {
  Sketch s(1);
  const Value x = s.input({1, 8, 8, 16});
  const Value block = apply(Fn::kRelu, {apply(Fn::kMish, {s.conv(x, {16, {3}})}) + x});
  const Value pooled = pool(op::Pool::Kind::kMax, block, {0, {2}, {2}});
  s.output(reshape(apply(Fn::kExp, {pooled}) * pooled, {256}));
  const Sample sample = s.finish();
  std::vector<std::string> steps;
  for (const StepInfo& step : run_on(backend(), sample.graph, sample.inputs).plan.steps)
    steps.push_back(step.operations);
  EXPECT_THAT(steps, testing::ElementsAre("conv+mish+add+relu", "pool", "exp+mul"));
}

TEST(Cpu, PacksWeightsOnceForAsLongAsTheyAreHeld) {
  cpu::WeightCache cache;
  int packings = 0;
  const auto pack = [&](const Tensor& source) { return ++packings, source; };
  const Tensor weights = filled({DType::kFloat16, {4}}, 2);
  auto held = cache.get(weights, "a", pack);
  EXPECT_TRUE(is_close(held->packed, filled({DType::kFloat32, {4}}, 2)));
  EXPECT_EQ(cache.get(weights, "a", pack), held);
  EXPECT_NE(cache.get(weights, "b", pack), held);
  held.reset();
  cache.get(weights, "a", pack);
  EXPECT_EQ(packings, 3);
}

TEST(Cpu, LoopsTreatNanAndInfinityAsTheReferenceDoes) {
  Sketch s(1);
  Tensor image = s.random.tensor({DType::kFloat32, {1, 4, 4, 16}});
  image.elements<float>()[100] = NAN;
  const Value x = s.input(image);
  for (const Fn fn : {Fn::kRelu, Fn::kSigmoid, Fn::kTanh, Fn::kMish, Fn::kSwish, Fn::kHardSwish, Fn::kGelu}) {
    s.output(apply(fn, {x}));
  }
  for (const int axis : {1, 3}) s.output(softmax(x, axis, axis == 1));
  s.output(softmax(select(x > 0.6, x, -INFINITY), 3));
  s.output(apply(op::Quantize{},
                 {x * 1e12, scalar_constant(s.graph(), DType::kFloat32, 1), s.weights({}, 3, 3, DType::kInt8)}));
  EXPECT_TRUE(matches_reference(backend(), s.finish(), {}, kTolerance));
}

TEST(Cpu, OneProgramServesManyThreads) {
  const Sample sample = random_network(7, 10);
  const Graph graph = specialised_for(sample.graph, sample.inputs);
  const std::vector<Tensor> want = evaluate(sample.graph, sample.inputs);
  const std::shared_ptr<const Program> shared = backend().compile(graph, {});
  std::array<std::jthread, 4> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (const auto& program : {shared, backend().compile(graph, {}), shared}) {
        EXPECT_TRUE(is_close(run_program(backend(), *program, graph, sample.inputs).outputs, want, kTolerance));
      }
    });
  }
}

}  // namespace
}  // namespace kiln::test
