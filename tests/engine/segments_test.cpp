// Shapes and control flow that depend on data.
#include "engine/segments.h"

#include "reference/evaluate.h"
#include "rewrite/rewrite.h"
#include "tests/engine/fixtures.h"
#include "tests/support/compare.h"

namespace kiln::test {
namespace {

using testing::HasSubstr;
using Kind = op::Reduce::Kind;

const Shape kShape = {6, 4};

Value total(Value x) { return reduce(Kind::kSum, reshape(x, {-1}), {0}, false); }
Value number(Value beside, double value, DType dtype = DType::kInt64) {
  return scalar_constant(*beside.graph, dtype, value);
}

const TensorType kCounter = {DType::kInt64, {}};
const TensorType kMatrix = {DType::kFloat32, {kUnknown, 4}};

// The rows whose first element is positive.
Value chosen_rows(Value x) {
  return apply(op::GatherNd{}, {x, apply(op::NonZero{}, {reshape(slice(x, 1, 0, 1), {-1}) > 0})});
}

Value dense_on_chosen_rows(Sketch& s, Value x) { return s.dense(chosen_rows(s.dense(x, 4)), 3); }

Value branch_on_sign(Sketch& /*s*/, Value x) {
  const op::If choice = {subgraph({kMatrix}, [](auto in) { return std::vector{in[0] * 2}; }),
                         subgraph({kMatrix}, [](auto in) { return std::vector{chosen_rows(in[0])}; })};
  return apply(choice, {total(x) > 0, x});
}

// Squares x until it is small, and stacks each step's sum, scaled by its number.
Value loop_until_small(Sketch& s, Value x) {
  const Subgraph body = subgraph({kCounter, kMatrix, {DType::kFloat32, {4}}}, [](auto in) {
    const Value next = in[1] * in[1] * in[2];
    return std::vector{total(next) > 1e-3, next, total(next) * cast(in[0], DType::kFloat32)};
  });
  const auto results = apply_all(op::Loop{body, 1}, {number(x, 50), total(x) > -1, x, s.weights({4}, 0.5, 1)});
  return concat({reshape(results[0], {-1}), results[1]}, 0);
}

Value growing_loop(Sketch& /*s*/, Value x) {
  const Subgraph body = subgraph({kCounter, kMatrix}, [](auto in) {
    return std::vector{number(in[0], 1, DType::kBool), concat({in[1], chosen_rows(-in[1])}, 0)};
  });
  return apply(op::Loop{body, 1}, {cast(total(x * x) / 3, DType::kInt64), number(x, 1, DType::kBool), x});
}

Value top_by_count(Sketch& /*s*/, Value x) {
  return apply(op::TopK{}, {reshape(x, {-1}), total(cast(x > 0.5, DType::kInt64))});
}

Value positions(Sketch& /*s*/, Value x) { return apply(op::NonZero{}, {reshape(x, {2, 3, 4}) > 0.9}); }

// The result's shape is static, although no back end could compile its operand.
Value reshape_by_data(Sketch& /*s*/, Value x) {
  const Value rows = cast(apply(Fn::kMax, {total(x) * 0, 2}), DType::kInt64);
  return softmax(reshape(x, concat({unsqueeze(rows, {0}), ints(*x.graph, {-1})}, 0)), 1);
}

Engine on_fake(FakeGpu& gpu, const Model& model, const RuntimeOptions& options = kOnCpu) {
  return build_with(gpu.opener(), model, {}, options);
}

void expect_right_on_many_inputs(const Engine& engine, const Model& model) {
  Context context(engine);
  Random random(7);
  std::vector<Tensor> outputs;
  for (int call = 0; call < 24; ++call) {
    const std::vector<Tensor> inputs = {random.tensor({DType::kFloat32, kShape}, -1, call % 8 == 0 ? -0.5 : 1)};
    context.run(inputs, outputs);
    EXPECT_TRUE(is_close(outputs, evaluate(model.graph(), inputs), 1e-4)) << "call " << call;
  }
}

TEST(Segments, GiveTheReferenceAnswers) {
  for (const auto draw : {dense_on_chosen_rows, branch_on_sign, loop_until_small, growing_loop, top_by_count, positions,
                          reshape_by_data}) {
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
