// Whole engines on the GPU, through the public API.
#include <gmock/gmock.h>

#include <algorithm>
#include <thread>

#include "reference/evaluate.h"
#include "tests/gpu/engines.h"
#include "tests/support/cases.h"
#include "tests/support/compare.h"

namespace kiln::test {
namespace {

using GpuEngine = cuda::GpuTest;
using testing::HasSubstr;

bool are_identical(const std::vector<Tensor>& a, const std::vector<Tensor>& b) {
  return std::ranges::equal(a, b,
                            [](const Tensor& x, const Tensor& y) { return std::ranges::equal(x.bytes(), y.bytes()); });
}

TEST_F(GpuEngine, TunedEnginesAreRightAndRepeatAfterLoading) {
  const Scratch scratch;
  for (const std::uint64_t seed : {1, 2}) {
    const Sample sample = random_network(seed, 8);
    const Engine built = Engine::build({sample.graph, "test"}, {.precision = Precision::kFp16}, on_gpu());
    for (const StepInfo& step : built.info().plans.at(0).steps) EXPECT_EQ(step.device, "cuda");
    Context first(built);
    const std::vector<Tensor> answer = run(first, sample.inputs);
    EXPECT_TRUE(is_close(answer, evaluate(sample.graph, sample.inputs), 4e-3));

    built.save(scratch / "engine.kiln");
    Context second(Engine::load(scratch / "engine.kiln", on_gpu()));
    for (int i = 0; i < 20; ++i) EXPECT_TRUE(are_identical(run(second, sample.inputs), answer));
  }
}

TEST_F(GpuEngine, NewShapesCompileNothing) {
  const Scratch scratch;
  const Model model = small_network();
  Engine::build(model, for_shape({1, 32, 32, 3}, Precision::kStrictFp32), on_gpu()).save(scratch / "engine.kiln");
  Context context(Engine::load(scratch / "engine.kiln", on_gpu()));
  const std::size_t before = cuda::kernels_requested();
  for (const Shape& shape : {Shape{1, 3, 3, 3}, Shape{5, 17, 40, 3}, Shape{2, 301, 8, 3}}) {
    EXPECT_TRUE(answers_rightly(context, model, shape));
  }
  EXPECT_EQ(cuda::kernels_requested(), before);
}

TEST_F(GpuEngine, OverflowIsAnsweredInFp32WithoutCompiling) {
  const Scratch scratch;
  const Model model = small_network();
  const Shape shape{2, 8, 8, 3};
  Engine::build(model, for_shape(shape, Precision::kFp16), on_gpu()).save(scratch / "engine.kiln");
  std::string notes;
  Context context(Engine::load(scratch / "engine.kiln", on_gpu(&notes)));
  const std::size_t before = cuda::kernels_requested();

  std::vector inputs{Random(1).tensor({DType::kFloat32, shape}, 0, 1)};
  EXPECT_TRUE(is_close(run(context, inputs), evaluate(model.graph(), inputs), 4e-3));
  EXPECT_EQ(notes, "");
  // The inputs fit in float16, and the first layer's sums over the second image do not.
  std::ranges::fill(inputs[0].elements<float>().last(8 * 8 * 3), 6e4F);
  EXPECT_TRUE(is_close(run(context, inputs), evaluate(model.graph(), inputs), 4e-3));
  EXPECT_THAT(notes, HasSubstr("first"));
  EXPECT_EQ(cuda::kernels_requested(), before);
}

TEST_F(GpuEngine, WeightsOutsideFloat16KeepTheirLayerInFp32) {
  const Model model = model_of({1, 9, 9, 16}, [](Sketch& sketch, Value x) {
    x = conv(x, sketch.weights({32, 3, 3, 16}, -1e-8, 1e-8), {}, Window::unit({3, 3}));
    x = conv(apply(Fn::kRelu, {x}), sketch.weights({16, 1, 1, 32}, -1e7, 1e7), {}, Window::unit({1, 1}));
    return sketch.conv(apply(Fn::kRelu, {x}), {.filters = 8});
  });
  std::string notes;
  Context context(Engine::build(model, {.precision = Precision::kFp16, .effort = 0}, on_gpu(&notes)));
  const std::vector inputs{Random(1).tensor({DType::kFloat32, {1, 9, 9, 16}})};
  EXPECT_TRUE(is_close(run(context, inputs), evaluate(model.graph(), inputs), 4e-3));
  EXPECT_EQ(notes, "");
}

TEST_F(GpuEngine, TakesTheCallersBuffersAtAnyAlignment) {
  const Model model =
      model_of({1, 6, 6, 256}, [](Sketch& sketch, Value x) { return sketch.conv(x, {.filters = 32, .size = {3}}); });
  cuda::Stream stream(cuda::Gpu::get(0));
  Context context(Engine::build(model, {.effort = 1}, on_gpu()), stream.handle());
  Random random(1);
  for (const int misalignment : {0, 4, 0}) {
    const Tensor x = random.tensor({DType::kFloat32, {1, 6, 6, 256}});
    Tensor y({DType::kFloat32, {1, 6, 6, 32}});
    const cuda::Memory memory = stream.allocate(x.bytes().size() + y.bytes().size() + misalignment);
    std::byte* const start = static_cast<std::byte*>(memory.get()) + misalignment;
    const DeviceTensor input{x.type(), start};
    const DeviceTensor output{y.type(), start + x.bytes().size()};
    stream.upload(input.data, x.data(), x.bytes().size());
    context.enqueue({&input, 1}, {&output, 1});
    stream.download(y.data(), output.data, y.bytes().size());
    context.wait();
    EXPECT_TRUE(is_close(y, evaluate(model.graph(), {&x, 1})[0], 4e-3));
  }
}

TEST_F(GpuEngine, ThreadsShareOneEngine) {
  constexpr int kThreads = 8;
  const Sample sample = random_network(3, 4);
  const Engine engine = Engine::build({sample.graph, "test"}, {.effort = 0}, on_gpu());
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int seed = 0; seed < kThreads; ++seed) {
    threads.emplace_back([&, seed] {
      Random random(seed);
      std::vector<Tensor> inputs;
      inputs.reserve(sample.inputs.size());
      for (const Tensor& input : sample.inputs) inputs.push_back(random.tensor(input.type()));
      Context context(engine);
      const std::vector<Tensor> answer = run(context, inputs);
      EXPECT_TRUE(is_close(answer, evaluate(sample.graph, inputs), 4e-3));
      for (int i = 0; i < 1000; ++i) ASSERT_TRUE(are_identical(run(context, inputs), answer));
    });
  }
}

}  // namespace
}  // namespace kiln::test
