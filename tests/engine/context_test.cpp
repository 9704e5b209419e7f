// Running engines: shapes, chunks, memory, threads and overflow.
#include <sys/wait.h>
#include <unistd.h>

#include "engine/batching.h"
#include "reference/evaluate.h"
#include "support/parallel.h"
#include "tests/engine/fixtures.h"
#include "tests/support/compare.h"

namespace kiln::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

const Shape kShape = {2, 6, 6, 3};

class Running : public testing::Test {
 protected:
  Running() {
    options.note = [this](std::string_view text) { notes.emplace_back(text); };
  }
  Engine on_gpu(const BuildOptions& build = for_shape(kShape)) {
    return build_with(gpu.opener(), model, build, options);
  }

  const Model model = small_network();
  FakeGpu gpu;
  RuntimeOptions options = kOnCpu;
  std::vector<std::string> notes;
};

DeviceTensor on_device(Tensor& tensor) { return {tensor.type(), tensor.data()}; }

TEST_F(Running, AWarmCallAllocatesNothing) {
  Context context(on_gpu());
  const std::vector<Tensor> inputs = {random_tensor({DType::kFloat32, kShape}, 0)};
  std::vector<Tensor> outputs;
  context.run(inputs, outputs);
  const int allocations = gpu.allocations;
  const void* output = outputs[0].data();
  context.run(inputs, outputs);
  EXPECT_EQ(gpu.allocations, allocations);
  EXPECT_EQ(outputs[0].data(), output);
}

TEST_F(Running, AnOutputMayBeFedBack) {
  const Model reverse = model_of({64}, [](Sketch&, Value x) { return slice(x, 0, -1, -65, -1) + 1; });
  Context context(Engine::build(reverse, {}, kOnCpu));
  std::vector<Tensor> state = {random_tensor({DType::kFloat32, {64}}, 0)};
  const std::vector<Tensor> expected = evaluate(reverse.graph(), state);
  context.run(state, state);
  EXPECT_TRUE(is_close(state, expected));
}

TEST_F(Running, AThousandShapesKeepFewPlans) {
  const Model scale = model_of({1, kUnknown}, [](Sketch&, Value x) { return x * 2; });
  const Engine engine = Engine::build(scale, for_shape({1, 1}), kOnCpu);
  Context context(engine);
  for (std::int64_t width = 1; width <= 1000; ++width) ASSERT_TRUE(answers_rightly(context, scale, {1, width}));
  EXPECT_EQ(engine.state()->plans.on_demand_count(), Plans::kMostOnDemand);
  EXPECT_LT(engine.state()->plans.budget().used(), 100'000);
}

TEST_F(Running, AShapeThatTheModelCannotTakeNamesTheNode) {
  Context context(on_gpu());
  EXPECT_THAT(refusal_of([&] { context.output_types({{1, 1, 1, 3}}); }),
              AllOf(HasSubstr("x:1x1x1x3"), HasSubstr("first")));
  EXPECT_THAT(refusal_of([&] { context.output_types({{1, 6, 6, 4}}); }), HasSubstr("takes [?,?,?,3]"));
  EXPECT_TRUE(answers_rightly(context, model, kShape));
}

TEST_F(Running, ProfilesAreChecked) {
  const Profile backwards{.min = {{"x", {4, 6, 6, 3}}}, .opt = {{"x", kShape}}};
  EXPECT_THAT(refusal_of([&] { on_gpu({.profiles = {backwards}}); }), HasSubstr("min <= opt <= max"));
  EXPECT_THAT(refusal_of([&] { on_gpu({.profiles = {{.opt = {{"z", kShape}}}}}); }), HasSubstr("no input named \"z\""));
  EXPECT_EQ(on_gpu({}).info().plans.at(0).inputs.at(0).shape, (Shape{1, 256, 256, 3}));
  EXPECT_THAT(notes, ElementsAre(HasSubstr("x:1x256x256x3")));
}

TEST_F(Running, ALargerBatchRunsInChunksOfTheBuiltPlan) {
  Context context(on_gpu());
  EXPECT_TRUE(answers_rightly(context, model, {7, 6, 6, 3}));
  std::vector<Tensor> inputs = {random_tensor({DType::kFloat32, {5, 6, 6, 3}}, 0)};
  Tensor output(context.output_types({inputs[0].shape()}).front());
  context.enqueue(std::array{on_device(inputs[0])}, std::array{on_device(output)});
  context.wait();
  EXPECT_TRUE(is_close(output, evaluate(model.graph(), inputs).front()));
  EXPECT_EQ(gpu.compiles, 1);
}

TEST(Chunks, AreUsedOnlyWhereSamplesAreIndependent) {
  using Kind = op::Reduce::Kind;
  const auto batch_of = [](Value x) { return dims_of(x, {0}); };
  const std::vector<std::pair<bool, std::function<Value(Value)>>> cases = {
      {true, [](Value x) { return softmax(x, 1) - reduce(Kind::kMean, x, {1}, true); }},
      {true, [&](Value x) { return reshape(x, concat({batch_of(x), ints(*x.graph, {2, 2})}, 0)); }},
      {true, [](Value x) { return reshape(x, Shape{-1, 2}) * 2; }},
      {true, [](Value x) { return x / cast(slice(shape_of(x), 0, 1, 2), DType::kFloat32); }},
      {true, [](Value x) { return matmul(unsqueeze(x, {2}), unsqueeze(x, {1})); }},
      {true, [](Value x) { return pad(concat({x, x}, 1), {0, 1}, {0, 1}); }},
      {false, [](Value x) { return x - reduce(Kind::kMean, x, {0}, true); }},
      {false, [](Value x) { return softmax(x, 0); }},
      {false, [&](Value x) { return x / cast(batch_of(x), DType::kFloat32); }},
      {false, [](Value x) { return slice(x, 0, -1, INT64_MIN, -1); }},
      {false, [](Value x) { return concat({x, x * 2}, 0); }},
      {false, [](Value x) { return pad(x, {1, 0}, {-1, 0}); }},
      {false, [](Value x) { return reshape(transpose(x, {1, 0}), Shape{-1, 4}); }},
      {false, [](Value x) { return matmul(matmul(x, transpose(x, {1, 0})), x); }},
      {false, [](Value x) { return apply(op::Cumulate{.axis = 0}, {x}); }},
      {false, [](Value x) { return x + cast(apply(op::Iota{0}, {shape_of(x)}), DType::kFloat32); }},
      {false, [](Value x) { return gather(x, reduce(Kind::kArgMax, x, {1}, false), 0); }},
  };
  for (const auto& [independent, draw] : cases) {
    const Model model = model_of({kUnknown, 4}, [&](Sketch&, Value x) { return draw(x); });
    SCOPED_TRACE(to_string(model.graph()));
    EXPECT_EQ(samples_are_independent(model.graph(), {{9, 4}}, {{4, 4}}), independent);
    Context context(Engine::build(model, for_shape({4, 4}), kOnCpu));
    EXPECT_TRUE(answers_rightly(context, model, {9, 4}));
  }
}

TEST_F(Running, AMemoryLimitShrinksTheChunks) {
  const std::size_t for_two = on_gpu().info().plans[0].memory_bytes();
  options.memory_limit.bytes = for_two + 1;
  const Engine engine = on_gpu(for_shape({9, 6, 6, 3}));
  EXPECT_EQ(engine.info().plans.at(0).inputs.at(0).shape, kShape);
  EXPECT_THAT(notes, ElementsAre(HasSubstr("chunks of 2")));
  Context context(engine);
  EXPECT_TRUE(answers_rightly(context, model, {9, 6, 6, 3}));
  EXPECT_TRUE(answers_rightly(context, model, {3, 7, 7, 3}));
  EXPECT_LE(engine.state()->plans.budget().used(), options.memory_limit.bytes);
}

TEST_F(Running, AMemoryLimitIsCheckedBeforeAllocating) {
  options.memory_limit.bytes = 1000;
  EXPECT_THAT(refusal_of([&] { on_gpu(); }), AllOf(HasSubstr("needs at least"), HasSubstr("limit is 1000 B")));
  options.memory_limit = {};
  EXPECT_THAT(refusal_of([&] { on_gpu(for_shape({1, 100'000, 100'000, 3})); }), HasSubstr("limit is 1.00 GiB"));
  EXPECT_EQ(gpu.compiles + gpu.allocations, 0);
}

TEST(MemoryLimit, IsMetByUntimedTacticsIfTheTimedOnesNeedMore) {
  FakeGpu gpu;
  const Model model = small_network();
  const Shape shape{1, 8, 8, 3};
  RuntimeOptions options = kOnCpu;
  options.memory_limit.bytes = build_with(gpu.opener(), model, for_shape(shape), kOnCpu).info().plans[0].memory_bytes();
  gpu.arena_for_each_effort = 100;
  Context context(build_with(gpu.opener(), model, for_shape(shape), options));
  EXPECT_TRUE(answers_rightly(context, model, shape));
}

TEST_F(Running, ContextsShareAMemoryLimit) {
  options.memory_limit.bytes = on_gpu().info().plans[0].memory_bytes();
  const Engine engine = on_gpu();
  auto first = std::make_unique<Context>(engine);
  Context second(engine);
  EXPECT_TRUE(answers_rightly(*first, model, kShape));
  EXPECT_THAT(refusal_of([&] { second.output_types({kShape}); }), HasSubstr("other contexts hold"));
  first.reset();
  EXPECT_TRUE(answers_rightly(second, model, kShape));
}

TEST_F(Running, AnOverflowIsAnsweredInFp32OrReportedAtTheWait) {
  Context context(on_gpu(for_shape(kShape, Precision::kFp16)));
  EXPECT_THAT(gpu.prepared, ElementsAre(Precision::kFp16, Precision::kFp32));
  std::vector<Tensor> inputs = {filled({DType::kFloat32, kShape}, 30000)};
  std::vector<Tensor> outputs;
  for (int call = 0; call < 2; ++call) {
    context.run(inputs, outputs);
    EXPECT_TRUE(is_close(outputs, evaluate(model.graph(), inputs)));
  }
  EXPECT_THAT(notes, ElementsAre(HasSubstr("\"first\" overflowed FP16")));

  context.enqueue(std::array{on_device(inputs[0])}, std::array{on_device(outputs[0])});
  EXPECT_THAT(refusal_of([&] { context.wait(); }), HasSubstr("\"first\" overflowed FP16"));
  EXPECT_TRUE(answers_rightly(context, model, kShape));
}

TEST_F(Running, AnOverflowFailsIfFp32WouldPassTheMemoryLimit) {
  const BuildOptions build = for_shape({1, 6, 6, 3}, Precision::kFp16);
  options.memory_limit.bytes = on_gpu(build).info().plans[0].memory_bytes();
  Context context(on_gpu(build));
  const NamedTensors inputs = {{"x", filled({DType::kFloat32, {1, 6, 6, 3}}, 30000)}};
  EXPECT_THAT(refusal_of([&] { context.run(inputs); }), AllOf(HasSubstr("\"first\" overflowed"), HasSubstr("limit")));
  EXPECT_TRUE(answers_rightly(context, model, {1, 6, 6, 3}));
}

TEST_F(Running, CallsStillFitAfterAnOverflowHasAddedWeights) {
  const Shape shape = {8, 6, 6, 3};
  options.memory_limit.bytes = on_gpu(for_shape(shape, Precision::kFp16)).info().plans[0].memory_bytes();
  Context context(on_gpu(for_shape(shape, Precision::kFp16)));
  const Tensor large = filled({DType::kFloat32, shape}, 30000);
  EXPECT_TRUE(is_close(context.run({{"x", large}}).at("y"), evaluate(model.graph(), {&large, 1}).front()));
  EXPECT_TRUE(answers_rightly(context, model, shape));
}

TEST_F(Running, EnqueueChecksItsTensors) {
  Context context(on_gpu());
  Tensor x({DType::kFloat32, kShape});
  Tensor y(context.output_types({kShape}).front());
  const auto refusal = [&](const DeviceTensor& input, const DeviceTensor& output) {
    return refusal_of([&] { context.enqueue({&input, 1}, {&output, 1}); });
  };
  EXPECT_THAT(refusal({{DType::kInt32, kShape}, x.data()}, on_device(y)), HasSubstr("must be float32"));
  EXPECT_THAT(refusal(on_device(x), {x.type(), y.data()}), HasSubstr("must be float32[2,4,4,2]"));
  EXPECT_THAT(refusal(on_device(x), {y.type(), nullptr}), HasSubstr("no memory"));
  EXPECT_THAT(refusal(on_device(x), {y.type(), x.data()}), HasSubstr("overlaps"));
}

TEST_F(Running, EightThreadsShareAnEngine) {
  const Engine engine = Engine::build(model, for_shape(kShape), kOnCpu);
  parallel_for(8, 8, [&](std::size_t thread) {
    Context context(engine);
    std::vector<std::vector<Tensor>> inputs;
    std::vector<std::vector<Tensor>> expected;
    for (const Shape& shape : {kShape, {5, 6, 6, 3}, {1, 4 + static_cast<std::int64_t>(thread) / 2, 5, 3}}) {
      inputs.push_back({random_tensor({DType::kFloat32, shape}, thread)});
      expected.push_back(evaluate(model.graph(), inputs.back()));
    }
    std::vector<Tensor> outputs;
    for (std::size_t call = 0; call < 1000; ++call) {
      context.run(inputs[call % inputs.size()], outputs);
      ASSERT_TRUE(is_close(outputs, expected[call % inputs.size()]));
    }
  });
}

TEST_F(Running, UseAfterForkIsRefused) {
  Context context(Engine::build(model, for_shape(kShape), kOnCpu));
  const pid_t child = fork();
  if (child == 0) {
    _exit(refusal_of([&] { context.output_types({kShape}); }).find("forked") == std::string::npos ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(answers_rightly(context, model, kShape));
}

TEST_F(Running, VerifyNamesTheFirstStepThatDiverges) {
  const std::vector<Tensor> inputs = {random_tensor({DType::kFloat32, kShape}, 0)};
  EXPECT_TRUE(verify(on_gpu(), inputs).passed);
  EXPECT_FALSE(verify(on_gpu(), inputs, {.expected = {{"y", inputs[0]}}}).passed);
  gpu.error_in_relu = 1;
  const Verification verification = verify(on_gpu(), inputs);
  EXPECT_FALSE(verification.passed);
  EXPECT_EQ(verification.first_divergence.value().name, "activation");
}

TEST_F(Running, ABenchmarkReturnsTheTimedOutputs) {
  const std::vector<Tensor> inputs = {random_tensor({DType::kFloat32, {5, 6, 6, 3}}, 0)};
  const Benchmark result = benchmark(on_gpu(), inputs, 0);
  EXPECT_TRUE(is_close(result.outputs, evaluate(model.graph(), inputs)));
  EXPECT_EQ(result.chunks, 3);
}

TEST(Options, DevicesAndMemoryLimitsParse) {
  EXPECT_EQ(Device::parse("cuda:3").ordinal, 3);
  EXPECT_EQ(MemoryLimit::parse("1.5 GiB").bytes, 3 << 29);
  EXPECT_EQ(MemoryLimit::parse("2mb").bytes, 2'000'000);
  EXPECT_EQ(MemoryLimit::parse("4096").bytes, 4096);
  EXPECT_DOUBLE_EQ(MemoryLimit::parse("30%").share, 0.3);
  EXPECT_DOUBLE_EQ(MemoryLimit::parse("0.3").share, 0.3);
  for (const char* text : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x"}) EXPECT_THROW(Device::parse(text), Error) << text;
  for (const char* text : {"", "0", "-1G", "101%", "1X", "nan", "inf", "1e30"}) {
    EXPECT_THROW(MemoryLimit::parse(text), Error) << text;
  }
}

}  // namespace
}  // namespace kiln::test
