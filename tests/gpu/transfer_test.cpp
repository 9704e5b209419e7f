// Getting tensors to and from the GPU: pinned staging, pipelines, and the caller's own buffers.
#include <algorithm>

#include "reference/evaluate.h"
#include "tests/engine/fixtures.h"
#include "tests/gpu/fixture.h"
#include "tests/support/compare.h"

namespace kiln::test {
namespace {

using GpuTransfer = cuda::GpuTest;

const RuntimeOptions kOnGpu{.device = {Device::Kind::kCuda}, .note = [](std::string_view) {}};
constexpr double kTolerance = 4e-3;

Engine build(const Model& model, const Shape& shape) {
  BuildOptions options = for_shape(shape, Precision::kFp16);
  options.effort = 0;
  options.complete = false;
  return Engine::build(model, options, kOnGpu);
}

std::vector<Tensor> answer(const Model& model, const Tensor& input) { return evaluate(model.graph(), {&input, 1}); }

TEST_F(GpuTransfer, PinnedMemoryIsToldFromPageable) {
  cuda::Stream stream(cuda::Gpu::get(0));
  const cuda::Memory pinned = stream.allocate_pinned(1 << 20);
  const Tensor pageable({DType::kUInt8, {1 << 20}});
  EXPECT_TRUE(stream.is_pinned(pinned.get()));
  EXPECT_TRUE(stream.is_pinned(static_cast<std::byte*>(pinned.get()) + 12345));
  EXPECT_FALSE(stream.is_pinned(pageable.data()));
}

TEST_F(GpuTransfer, APipelineAnswersEachBatchInOrderDespiteOverflows) {
  const Shape shape{2, 150, 150, 3};  // Large enough to be staged by several threads.
  const Model model = small_network();
  const Engine engine = build(model, shape);
  Random random(1);
  std::vector batches = {random.tensor({DType::kFloat32, shape}, 0, 1), filled({DType::kFloat32, shape}, 6e4),
                         random.tensor({DType::kFloat32, {5, 150, 150, 3}}, 0, 1),
                         pinned_tensor(engine, {DType::kFloat32, shape})};
  std::ranges::copy(random.tensor(batches[3].type(), 0, 1).bytes(), batches[3].bytes().begin());
  std::vector<std::vector<Tensor>> expected;
  Context context(engine);
  for (const Tensor& batch : batches) {
    context.run({&batch, 1}, expected.emplace_back());
    EXPECT_TRUE(is_close(expected.back(), answer(model, batch), kTolerance));
  }

  Pipeline pipeline(engine);
  std::vector<std::size_t> order;
  for (std::size_t popped = 0; popped < 100; ++popped) {
    while (pipeline.size() < pipeline.depth()) pipeline.push({&batches[order.emplace_back(random.between(0, 3))], 1});
    ASSERT_TRUE(is_close(pipeline.pop(), expected[order[popped]], 0)) << "batch " << popped;
  }
}

TEST_F(GpuTransfer, CallsInFlightKeepTheirOwnBuffers) {
  constexpr int kCalls = 32;
  const Shape shape{1, 12, 12, 64};
  const Model model = model_of(shape, [](Sketch& sketch, Value x) {
    return sketch.conv(apply(Fn::kRelu, {sketch.conv(x, {.filters = 32, .size = {3}})}), {.filters = 16});
  });
  cuda::Stream stream(cuda::Gpu::get(0));
  Context context(build(model, shape), stream.handle());
  const TensorType result = context.output_types({shape}).front();
  Random random(1);
  std::vector<Tensor> images;
  std::vector<cuda::Memory> memory;
  std::vector<DeviceTensor> inputs;
  std::vector<DeviceTensor> outputs;
  for (int i = 0; i < kCalls; ++i) {
    const Tensor& image = images.emplace_back(random.tensor({DType::kFloat32, shape}));
    inputs.push_back({image.type(), memory.emplace_back(stream.allocate(image.bytes().size())).get()});
    outputs.push_back({result, memory.emplace_back(stream.allocate(result.byte_size())).get()});
    stream.upload(inputs[i].data, image.data(), image.bytes().size());
  }
  for (int i = 0; i < kCalls; ++i) context.enqueue({&inputs[i], 1}, {&outputs[i], 1});
  context.wait();
  for (int i = 0; i < kCalls; ++i) {
    Tensor got(result);
    stream.download(got.data(), outputs[i].data, result.byte_size());
    stream.wait();
    EXPECT_TRUE(is_close(got, answer(model, images[i]).front(), kTolerance)) << "call " << i;
  }
}

}  // namespace
}  // namespace kiln::test
