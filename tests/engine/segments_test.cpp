// Shapes and control flow that depend on data.
#include "engine/segments.h"

#include <thread>

#include "reference/evaluate.h"
#include "rewrite/rewrite.h"
#include "tests/engine/segment_models.h"
#include "tests/support/compare.h"

namespace kiln::test {
namespace {

using testing::HasSubstr;

Engine on_fake(FakeGpu& gpu, const Model& model, const RuntimeOptions& options = kOnCpu) {
  return build_with(gpu.opener(), model, {}, options);
}

TEST(Segments, GiveTheReferenceAnswers) {
  for (const auto draw : kSegmentedModels) {
    const Model model = model_of(kShape, draw);
    SCOPED_TRACE(to_string(model.graph()));
    FakeGpu gpu;
    expect_right_on_many_inputs(Engine::build(model, {}, kOnCpu), model);
    expect_right_on_many_inputs(on_fake(gpu, model), model);
  }
}

TEST(Segments, AStaticBodyIsCompiledOnceAndItsBuffersAreReused) {
  FakeGpu gpu;
  const Model model = model_of(kShape, [](Sketch& s, Value x) { return total(loop_until_small(s, x)); });
  Context context(on_fake(gpu, model));
  EXPECT_TRUE(answers_rightly(context, model, kShape));
  EXPECT_EQ(gpu.compiles, 3);  // Before the loop, its body, and after it.
  const int allocations = gpu.allocations;
  EXPECT_TRUE(answers_rightly(context, model, kShape));
  EXPECT_EQ(gpu.compiles, 3);
  EXPECT_EQ(gpu.allocations, allocations);
}

TEST(Segments, ASliceThatMovesIsCompiledForItsSizeOnly) {
  FakeGpu gpu;
  const Model model = model_of({600, 4}, [](Sketch& /*s*/, Value x) {
    const Subgraph body = subgraph({kCounter, kMatrix}, [](auto in) {
      const Value start = unsqueeze(in[0], {0}) - 300;
      const Value rows = apply(op::Slice{{0}}, {in[1], start, start + 2, ints(*start.graph, {1})});
      return std::vector{number(rows, 1, DType::kBool), total(rows)};
    });
    return apply(op::Loop{body}, {number(x, 1000), number(x, 1, DType::kBool), x});
  });
  Context context(on_fake(gpu, model));
  EXPECT_TRUE(answers_rightly(context, model, {600, 4}));
  EXPECT_LE(gpu.compiles, 4);  // The bounds, and slices of up to two rows.
}

TEST(Segments, OnlyControlFlowIsLeftToTheHost) {
  FakeGpu gpu;
  const Engine engine = on_fake(gpu, model_of(kShape, branch_on_sign));
  const std::vector<StepInfo>& steps = engine.info().plans[0].steps;
  EXPECT_GT(steps.size(), 3);
  for (const StepInfo& step : steps) EXPECT_EQ(step.device == "cpu", step.operations == "if") << step.operations;
}

TEST(Segments, AreRestoredFromAnEngineFile) {
  FakeGpu gpu;
  const Scratch scratch;
  const Model model = model_of(kShape, loop_until_small);
  on_fake(gpu, model).save(scratch / "loop.kiln");
  const int compiles = gpu.compiles;
  const Engine loaded = load_with(gpu.opener(), scratch / "loop.kiln", kOnCpu);
  EXPECT_EQ(gpu.restores, 2);
  EXPECT_EQ(gpu.compiles, compiles);
  expect_right_on_many_inputs(loaded, model);
}

TEST(Segments, AreBenchmarkedAndProfiled) {
  const Model model = model_of(kShape, dense_on_chosen_rows);
  const Engine engine = Engine::build(model, {}, kOnCpu);
  const std::vector<Tensor> inputs = {Random(1).tensor({DType::kFloat32, kShape})};
  EXPECT_TRUE(is_close(benchmark(engine, inputs, 0.001).outputs, evaluate(model.graph(), inputs)));
  EXPECT_EQ(profile(engine, inputs).size(), engine.info().plans[0].steps.size());
}

TEST(Segments, AFaultEndsALoop) {
  const Model model = model_of(kShape, [](Sketch& /*s*/, Value x) {
    const Subgraph body = subgraph({kCounter, kMatrix}, [](auto in) {
      const Value row = total(gather(in[1], in[0], 0));
      return std::vector{row < 100, row};
    });
    return apply(op::Loop{body}, {number(x, 1e18), number(x, 1, DType::kBool), x});
  });
  Context context(Engine::build(model, {}, kOnCpu));
  EXPECT_THAT(refusal_of([&] { EXPECT_TRUE(answers_rightly(context, model, kShape)); }), HasSubstr("out of range"));
}

TEST(Segments, AnEndlessLoopCanBeCancelled) {
  // Doubles x until its sum is positive, which from negative numbers is never.
  const Model model = model_of(kShape, [](Sketch& /*s*/, Value x) {
    const Subgraph body =
        subgraph({kCounter, kMatrix}, [](auto in) { return std::vector{total(in[1]) < 0, in[1] * 2}; });
    return apply(op::Loop{body, 1}, {number(x, 1e18), number(x, 1, DType::kBool), x});
  });
  Context context(Engine::build(model, {}, kOnCpu));
  std::jthread caller([&](const std::stop_token& token) {
    context.cancel_on(token);
    EXPECT_THAT(refusal_of([&] { context.run({{"x", filled({DType::kFloat32, kShape}, -1)}}); }),
                HasSubstr("cancelled"));
  });
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  caller.request_stop();
  caller.join();
  context.cancel_on({});
  EXPECT_TRUE(is_close(context.run({{"x", filled({DType::kFloat32, kShape}, 1)}}).at("y"),
                       filled({DType::kFloat32, kShape}, 2)));
}

TEST(Segments, KeepToTheMemoryLimit) {
  const Model model = model_of(kShape, [](Sketch& /*s*/, Value x) {
    return broadcast(total(x), unsqueeze(cast(total(x * x) * 1e6, DType::kInt64), {0}));
  });
  RuntimeOptions options = kOnCpu;
  options.memory_limit.bytes = 1 << 20;
  Context context(Engine::build(model, {}, options));
  EXPECT_THAT(refusal_of([&] { EXPECT_TRUE(answers_rightly(context, model, kShape)); }),
              HasSubstr("higher memory limit"));
}

TEST(Segments, BranchesSideBySideShareTheirStages) {
  const Model model = model_of(kShape, [](Sketch& /*s*/, Value x) {
    return concat({chosen_rows(x), chosen_rows(-x), chosen_rows(x - 0.5)}, 0);
  });
  EXPECT_EQ(segments::split(simplify(model.graph())).stages.size(), 2);
}

}  // namespace
}  // namespace kiln::test
