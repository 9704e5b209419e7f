// Saving, loading and damaging engine files.
#include <sys/resource.h>

#include <csignal>

#include "engine/sections.h"
#include "engine/stored_graph.h"
#include "reference/evaluate.h"
#include "support/files.h"
#include "tests/engine/fixtures.h"
#include "tests/support/cases.h"
#include "tests/support/compare.h"

namespace kiln::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const Shape kShape = {1, 6, 6, 3};

class EngineFile : public testing::Test {
 protected:
  Graph round_trip(const Graph& graph) {
    SectionFileWriter writer(path);
    write_graph(graph, writer);
    writer.commit();
    return read_graph(SectionFile(path));
  }
  void save_for_gpu() { build_with(gpu.opener(), model, for_shape(kShape), kOnCpu).save(path); }

  Scratch scratch;
  const std::string path = scratch / "model.kiln";
  const Model model = small_network();
  FakeGpu gpu;
};

TEST_F(EngineFile, KeepsEveryPrimitive) {
  for (const Case& each : all_cases()) {
    const Sample sample = each.sample();
    const Graph stored = round_trip(sample.graph);
    ASSERT_EQ(to_string(stored), to_string(sample.graph)) << each;
    for (ValueId value = 0; value < stored.value_count(); ++value) {
      if (const Tensor* constant = stored.constant(value)) {
        ASSERT_TRUE(std::ranges::equal(constant->bytes(), sample.graph.constant(value)->bytes())) << each;
      }
    }
  }
}

TEST_F(EngineFile, KeepsSubgraphsNamesAndPrecisions) {
  const auto branch = [](double factor) {
    Graph graph;
    const TensorType type{DType::kFloat32, {300}};
    output("", input(graph, "", type) * constant(graph, filled(type, factor)));
    return std::make_shared<const Graph>(std::move(graph));
  };
  Graph graph;
  const Value x{&graph, graph.add_input("x", {DType::kFloat32, {300}}, {"features"})};
  const Value condition = input(graph, "condition", {DType::kBool, {}});
  graph.set_origin({"choice", "If"}, Precision::kStrictFp32);
  output("y", apply(op::If{branch(2), branch(3)}, {condition, x}));

  const Graph stored = round_trip(graph);
  EXPECT_THAT(stored.inputs()[0].dimension_names, ElementsAre("features"));
  EXPECT_EQ(stored.nodes().back().precision, Precision::kStrictFp32);
  EXPECT_EQ(stored.nodes().back().origin.name, "choice");
  const std::vector<Tensor> inputs = {filled(x.type(), 5), filled(condition.type(), 0)};
  EXPECT_EQ(uniform_value(evaluate(stored, inputs).front()), 15);
}

TEST_F(EngineFile, RunsOnTheCpuAtAnyShape) {
  Engine::build(model, for_shape(kShape), kOnCpu).save(path);
  Context context(Engine::load(path, kOnCpu));
  EXPECT_TRUE(answers_rightly(context, model, kShape));
  EXPECT_TRUE(answers_rightly(context, model, {2, 9, 4, 3}));
}

TEST_F(EngineFile, DescribesItselfWithoutADevice) {
  const Profile profile{{{"x", {1, 3, 3, 3}}}, {{"x", kShape}}, {{"x", {4, 8, 8, 3}}}};
  const Engine built = build_with(gpu.opener(), model, {.precision = Precision::kFp16, .profiles = {profile}}, kOnCpu);
  built.save(path);
  const EngineInfo info = inspect_engine(path);
  EXPECT_EQ(info.precision, Precision::kFp16);
  EXPECT_EQ(info.device.target, "fake_1");
  EXPECT_EQ(info.profiles.at(0).max, profile.max);
  ASSERT_EQ(info.plans.size(), 2);
  EXPECT_TRUE(info.plans[0].tuned);
  EXPECT_EQ(info.plans[1].outputs.at(0).shape, (Shape{4, 6, 6, 2}));
  EXPECT_EQ(info.plans[1].memory_bytes(), built.info().plans[1].memory_bytes());
  EXPECT_EQ(info.plans[0].steps.at(0).name, "first");
}

TEST_F(EngineFile, ReadsTheWeightsOnlyForANewPlan) {
  save_for_gpu();
  std::string bytes = read_file(path);
  const std::vector<std::byte> weights = SectionFile(path).read("graph/constant/0");
  bytes[bytes.find(reinterpret_cast<const char*>(weights.data()), 0, weights.size())] ^= 1;
  overwrite_in_place(path, bytes);

  Context context(load_with(gpu.opener(), path, kOnCpu));
  EXPECT_TRUE(answers_rightly(context, model, kShape));
  EXPECT_EQ(gpu.compiles, 1);
  EXPECT_EQ(gpu.restores, 1);
  EXPECT_THAT(refusal_of([&] { context.output_types({{1, 7, 7, 3}}); }), HasSubstr("fails its checksum"));
  EXPECT_THAT(refusal_of([&] { inspect_engine(path); }), HasSubstr("fails its checksum"));
}

TEST_F(EngineFile, WithARangeOfShapesIsReadyForThemOnLoading) {
  const BuildOptions range{.profiles = {{.opt = {{"", kShape}}, .max = {{"", {4, 32, 32, 3}}}}}};
  build_with(gpu.opener(), model, range, kOnCpu).save(path);
  gpu.prepared.clear();
  Context context(load_with(gpu.opener(), path, kOnCpu));
  EXPECT_FALSE(gpu.prepared.empty());
  overwrite_in_place(path, "gone");
  EXPECT_TRUE(answers_rightly(context, model, {3, 20, 21, 3}));
}

TEST_F(EngineFile, IsPlannedAfreshOnAnotherDevice) {
  save_for_gpu();
  std::vector<std::string> notes;
  RuntimeOptions options = kOnCpu;
  options.note = [&](std::string_view text) { notes.emplace_back(text); };
  for (const Engine& engine : {load_with(gpu.opener("fake_2"), path, options), Engine::load(path, options)}) {
    Context context(engine);
    EXPECT_TRUE(answers_rightly(context, model, kShape));
  }
  EXPECT_EQ(gpu.restores, 0);
  EXPECT_THAT(notes, ElementsAre(HasSubstr("afresh for fake_2"), HasSubstr("afresh")));
}

TEST_F(EngineFile, MayBeReplacedOrOverwrittenUnderALoadedEngine) {
  save_for_gpu();
  Context replaced(load_with(gpu.opener(), path, kOnCpu));
  save_for_gpu();
  Context preloaded(load_with(gpu.opener(), path, {.preload = true}));
  Context overwritten(load_with(gpu.opener(), path, kOnCpu));
  overwrite_in_place(path, "gone");
  const Shape unseen = {1, 5, 7, 3};
  for (Context* context : {&replaced, &preloaded}) EXPECT_TRUE(answers_rightly(*context, model, unseen));
  EXPECT_THAT(refusal_of([&] { overwritten.output_types({unseen}); }), HasSubstr("overwritten after"));
  EXPECT_TRUE(answers_rightly(overwritten, model, kShape));
}

TEST_F(EngineFile, IsRefusedWhenTruncatedAnywhere) {
  save_for_gpu();
  const std::string whole = read_file(path);
  for (std::size_t size = 0; size < whole.size(); size += 7) {
    overwrite_in_place(path, std::string_view(whole).substr(0, size));
    ASSERT_THAT(refusal_of([&] { Engine::load(path, kOnCpu); }), HasSubstr(size < 8 ? "not a Kiln" : "truncated"));
  }
}

TEST_F(EngineFile, IsRefusedWithAFlippedBitOutsideThePadding) {
  save_for_gpu();
  const std::string whole = read_file(path);
  const SectionFile file(path);
  std::size_t in_sections = 0;
  for (const std::string& name : file.names()) in_sections += file.size(name).value();
  std::size_t refused = 0;
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string damaged = whole;
    damaged[at] = static_cast<char>(damaged[at] ^ (1 << at % 8));
    overwrite_in_place(path, damaged);
    const bool noticed = !refusal_of([&] { inspect_engine(path); }).empty();
    ASSERT_TRUE(noticed || whole[at] == 0) << "byte " << at;
    refused += noticed ? 1 : 0;
  }
  EXPECT_GT(refused, in_sections);
}

// The checksums are made right again, so the damage reaches the parsers. Anything but an Error fails the test.
TEST_F(EngineFile, SurvivesFuzzedTables) {
  Engine::build(model, for_shape(kShape), kOnCpu).save(path);
  const SectionFile original(path);
  Random random(7);
  int refused = 0;
  constexpr int kRounds = 1000;
  for (int round = 0; round < kRounds; ++round) {
    SectionFileWriter writer(scratch / "fuzzed.kiln");
    for (const std::string& name : original.names()) {
      std::vector<std::byte> bytes = original.read(name);
      for (int flips = name == (round % 2 == 0 ? "graph" : "manifest") ? 2 : 0; flips > 0; --flips) {
        bytes[random.between(0, std::ssize(bytes) - 1)] ^= static_cast<std::byte>(1 << random.between(0, 7));
      }
      writer.write(name, bytes);
    }
    writer.commit();
    refused += refusal_of([&] { load_with(gpu.opener(), scratch / "fuzzed.kiln", kOnCpu); }).empty() ? 0 : 1;
  }
  EXPECT_GT(refused, kRounds / 4);
}

TEST_F(EngineFile, IsRefusedWithABoolThatIsNeitherTrueNorFalse) {
  Graph graph;
  Tensor flags = filled({DType::kBool, {2000}}, 1);
  output("y", constant(graph, flags));
  flags.bytes().back() = std::byte{2};
  EXPECT_THAT(refusal_of([&] { round_trip(graph); }), HasSubstr("neither true nor false"));
}

TEST_F(EngineFile, StaysWholeIfSavingFails) {
  write_atomically(path, "the old engine");
  const Engine engine = build_with(gpu.opener(), model, for_shape(kShape), kOnCpu);
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{1000, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const std::string refusal = refusal_of([&] { engine.save(path); });
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_THAT(refusal, HasSubstr("model.kiln: cannot write"));
  EXPECT_EQ(read_file(path), "the old engine");
  EXPECT_THAT(scratch.files(), ElementsAre("model.kiln"));
}

}  // namespace
}  // namespace kiln::test
