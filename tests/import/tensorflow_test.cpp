// How TensorFlow's files are recognised, cut and refused. Their answers are in tensorflow_cases_test.cpp.
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "import/import.h"
#include "reference/evaluate.h"
#include "rewrite/rewrite.h"
#include "tests/import/files.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

const std::string kFolder = "tests/data/tensorflow/";
const std::string kTrained = kFolder + "trained.pb";

std::string node(std::string_view name, std::string_view type, const std::vector<std::string>& inputs = {},
                 std::string_view attributes = "", std::string_view field = "node") {
  std::string text = fmt::format("{} {{ name: '{}' op: '{}' {}", field, name, type, attributes);
  for (const std::string& input : inputs) text += fmt::format(" input: '{}'", input);
  return text + " }\n";
}

std::string attribute(std::string_view key, std::string_view value) {
  return fmt::format("attr {{ key: '{}' value {{ {} }} }} ", key, value);
}

std::string placeholder(std::string_view name, std::string_view dims = "dim { size: 2 }",
                        std::string_view type = "DT_FLOAT") {
  return node(
      name, "Placeholder", {},
      attribute("dtype", fmt::format("type: {}", type)) + attribute("shape", fmt::format("shape {{ {} }}", dims)));
}

std::string tensor(std::string_view name, std::string_view content) {
  return node(name, "Const", {}, attribute("value", fmt::format("tensor {{ {} }}", content)));
}

// A function that calls `callee` twice over.
std::string function(std::string_view name, std::string_view callee) {
  return fmt::format(
      "function {{ signature {{ name: '{}' input_arg {{ name: 'x' }} output_arg {{ name: 'y' }} }} {} {} "
      "ret {{ key: 'y' value: 'b:y:0' }} }}",
      name, node("a", callee, {"x"}, "", "node_def"), node("b", callee, {"a:y:0"}, "", "node_def"));
}

std::vector<std::string> names_of(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

template <class Primitive>
std::vector<Primitive> all_in(const Graph& graph) {
  std::vector<Primitive> found;
  for (const Node& node : graph.nodes()) {
    if (node.is<Primitive>()) found.push_back(*node.as<Primitive>());
  }
  return found;
}

std::string error_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

Tensor pair(double first, double second) { return tensor_of({DType::kFloat32, {2}}, {first, second}); }

class TensorFlow : public testing::Test {
 protected:
  std::string file(std::string_view content) const { return scratch_.write("model", content); }

  const Scratch scratch_;
};

TEST_F(TensorFlow, FindsInputsAndOutputs) {
  const Graph graph = import_graph(kTrained).graph;
  EXPECT_THAT(names_of(graph.inputs()), ElementsAre("IteratorGetNext", "keep_prob"));
  EXPECT_THAT(names_of(graph.outputs()), ElementsAre("scores"));
  EXPECT_EQ(graph.shape(graph.inputs()[0].value), (Shape{kUnknown, 4, 4, 2}));
  EXPECT_THAT(all_in<op::If>(graph), testing::IsEmpty());
}

TEST_F(TensorFlow, ListsCandidatesWhereOutputsAreUnclear) {
  const std::string graph = placeholder("x") + node("loss", "Square", {"x"}) + node("y", "Relu", {"x"}) +
                            node("gradients/Neg", "Neg", {"loss"});
  EXPECT_THAT(refusal_of(file(graph)), AllOf(HasSubstr("--outputs"), HasSubstr(R"("loss", "y")")));
  EXPECT_THAT(refusal_of(kTrained, {.outputs = {"score"}}), HasSubstr(R"(its outputs are "scores")"));
  EXPECT_THAT(refusal_of(kTrained, {.inputs = {"image"}}), HasSubstr("IteratorGetNext"));
}

TEST_F(TensorFlow, SaysHowToSettleAnInput) {
  EXPECT_THAT(refusal_of(file(placeholder("x", "unknown_rank: true") + node("y", "Neg", {"x"}))),
              HasSubstr("--shapes"));
  EXPECT_THAT(refusal_of(kTrained, {.inputs = {"IteratorGetNext"}}), AllOf(HasSubstr("keep_prob"), HasSubstr("--pin")));
  EXPECT_THAT(refusal_of(kTrained, {.pins = {"keep_prob=one"}}), HasSubstr("is not a value of type float32"));
  EXPECT_THAT(refusal_of(kTrained, {.pins = {"keep_prob"}}), HasSubstr("NAME=VALUE"));
}

TEST_F(TensorFlow, RefusesRandomness) {
  EXPECT_THAT(refusal_of(kTrained, {.pins = {"keep_prob=0.5"}}), HasSubstr("random numbers"));
  EXPECT_THAT(refusal_of(kTrained, {.pins = {"keep_prob=1", "is_training=true"}}), HasSubstr("random numbers"));
  EXPECT_THAT(refusal_of(kFolder + "sharded", {.signature = "noisy"}), HasSubstr("random numbers"));
}

TEST_F(TensorFlow, RefusesARunThatSwitchesTrainingOn) {
  const Graph graph =
      import_graph(kTrained, {.inputs = {"IteratorGetNext", "keep_prob", "is_training"}, .shapes = {{"keep_prob", {}}}})
          .graph;
  const auto run = [&](double keep, double training) {
    return error_of([&] {
      evaluate(graph, std::vector{filled({DType::kFloat32, {1, 4, 4, 2}}, 1), filled({DType::kFloat32, {}}, keep),
                                  filled({DType::kBool, {}}, training)});
    });
  };
  EXPECT_EQ(run(1, 0), "");
  EXPECT_THAT(run(0.5, 0), HasSubstr("feed a keep probability of 1"));
  EXPECT_THAT(run(1, 1), HasSubstr("feed false"));
}

TEST_F(TensorFlow, RefusesState) {
  EXPECT_THAT(refusal_of(kFolder + "sharded", {.signature = "stateful"}), HasSubstr("keeps state"));
  EXPECT_THAT(refusal_of(file(placeholder("x") + node("w", "VariableV2") + node("y", "Add", {"x", "w"}))),
              HasSubstr("freeze the graph"));
}

TEST_F(TensorFlow, GivesAVariableAsAnOutput) {
  const Graph graph = import_graph(kFolder + "tagged", {.outputs = {"bias"}}).graph;
  EXPECT_THAT(to_doubles(evaluate(graph, {})[0]), ElementsAre(1, 2));
}

TEST_F(TensorFlow, ListsSignaturesAndTags) {
  EXPECT_THAT(refusal_of(kFolder + "sharded", {.signature = "other"}), HasSubstr(R"("embed", "noisy")"));
  EXPECT_THAT(refusal_of(kFolder + "tagged", {.tags = {"train"}}), HasSubstr(R"("serve", "serve, gpu")"));
  EXPECT_THAT(refusal_of(kTrained, {.signature = "other"}), HasSubstr("apply to SavedModels"));
  EXPECT_THAT(names_of(import_graph(kFolder + "sharded").graph.outputs()), ElementsAre("best", "last"));
}

TEST_F(TensorFlow, CutsInsideTheBranchThatIsTaken) {
  const std::string path =
      file(placeholder("x") + tensor("flag", "dtype: DT_BOOL bool_val: false") + node("s", "Switch", {"x", "flag"}) +
           node("no", "Neg", {"s"}) + node("yes", "Abs", {"s:1"}) + node("y", "Merge", {"no", "yes"}));
  const Graph graph = import_graph(path, {.outputs = {"no"}}).graph;
  EXPECT_THAT(to_doubles(evaluate(graph, std::vector{pair(1, -2)})[0]), ElementsAre(-1, 2));
  EXPECT_THAT(refusal_of(path, {.outputs = {"yes"}}), HasSubstr("not taken"));
}

TEST_F(TensorFlow, CutsAwayWhatItCannotImport) {
  const std::string path = file(placeholder("bytes", "", "DT_STRING") + node("image", "DecodeJpeg", {"bytes"}) +
                                node("y", "Cast", {"image"}, attribute("DstT", "type: DT_FLOAT")));
  EXPECT_THAT(refusal_of(path), HasSubstr("has type string; cut the graph after it with --inputs"));
  const Graph graph = import_graph(path, {.inputs = {"image:0"}, .shapes = {{"", {4, 4, 3}}}}).graph;
  EXPECT_EQ(to_string(graph.type(graph.inputs()[0].value)), "uint8[?,?,?]");
}

TEST_F(TensorFlow, FixesSizesOnlyWhereARankFollowsFromThem) {
  const std::string path = file(placeholder("x", "dim { size: -1 } dim { size: 1 }") + node("y", "Squeeze", {"x"}));
  EXPECT_THAT(refusal_of(path), HasSubstr("--shapes"));
  const Graph graph = import_graph(path, {.shapes = {{"x", {3, 1}}}}).graph;
  EXPECT_EQ(graph.shape(graph.inputs()[0].value), (Shape{3, 1}));
  EXPECT_EQ(graph.shape(graph.outputs()[0].value), Shape{3});
}

TEST_F(TensorFlow, NamesEveryUnsupportedNode) {
  EXPECT_THAT(refusal_of(file(placeholder("x") + node("a", "Zeta", {"x"}) + node("b", "PyFunc", {"a"}))),
              AllOf(HasSubstr(R"(node "a" (Zeta))"), HasSubstr(R"(node "b" (PyFunc): it calls Python code)")));
}

TEST_F(TensorFlow, TurnsBlocksBackIntoDilation) {
  const std::string graph =
      placeholder("x", "dim { size: 1 } dim { size: -1 } dim { size: -1 } dim { size: 1 }") +
      tensor("block", "dtype: DT_INT32 tensor_shape { dim { size: 2 } } int_val: [2, 3]") +
      tensor("pads", "dtype: DT_INT32 tensor_shape { dim { size: 2 } dim { size: 2 } } int_val: [2, 3, 3, 4]") +
      tensor("crops", "dtype: DT_INT32 tensor_shape { dim { size: 2 } dim { size: 2 } } int_val: [0, 1, 0, 1]") +
      tensor("w",
             "dtype: DT_FLOAT tensor_shape { dim { size: 3 } dim { size: 3 } dim { size: 1 } dim { size: 1 } } "
             "float_val: 2") +
      node("blocks", "SpaceToBatchND", {"x", "block", "pads"}) +
      node("conv", "Conv2D", {"blocks", "w"},
           attribute("strides", "list { i: [1, 1, 1, 1] }") + attribute("padding", "s: 'VALID'")) +
      node("y", "BatchToSpaceND", {"conv", "block", "crops"});
  const Graph plain = specialise(simplify(import_graph(file(graph)).graph), {{1, 5, 5, 1}});
  ASSERT_TRUE(plain.producer(plain.outputs()[0].value).is<op::Conv>()) << to_string(plain);
  EXPECT_EQ(all_in<op::Conv>(plain)[0].window.dilations, (Ints{2, 3}));
  EXPECT_EQ(all_in<op::Conv>(plain)[0].window.after, (Ints{2, 3}));
}

TEST_F(TensorFlow, CountsALoopAndStacksItsList) {
  const auto loops = all_in<op::Loop>(import_graph(kFolder + "sharded").graph);
  ASSERT_EQ(loops.size(), 1);
  const Graph& body = *loops[0].body;
  EXPECT_NE(body.constant(body.outputs()[0].value), nullptr);
  EXPECT_THAT(all_in<op::ScatterNd>(body), testing::IsEmpty());
}

TEST_F(TensorFlow, ReadsTextAsPeopleSaveIt) {
  const Graph graph = import_graph(file("\xEF\xBB\xBF# A comment\r\n\r\n" + placeholder("x") +
                                        node("y", "Neg", {"x:0"}, "device: '/gpu:0' from_the_future { a: 1 }")))
                          .graph;
  EXPECT_THAT(to_doubles(evaluate(graph, std::vector{pair(1, -2)})[0]), ElementsAre(-1, 2));
  EXPECT_THAT(refusal_of(file(placeholder("x") + "node { name: 3 }")), HasSubstr("line 2"));
}

TEST_F(TensorFlow, RefusesMalformedGraphs) {
  const auto with = [&](const std::string& nodes) {
    return refusal_of(file(placeholder("x") + nodes), {.outputs = {"y"}});
  };
  const std::string sum = node("y", "Add", {"x", "a"});
  EXPECT_THAT(with(sum + node("a", "Neg", {"y"})), HasSubstr("cycle"));
  EXPECT_THAT(with(sum), HasSubstr("which no node makes"));
  EXPECT_THAT(with(sum + sum), HasSubstr("two nodes"));
  EXPECT_THAT(with(node("y", "Add", {"x"})), HasSubstr("only 1 inputs"));
  EXPECT_THAT(with(node("a", "Neg", {"x"}) + node("y", "Neg", {"a:3"})), HasSubstr("output 3"));
  const std::string huge = "dtype: DT_FLOAT tensor_shape { dim { size: 100000000000 } } ";
  EXPECT_THAT(with(sum + tensor("a", huge + "tensor_content: 'abcd'")), HasSubstr("4 bytes"));
  EXPECT_THAT(refusal_of(file(read_file(kTrained).substr(0, 1000))), HasSubstr("cut short"));
}

TEST_F(TensorFlow, RefusesDamagedVariables) {
  const fs::path model = scratch_.path("copy");
  fs::copy(kFolder + "tagged", model, fs::copy_options::recursive);
  for (const char* name : {"variables.data-00000-of-00001", "variables.index"}) {
    const fs::path path = model / "variables" / name;
    const std::string whole = read_file(path);
    std::string flipped = whole;
    flipped[20] ^= 1;
    for (const std::string& content : {flipped, whole.substr(0, whole.size() / 2)}) {
      write_atomically(path, content);
      EXPECT_THAT(refusal_of(model), HasSubstr("damaged")) << name;
    }
    fs::remove(path);
    EXPECT_THAT(refusal_of(model), HasSubstr(name));
    write_atomically(path, whole);
  }
  EXPECT_NO_THROW(import_graph(model));
}

TEST_F(TensorFlow, LimitsNestingAndExpansion) {
  const std::string call = placeholder("x") + node("y", "f0", {"x"});
  EXPECT_THAT(refusal_of(file(call + "library {" + function("f0", "f0") + "}")), HasSubstr("nest more than"));
  std::string doubling = function("f28", "Identity");
  for (int i = 0; i < 28; ++i) doubling += function(fmt::format("f{}", i), fmt::format("f{}", i + 1));
  EXPECT_THAT(refusal_of(file(call + "library {" + doubling + "}")), HasSubstr("expand to more than"));
  std::string switches = placeholder("s0") + placeholder("flag", "", "DT_BOOL");
  for (int i = 0; i < 40; ++i) switches += node(fmt::format("s{}", i + 1), "Switch", {fmt::format("s{}", i), "flag"});
  EXPECT_THAT(refusal_of(file(switches), {.outputs = {"s40"}}), HasSubstr("nest more than"));
}

TEST_F(TensorFlow, TakesALongChainOfConditions) {
  constexpr int kCount = 10'000;
  std::string graph = placeholder("y0") + tensor("flag", "dtype: DT_BOOL bool_val: true");
  for (int i = kCount; i > 0; --i) {
    const std::string n = std::to_string(i);
    graph += node("s" + n, "Switch", {fmt::format("y{}", i - 1), "flag"}) + node("a" + n, "Zeta", {"s" + n}) +
             node("b" + n, "Neg", {"s" + n + ":1"}) + node("y" + n, "Merge", {"a" + n, "b" + n});
  }
  EXPECT_EQ(all_in<op::Elementwise>(import_graph(file(graph)).graph).size(), kCount);
}

}  // namespace
}  // namespace kiln::test
