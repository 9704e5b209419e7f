// Generated kernels compile. That needs NVRTC but no GPU; tests/gpu checks what they compute.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>

#include "cuda/runtime/architectures.h"
#include "cuda/runtime/compiler.h"
#include "cuda/tune/bench.h"
#include "cuda/tune/selection.h"
#include "support/parallel.h"
#include "tests/support/cases.h"
#include "tests/support/run.h"

namespace kiln::cuda {
namespace {

// No NVRTC knows every generation. KILN_NVRTC chooses the one to test.
bool installed_nvrtc_knows(const Target& target) {
  const char* const chosen = std::getenv("KILN_NVRTC");
  static const Nvrtc nvrtc(chosen != nullptr ? chosen : "libnvrtc.so.13");
  return nvrtc.knows(target.arch) && (!target.is_hopper() || nvrtc.is_at_least(12, 1));
}

class Sources {
 public:
  void add(const std::string& label, const Kernel& kernel, const Target& target) {
    EXPECT_LE(kernel.launch.shared_bytes, target.shared_bytes_per_block) << label;
    if (!installed_nvrtc_knows(target)) return;
    if (seen_.emplace(kernel.launch.kernel, target.arch).second) jobs_.push_back({label, kernel.source, target});
  }

  void expect_all_compile(CodeForm form) const {
    ASSERT_FALSE(jobs_.empty());
    CompilePool pool;
    parallel_for(jobs_.size(), 0, [&](std::size_t i) {
      EXPECT_NO_THROW(compile_kernel(jobs_[i].source, jobs_[i].target, form, &pool)) << jobs_[i].label;
    });
  }

 private:
  struct Job {
    std::string label;
    std::string source;
    Target target;
  };
  std::set<std::pair<std::string, int>> seen_;
  std::vector<Job> jobs_;
};

Graph specialised(const test::Sample& sample) { return test::specialised_for(sample.graph, sample.inputs); }

TEST(Compile, EveryCaseHasKernels) {
  const ConstantFacts constants;
  Sources sources;
  bool general = false;
  for (const test::Case& example : test::all_cases()) {
    const Graph graph = specialised(example.sample());
    general = !general;
    for (const Target& target : {Target{}, typical_target("sm_60")}) {
      const KernelContext context{target, Precision::kFp16, general, &constants};
      for (const Kernel& kernel : select_by_cost(context, graph).kernels) sources.add(example.name, kernel, target);
    }
  }
  sources.expect_all_compile(CodeForm::kPtx);
}

TEST(Compile, EveryFamilyForEveryGeneration) {
  test::Sketch sketch(1);
  Value x = apply(Fn::kMish, {sketch.conv(sketch.input({1, 20, 20, 3}), {.filters = 32, .size = {3}})});
  x = test::pool(op::Pool::Kind::kMax, sketch.conv(x, {.filters = 128, .size = {3}}),
                 {.size = {2}, .strides = {2}, .before = {0}});
  x = x + sketch.conv(x, {.size = {3}});
  x = sketch.conv(sketch.conv(sketch.conv(x, {.filters = 256}), {.size = {3}, .groups = test::kDepthwise}),
                  {.filters = 32});
  sketch.output(sketch.conv(sketch.conv_transpose(x, {.filters = 16, .size = {3}, .strides = {2}}), {.filters = 3}));
  const Graph graph = specialised(sketch.finish());

  const ConstantFacts constants;
  Sources sources;
  sources.add("samples", Sampler::kernel(), {});
  std::map<int, std::set<std::string>> families;
  for (const char* name : {"sm_61", "sm_70", "sm_75", "sm_80", "sm_89", "sm_90", "sm_100", "sm_120"}) {
    const Target target = typical_target(name);
    for (const Precision precision : {Precision::kFp16, Precision::kFp32, Precision::kStrictFp32}) {
      const KernelContext context{target, precision, false, &constants};
      const StepPlan plan = base_plan(context, graph);
      std::vector<Step> steps = plan.steps;
      for (const Merge& chain : offer_chains(plan, kMaxChainLength)) steps.push_back(chain.step);
      std::set<std::string> done;
      for (const Step& step : steps) {
        for (const Tactic& tactic : tactics_for({context, plan, step})) {
          families[target.arch].insert(tactic.family);
          if (done.insert(tactic.family).second) sources.add(tactic.name(), tactic.generate(), target);
        }
      }
    }
  }
  sources.expect_all_compile(CodeForm::kCubin);
  for (const char* family : {"wgmma im2col", "wgmma im2col split", "wgmma patch", "wgmma gathered", "mma im2col",
                             "wgmma strip", "chain", "chain sliced", "fma im2col", "loop"}) {
    EXPECT_TRUE(families[90].contains(family)) << family;
  }
  for (const int arch : {75, 80, 89, 100, 120}) EXPECT_TRUE(families[arch].contains("mma gathered")) << arch;
  for (const int arch : {61, 70}) EXPECT_EQ(families[arch], (std::set<std::string>{"fma gathered", "loop"})) << arch;
}

// One index that the compiler cannot resolve sends a whole tile's state to local memory, and triples its time.
TEST(Compile, TileKernelsKeepTheirStateInRegisters) {
  test::Sketch sketch(3);
  const Value x = sketch.conv(sketch.input({8, 40, 40, 3}), {.filters = 128, .size = {3}});
  const Value y = apply(Fn::kRelu, {x + sketch.conv(x, {})});
  sketch.output(
      sketch.conv(y + sketch.conv(sketch.conv(y, {.size = {3}, .groups = test::kDepthwise}), {}), {.filters = 3}));
  const Graph graph = specialised(sketch.finish());
  const ConstantFacts constants;
  const KernelContext context{{}, Precision::kFp16, false, &constants};
  const StepPlan plan = base_plan(context, graph);
  std::vector<Step> steps = plan.steps;
  for (const Merge& chain : offer_chains(plan, 3)) steps.push_back(chain.step);

  std::vector<Tactic> tactics;
  for (const Step& step : steps) {
    std::set<std::string> families;
    for (const Tactic& tactic : tactics_for({context, plan, step})) {
      const bool is_widest = tactic.variant.ends_with("x128/2") || tactic.family.starts_with("chain");
      if (is_widest && families.insert(tactic.family).second) tactics.push_back(tactic);
    }
  }
  ASSERT_GT(tactics.size(), 10);
  parallel_for(tactics.size(), 0, [&](std::size_t i) {
    const std::string ptx = compile_kernel(tactics[i].generate().source, {}, CodeForm::kPtx);
    EXPECT_EQ(ptx.find("__local_depot"), std::string::npos) << tactics[i].generate().source;
  });
}

std::set<std::string> general_kernels(const Graph& graph, const Shape& input, bool only_safe_ones) {
  const ConstantFacts constants;
  const KernelContext context{{}, Precision::kFp16, true, &constants};
  const Graph fixed = test::specialised_for(graph, std::array{Tensor({DType::kFloat32, input})});
  const StepPlan plan = base_plan(context, fixed);
  std::set<std::string> keys;
  for (const Step& step : plan.steps) {
    for (const Tactic& tactic : tactics_for({context, plan, step})) {
      if (only_safe_ones && !tactic.fits_any_size) continue;
      keys.insert(tactic.generate().launch.kernel);
      if (only_safe_ones) break;
    }
  }
  return keys;
}

TEST(Generate, GeneralKernelsDoNotDependOnSizes) {
  test::Sketch sketch(2);
  const Value image = input(sketch.graph(), "image", {DType::kFloat32, {kUnknown, kUnknown, kUnknown, 3}});
  const Value skip = sketch.conv(image, {.filters = 12, .size = {3}});
  Value x = test::pool(op::Pool::Kind::kMax, skip, {.size = {2}, .strides = {2}});
  x = sketch.conv(x, {.filters = 32, .size = {3}, .strides = {1}});
  x = concat({sketch.conv_transpose(x, {.filters = 12, .size = {3}, .strides = {2}}), skip}, 3);
  sketch.output(softmax(sketch.conv(x, {.filters = 5, .size = {3}, .strides = {2}}), 3));
  const Graph graph = sketch.finish().graph;

  const std::set<std::string> prepared = general_kernels(graph, {1, 64, 64, 3}, true);
  for (const Shape& shape : {Shape{1, 2, 2, 3}, Shape{7, 30, 418, 3}}) {
    EXPECT_TRUE(std::ranges::includes(general_kernels(graph, shape, false), prepared)) << to_string(shape);
  }
}

}  // namespace
}  // namespace kiln::cuda
