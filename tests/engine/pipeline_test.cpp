// Host memory in and out: pinned staging, and pipelines of batches.
#include "reference/evaluate.h"
#include "support/parallel.h"
#include "support/parallel_copy.h"
#include "tests/engine/fixtures.h"
#include "tests/support/compare.h"

namespace kiln::test {
namespace {

using testing::Contains;
using testing::HasSubstr;

const Shape kShape = {2, 6, 6, 3};

Tensor image(std::uint64_t seed, const Shape& shape = kShape) { return random_tensor({DType::kFloat32, shape}, seed); }
Tensor overflowing() { return filled({DType::kFloat32, kShape}, 30000); }

class Streaming : public testing::Test {
 protected:
  Streaming() {
    gpu.lazy = true;
    options.note = [this](std::string_view text) { notes.emplace_back(text); };
  }
  Engine on_gpu(Precision precision = Precision::kFp32) {
    return build_with(gpu.opener(), model, for_shape(kShape, precision), options);
  }
  // Keeps every result until the end, so that none may be overwritten by a later one.
  void expect_right_answers(Pipeline& pipeline, const std::vector<Tensor>& batches) {
    std::vector<std::vector<Tensor>> results;
    for (const Tensor& batch : batches) {
      if (pipeline.size() > pipeline.depth()) results.push_back(pipeline.pop());
      pipeline.push({&batch, 1});
    }
    while (pipeline.size() > 0) results.push_back(pipeline.pop());
    ASSERT_EQ(results.size(), batches.size());
    for (std::size_t i = 0; i < batches.size(); ++i) {
      EXPECT_TRUE(is_close(results[i], evaluate(model.graph(), {&batches[i], 1}))) << "batch " << i;
    }
  }

  const Model model = small_network();
  FakeGpu gpu;
  RuntimeOptions options = kOnCpu;
  std::vector<std::string> notes;
};

TEST_F(Streaming, ACallCopiesOnlyThroughPinnedMemory) {
  Context context(on_gpu());
  for (const Shape& shape : {kShape, {1, 4, 4, 3}, {5, 6, 6, 3}, {1, 20, 9, 3}}) {
    EXPECT_TRUE(answers_rightly(context, model, shape));
  }
  EXPECT_EQ(gpu.pageable_copies, 0);
}

TEST_F(Streaming, PinnedTensorsAreUsedInPlace) {
  const Engine engine = on_gpu();
  Context context(engine);
  std::vector inputs = {pinned_tensor(engine, {DType::kFloat32, kShape})};
  std::vector outputs = {pinned_tensor(engine, context.output_types({kShape}).front())};
  std::ranges::copy(image(1).bytes(), inputs[0].bytes().begin());
  context.run(inputs, outputs);
  EXPECT_TRUE(is_close(outputs, evaluate(model.graph(), inputs)));
  EXPECT_EQ(gpu.pinned.size(), 2);
  EXPECT_THAT(refusal_of([&] { pinned_tensor(engine, {DType::kUInt8, {kUnknown}}); }), HasSubstr("[?]"));
}

TEST_F(Streaming, ResultsComeInOrderForAnyShapesAndDepth) {
  const std::array<Shape, 3> shapes = {kShape, {5, 6, 6, 3}, {1, 9, 4, 3}};
  std::vector<Tensor> batches;
  while (batches.size() < 14) batches.push_back(image(batches.size(), shapes[batches.size() % shapes.size()]));
  for (const Engine& engine : {on_gpu(), Engine::build(model, for_shape(kShape), kOnCpu)}) {
    for (const int depth : {1, 2, 4}) {
      Pipeline pipeline(engine, depth);
      expect_right_answers(pipeline, batches);
    }
  }
  EXPECT_EQ(gpu.pageable_copies, 0);
}

TEST_F(Streaming, AWarmPipelineAllocatesNothingAndWaitsOnlyToPop) {
  Pipeline pipeline(on_gpu(), 3);
  const std::vector inputs = {image(0)};
  int allocations = 0;
  for (int round = 0; round < 2; ++round) {
    allocations = gpu.allocations;
    gpu.waits = 0;
    for (int i = 0; i < 3; ++i) pipeline.push(inputs);
    EXPECT_EQ(gpu.waits, 0);
    pipeline.pop();
    EXPECT_EQ(gpu.waits, 1);
    while (pipeline.size() > 0) pipeline.pop();
  }
  EXPECT_EQ(gpu.allocations, allocations);
  pipeline.push(inputs);  // It may be destroyed with a batch in flight.
}

TEST_F(Streaming, AnOverflowIsAnsweredInFp32ForItsOwnBatch) {
  Pipeline pipeline(on_gpu(Precision::kFp16));
  expect_right_answers(pipeline, {image(0), overflowing(), image(1), image(2), overflowing(), overflowing(), image(3)});
  EXPECT_THAT(notes, testing::ElementsAre(HasSubstr("\"first\" overflowed FP16")));
}

TEST_F(Streaming, AMemoryLimitLowersTheDepth) {
  const PlanSummary plan = on_gpu(Precision::kFp16).info().plans[0];
  for (const std::size_t lanes : {1, 2}) {
    // With room for the FP32 weights, but not for an FP32 context beside the others.
    options.memory_limit.bytes = 2 * plan.weight_bytes + lanes * plan.context_bytes();
    const Engine engine = on_gpu(Precision::kFp16);
    Pipeline pipeline(engine);
    expect_right_answers(pipeline, {image(0), image(1), image(2), image(3), image(4), image(5)});
    EXPECT_LE(pipeline.depth(), lanes);
    expect_right_answers(pipeline, {image(0), overflowing(), overflowing(), image(1), image(2)});
    EXPECT_LE(engine.state()->plans.budget().used(), options.memory_limit.bytes);
  }
  EXPECT_THAT(notes, Contains(HasSubstr("fewer batches")));
}

TEST_F(Streaming, AFailureBelongsToItsBatch) {
  const Shape shape = {1, 6, 6, 3};
  const BuildOptions build = for_shape(shape, Precision::kFp16);
  options.memory_limit.bytes = build_with(gpu.opener(), model, build, options).info().plans[0].memory_bytes();
  Pipeline pipeline(build_with(gpu.opener(), model, build, options));
  const std::vector good = {image(0, shape)};
  pipeline.push(good);
  EXPECT_NE(refusal_of([&] { pipeline.push(std::vector{image(0, {1, 6, 6, 4})}); }), "");
  pipeline.push(std::vector{filled({DType::kFloat32, shape}, 30000)});
  pipeline.push(good);
  EXPECT_TRUE(is_close(pipeline.pop(), evaluate(model.graph(), good)));
  EXPECT_THAT(refusal_of([&] { pipeline.pop(); }), HasSubstr("cannot run in FP32"));
  EXPECT_TRUE(is_close(pipeline.pop(), evaluate(model.graph(), good)));
  EXPECT_THAT(refusal_of([&] { pipeline.pop(); }), HasSubstr("empty"));
  EXPECT_THAT(refusal_of([&] { Pipeline(on_gpu(), 0); }), HasSubstr("depth is 0"));
}

TEST_F(Streaming, ABenchmarkChecksEveryKindOfCallWithinTheMemoryLimit) {
  options.memory_limit.bytes = on_gpu().info().plans[0].memory_bytes();
  const std::vector inputs = {image(0)};
  const Benchmark result = benchmark(on_gpu(), inputs, 0);
  EXPECT_TRUE(is_close(result.outputs, evaluate(model.graph(), inputs)));
  EXPECT_TRUE(result.outputs_agree);
  EXPECT_EQ(result.rotating.calls, result.compute.calls);
  EXPECT_GT(result.streamed_seconds, 0);
  EXPECT_GT(result.streamed_pinned_seconds, 0);
}

TEST(ParallelCopy, CopiesExactlyItsBytesForManyCallersAtOnce) {
  const std::array<std::int64_t, 6> sizes = {0, 1, 256 << 10, (256 << 10) + 1, 1000003, (4 << 20) + 77};
  parallel_for(sizes.size(), 3, [&](std::size_t i) {
    const Tensor from = random_tensor({DType::kUInt8, {sizes[i]}}, i);
    std::vector to(sizes[i] + 2, std::byte{7});
    parallel_copy(&to[1], from.data(), sizes[i]);
    EXPECT_TRUE(std::ranges::equal(std::span(to).subspan(1, sizes[i]), from.bytes()));
    EXPECT_EQ(to.front(), std::byte{7});
    EXPECT_EQ(to.back(), std::byte{7});
  });
}

}  // namespace
}  // namespace kiln::test
