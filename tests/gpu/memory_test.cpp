// What the driver says of memory. These tests fill the card or read its free memory, so nothing else may be using it:
// they run only with KILN_TEST_WHOLE_GPU=1.
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "reference/evaluate.h"
#include "tests/gpu/engines.h"
#include "tests/support/compare.h"

namespace kiln::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr std::int64_t kMiB = 1 << 20;
// The driver hands out 2 MiB pages, and keeps kernels and launch graphs in some.
constexpr std::int64_t kDriverSlack = 16 * kMiB;

std::int64_t free_bytes() {
  const cuda::Gpu::Scope scope(cuda::Gpu::get(0));
  std::size_t free = 0;
  std::size_t total = 0;
  KILN_CUDA(cuMemGetInfo, &free, &total);
  return static_cast<std::int64_t>(free);
}

class WholeGpu : public cuda::GpuTest {
 protected:
  void SetUp() override {
    if (std::getenv("KILN_TEST_WHOLE_GPU") == nullptr) GTEST_SKIP() << "KILN_TEST_WHOLE_GPU is not set";
    GpuTest::SetUp();
  }

  static Engine build(const Model& model, const Shape& shape, int effort = 0,
                      const RuntimeOptions& runtime = on_gpu()) {
    BuildOptions options = for_shape(shape);
    options.effort = effort;
    options.complete = false;
    return Engine::build(model, options, runtime);
  }

  // Its output is its input's size, so one pixel's reference answer checks an image of that pixel throughout.
  testing::AssertionResult is_right_on_a_flat_image(Context& context, const Shape& shape) const {
    const Tensor want = evaluate(wide_.graph(), std::vector{filled({DType::kFloat32, {1, 1, 1, 4}}, 0.5)})[0];
    const auto answer = run(context, {filled({DType::kFloat32, shape}, 0.5)});
    const auto [low, high] = std::ranges::minmax(answer[0].elements<float>());
    return is_close(tensor_of({DType::kFloat32, {2}}, {low, high}), filled({DType::kFloat32, {2}}, to_doubles(want)[0]),
                    4e-3);
  }

  // Its arena is a hundred times its input, since no kernel holds both a softmax and a convolution.
  const Model wide_ = model_of({kUnknown, kUnknown, kUnknown, 4}, [](Sketch& s, Value x) {
    x = softmax(s.conv(x, {256}), 3);
    return conv(x, s.weights({1, 1, 1, 256}, 1, 2), {}, Window::unit({1, 1}));
  });
  const Shape image_{1, 512, 512, 4};
};

TEST_F(WholeGpu, InspectTellsTheMemoryAndWarmCallsAddNone) {
  const Scratch scratch;
  const Model heavy =
      model_of({1, 96, 96, 1024}, [](Sketch& s, Value x) { return s.conv(softmax(s.conv(x, {2048, {3}}), 3), {8}); });
  const std::vector inputs{filled({DType::kFloat32, {1, 96, 96, 1024}}, 0.5)};
  build(heavy, inputs[0].shape()).save(scratch / "engine.kiln");
  const auto told = static_cast<std::int64_t>(inspect_engine(scratch / "engine.kiln").plans.at(0).memory_bytes());

  const std::int64_t before = free_bytes();
  Context context(Engine::load(scratch / "engine.kiln", on_gpu()));
  run(context, inputs);
  const std::int64_t taken = before - free_bytes();
  fmt::print("figure: inspect tells {} MiB, and the driver counts {} MiB\n", told / kMiB, taken / kMiB);
  EXPECT_NEAR(taken, told, kDriverSlack);
  for (int call = 0; call < 10; ++call) run(context, inputs);
  EXPECT_EQ(before - free_bytes(), taken);
}

TEST_F(WholeGpu, AThousandSizesLeaveMemoryBounded) {
  Context context(build(wide_, {1, 64, 64, 4}));
  const auto run_sizes = [&](int first, int end) {
    for (int i = first; i < end; ++i) ASSERT_TRUE(is_right_on_a_flat_image(context, {1, 64 + i % 25, 104 - i / 25, 4}));
  };
  run_sizes(0, 100);  // The largest come first.
  const std::int64_t before = free_bytes();
  run_sizes(100, 1000);
  fmt::print("figure: 900 more sizes took {} MiB more\n", (before - free_bytes()) / kMiB);
  EXPECT_LE(before - free_bytes(), kDriverSlack);
}

TEST_F(WholeGpu, ANearlyFullCardGivesAClearErrorAndTheProcessCarriesOn) {
  const Engine engine = build(wide_, image_);
  Context context(engine);
  cuda::Memory hog = cuda::Gpu::get(0).allocate(free_bytes() - 128 * kMiB);
  const std::string refusal = refusal_of([&] { EXPECT_TRUE(is_right_on_a_flat_image(context, image_)); });
  fmt::print("figure: {}\n", refusal);
  EXPECT_THAT(refusal, AllOf(HasSubstr("needed"), HasSubstr("are free")));
  EXPECT_TRUE(is_right_on_a_flat_image(context, {1, 32, 32, 4}));
  hog.reset();
  EXPECT_TRUE(is_right_on_a_flat_image(context, image_));
}

// The card has no more free than the limit, so anything beyond it would fail.
TEST_F(WholeGpu, TuningKeepsToTheMemoryLimit) {
  RuntimeOptions limited = on_gpu();
  limited.memory_limit.bytes = build(wide_, image_).info().plans.at(0).memory_bytes() + kMiB;
  const cuda::Memory hog = cuda::Gpu::get(0).allocate(free_bytes() - limited.memory_limit.bytes - 4 * kDriverSlack);
  Context context(build(wide_, image_, 1, limited));
  EXPECT_TRUE(is_right_on_a_flat_image(context, image_));
}

// Only the samples at the ends and around element 2^31 are given and compared.
TEST_F(WholeGpu, TensorsOfMoreThan2To31ElementsAreIndexedRightly) {
  constexpr std::int64_t kBatch = (1 << 15) + 8;
  if (free_bytes() < 36000 * kMiB) GTEST_SKIP() << "it needs 36 GB";
  const Model model =
      model_of({kUnknown, 64, 64, 16}, [](Sketch& s, Value x) { return softmax(s.conv(x, {16, {3}}), 3) + x; });
  const TensorType type{DType::kFloat32, {kBatch, 64, 64, 16}};
  cuda::Stream stream(cuda::Gpu::get(0));
  Context context(build(model, type.shape), stream.handle());
  const std::array memory{stream.allocate(type.byte_size()), stream.allocate(type.byte_size())};
  const DeviceTensor input{type, memory[0].get()};
  const DeviceTensor output{type, memory[1].get()};
  for (const std::int64_t sample : Ints{0, kBatch - 9, kBatch - 8, kBatch - 1}) {
    const Tensor x = Random(sample).tensor({DType::kFloat32, {1, 64, 64, 16}});
    Tensor y(x.type());
    const std::size_t bytes = x.bytes().size();
    stream.upload(static_cast<std::byte*>(input.data) + sample * bytes, x.data(), bytes);
    context.enqueue({&input, 1}, {&output, 1});
    stream.download(y.data(), static_cast<std::byte*>(output.data) + sample * bytes, bytes);
    context.wait();
    EXPECT_TRUE(is_close(y, evaluate(model.graph(), {&x, 1})[0], 1e-3)) << "sample " << sample;
  }
}

}  // namespace
}  // namespace kiln::test
