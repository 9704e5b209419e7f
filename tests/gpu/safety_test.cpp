// Where FP16 would go wrong quietly, graphs that run in segments, and life beside other CUDA libraries.
#include <dlfcn.h>

#include <algorithm>
#include <thread>

#include "reference/evaluate.h"
#include "tests/engine/segment_models.h"
#include "tests/gpu/engines.h"
#include "tests/support/compare.h"

namespace kiln::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;

Value mean(Value x, const Ints& axes) { return reduce(op::Reduce::Kind::kMean, x, axes, true); }

class Fp16Safety : public cuda::GpuTest {
 protected:
  // Returns the engine's notes.
  static std::string expect_right(const Model& model, const Tensor& x, double tolerance = 4e-3) {
    std::string notes;
    Context context(
        Engine::build(model, {.precision = Precision::kFp16, .effort = 0, .complete = false}, on_gpu(&notes)));
    for (int call = 0; call < 2; ++call) {
      EXPECT_TRUE(is_close(run(context, {x}), evaluate(model.graph(), {&x, 1}), tolerance));
    }
    return notes;
  }

  static Tensor noise(const Shape& shape, double low = -1, double high = 1) {
    return Random(1).tensor({DType::kFloat32, shape}, low, high);
  }
};

TEST_F(Fp16Safety, AMeanOfManyValuesNear100) {
  const Shape shape{2, 64, 48, 16};
  for (const bool as_pool : {false, true}) {
    const Model model = model_of(shape, [&](Sketch& s, Value x) {
      x = s.conv(x, {16, {3}}) + 100;
      return s.conv(as_pool ? pool(op::Pool::Kind::kMean, x, {0, {64, 48}, {1}, {1}, {0}}) : mean(x, {1, 2}), {8});
    });
    EXPECT_THAT(expect_right(model, noise(shape)), IsEmpty());
  }
}

// Float16 has steps of 0.25 near 300, cannot hold its square, and rounds the epsilon and the last variance to zero.
TEST_F(Fp16Safety, ALayerNormThatIsSpelledOut) {
  const Shape shape{1, 6, 7, 32};
  for (const auto& [scale, shift] : {std::pair{1.0, 300.0}, {500.0, 0.0}, {1e-5, 0.0}}) {
    const Model model = model_of(shape, [&](Sketch& s, Value x) {
      x = s.conv(x, {32, {3}}) * scale + shift;
      const Value centred = x - mean(x, {3});
      return s.conv(centred / apply(Fn::kSqrt, {mean(centred * centred, {3}) + 1e-10}), {16});
    });
    EXPECT_THAT(expect_right(model, noise(shape)), IsEmpty()) << "scale " << scale;
  }
}

TEST_F(Fp16Safety, CoordinatesAndIndicesKeepTheirDigits) {
  const Shape shape{1, 5, 5, 16};
  const Model boxes = model_of(shape, [](Sketch& s, Value x) {
    return apply(Fn::kSigmoid, {s.conv(x, {4, {3}})}) + s.weights({5, 5, 1}, 3000, 4000);
  });
  EXPECT_THAT(expect_right(boxes, noise(shape), 1e-6), IsEmpty());

  // The positions pass through float32 on their way to a convolution's input.
  const Model lookup = model_of({1, 5, 5}, [](Sketch& s, Value x) {
    return s.conv(gather(s.weights({5000, 16}, -1, 1), cast(x + 4000, DType::kInt32), 0), {8, {3}});
  });
  EXPECT_THAT(expect_right(lookup, noise({1, 5, 5}, 0, 900)), IsEmpty());
}

class Fp16Overflow : public Fp16Safety {
 protected:
  static Value hot_layer(Sketch& s, Value x) {
    s.graph().set_origin({"hot", "Conv"});
    x = conv(x, s.weights({16, 3, 3, 16}, 0, 2), {}, Window::unit({3, 3}));
    s.graph().set_origin({"rest", "Conv"});
    return x;
  }

  Fp16Overflow() { std::ranges::fill(one_hot_image_.elements<float>().last(8 * 8 * 16), 1000.0F); }

  const Shape shape_{2, 8, 8, 16};
  Tensor one_hot_image_ = noise(shape_, 0, 1);
  // The sigmoid would turn an infinity into a plausible 1.
  const Model model_ = model_of(shape_, [](Sketch& s, Value x) {
    x = conv(apply(Fn::kRelu, {hot_layer(s, x)}), s.weights({8, 1, 1, 16}, 0, 1e-3), {}, Window::unit({1, 1}));
    return apply(Fn::kSigmoid, {apply(Fn::kSqrt, {x}) * 0.03});
  });
};

TEST_F(Fp16Overflow, ASigmoidStraightAfterSeesTheWholeSum) {
  const Model model = model_of(
      shape_, [](Sketch& s, Value x) { return apply(Fn::kSigmoid, {apply(Fn::kLog, {hot_layer(s, x)}) - 11}); });
  expect_right(model, one_hot_image_);
}

TEST_F(Fp16Overflow, ASigmoidDoesNotHideItAndItsLayerIsNamedOnce) {
  const std::string notes = expect_right(model_, one_hot_image_);
  EXPECT_THAT(notes, HasSubstr("\"hot\" overflowed"));
  EXPECT_EQ(notes.find("overflowed"), notes.rfind("overflowed"));
}

TEST_F(Fp16Overflow, IsReportedAtTheWaitOfAnAsynchronousCall) {
  cuda::Stream stream(cuda::Gpu::get(0));
  Context context(Engine::build(model_, {.precision = Precision::kFp16, .effort = 0, .complete = false}, on_gpu()),
                  stream.handle());
  const TensorType result = context.output_types({shape_}).front();
  const std::array memory{stream.allocate(one_hot_image_.bytes().size()), stream.allocate(result.byte_size())};
  const DeviceTensor input{one_hot_image_.type(), memory[0].get()};
  const DeviceTensor output{result, memory[1].get()};
  const auto start = [&](const Tensor& x) {
    stream.upload(input.data, x.data(), x.bytes().size());
    context.enqueue({&input, 1}, {&output, 1});
  };
  const Tensor mild = noise(shape_, 0, 1);
  start(one_hot_image_);
  start(mild);
  EXPECT_THAT(refusal_of([&] { context.wait(); }), HasSubstr("\"hot\" overflowed"));
  start(mild);
  EXPECT_THAT(refusal_of([&] { context.wait(); }), IsEmpty());
}

TEST_F(Fp16Overflow, FailsIfFp32WouldPassTheMemoryLimit) {
  const BuildOptions build{.precision = Precision::kFp16, .effort = 0, .complete = false};
  RuntimeOptions limited = on_gpu();
  limited.memory_limit.bytes = Engine::build(model_, build, on_gpu()).info().plans.at(0).memory_bytes();
  Context context(Engine::build(model_, build, limited));
  EXPECT_THAT(refusal_of([&] { run(context, {one_hot_image_}); }), AllOf(HasSubstr("\"hot\""), HasSubstr("limit")));
  const std::vector mild{noise(shape_, 0, 1)};
  EXPECT_TRUE(is_close(run(context, mild), evaluate(model_.graph(), mild), 4e-3));
}

class GpuSegments : public cuda::GpuTest, public testing::WithParamInterface<std::size_t> {};

TEST_P(GpuSegments, GiveTheReferenceAnswersAfterLoading) {
  const Scratch scratch;
  const Model model = model_of(kShape, kSegmentedModels.at(GetParam()));
  Engine::build(model, {.precision = Precision::kStrictFp32, .effort = 1}, on_gpu()).save(scratch / "engine.kiln");
  const Engine engine = Engine::load(scratch / "engine.kiln", on_gpu());
  expect_right_on_many_inputs(engine, model);
  for (const StepInfo& step : engine.info().plans.at(0).steps) {
    EXPECT_EQ(step.device == "cpu", step.operations == "if" || step.operations == "loop") << step.operations;
  }
}
INSTANTIATE_TEST_SUITE_P(All, GpuSegments, testing::Range<std::size_t>(0, kSegmentedModels.size()));

// Calls the driver as another library in the process would, without Kiln's help.
template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  void* const function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  ASSERT_NE(function, nullptr) << name;
  ASSERT_EQ(reinterpret_cast<CUresult (*)(Arguments...)>(function)(arguments...), CUDA_SUCCESS) << name;
}

class OtherLibrary : public cuda::GpuTest {
 protected:
  static Engine build(const Model& model) {
    BuildOptions options = for_shape(kImage, Precision::kStrictFp32);
    options.effort = 0;
    options.complete = false;
    return Engine::build(model, options, on_gpu());
  }

  static inline const Shape kImage{2, 40, 40, 3};
  const Model model_ = small_network();
};

TEST_F(OtherLibrary, ItsStreamOrdersTheRunBetweenItsOwnWork) {
  const Engine engine = build(model_);
  std::jthread([&] {
    CUcontext primary = nullptr;
    call_driver("cuDevicePrimaryCtxRetain", &primary, CUdevice{0});
    call_driver("cuCtxSetCurrent", primary);
    CUstream own = nullptr;
    call_driver("cuStreamCreate", &own, unsigned{CU_STREAM_NON_BLOCKING});
    constexpr std::size_t kBytes = 256 << 20;  // Filling it keeps the stream busy, so a run out of order would show.
    void* memory = nullptr;
    call_driver("cuMemAlloc_v2", &memory, kBytes);
    for (CUstream stream : {own, CUstream{}}) {
      Context context(engine, stream);
      Tensor y(context.output_types({kImage}).front());
      const DeviceTensor input{{DType::kFloat32, kImage}, static_cast<std::byte*>(memory) + kBytes - (1 << 20)};
      const DeviceTensor output{y.type(), memory};
      for (const float value : {1.0F, 2.0F, 3.0F}) {
        call_driver("cuMemsetD32Async", memory, std::bit_cast<unsigned>(value), kBytes / sizeof(float), stream);
        context.enqueue({&input, 1}, {&output, 1});
        call_driver("cuMemcpyDtoHAsync_v2", y.data(), memory, y.bytes().size(), stream);
        call_driver("cuStreamSynchronize", stream);
        EXPECT_TRUE(is_close(y, evaluate(model_.graph(), std::vector{filled(input.type, value)})[0]));
      }
    }
    call_driver("cuMemFree_v2", memory);
    call_driver("cuStreamDestroy_v2", own);
    call_driver("cuDevicePrimaryCtxRelease_v2", CUdevice{0});
  }).join();
}

TEST_F(OtherLibrary, ItsOwnContextStaysCurrentAndDoesNoHarm) {
  const Engine engine = build(model_);
  std::jthread([&] {
    CUcontext foreign = nullptr;
    call_driver("cuCtxCreate_v2", &foreign, 0U, CUdevice{0});
    Context context(engine);
    EXPECT_TRUE(answers_rightly(context, model_, kImage));
    CUcontext current = nullptr;
    call_driver("cuCtxGetCurrent", &current);
    EXPECT_EQ(current, foreign);
    call_driver("cuCtxDestroy_v2", foreign);
    EXPECT_TRUE(answers_rightly(context, model_, kImage));
  }).join();
}

}  // namespace
}  // namespace kiln::test
