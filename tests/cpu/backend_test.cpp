#include "cpu/backend.h"

#include <gmock/gmock.h>

#include <thread>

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
