#include "reference/evaluate.h"
#include "tests/import/files.h"
#include "tests/import/onnx_writer.h"

namespace kiln::test {
namespace {

using ::onnx::GraphProto;
using ::onnx::TensorProto;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Numbers = std::vector<double>;

Tensor floats(const Shape& shape, const Numbers& values) { return tensor_of({DType::kFloat32, shape}, values); }

class Onnx : public testing::Test {
 protected:
  std::string save(const ::onnx::ModelProto& model) const {
    return scratch.write("inner/model.onnx", model.SerializeAsString());
  }
  std::string save() const { return save(model_of(graph)); }

  static std::vector<Numbers> run(const std::string& path, const std::vector<Tensor>& inputs,
                                  const ImportOptions& options = {}) {
    std::vector<Numbers> results;
    for (const Tensor& result : evaluate(import_graph(path, options).graph, inputs))
      results.push_back(to_doubles(result));
    return results;
  }

  // x -> Frobnicate -> a -> Neg -> b -> Warp -> c -> Warp -> y
  void add_unsupported_chain() {
    add_input(graph, "x", {kUnknown, 2});
    add_node(graph, "Frobnicate", {"x"}, {"a"}).set_name("first");
    add_node(graph, "Neg", {"a"}, {"b"});
    add_node(graph, "Warp", {"b"}, {"c"}).set_name("second");
    add_node(graph, "Warp", {"c"}, {"y"}).set_name("third");
    add_outputs(graph, {"y"});
  }

  std::string save_with_external_weight(const std::string& location, const std::string& offset = "0") {
    graph.Clear();
    TensorProto& weight = *graph.add_initializer();
    weight.set_name("w");
    weight.set_data_type(TensorProto::FLOAT);
    weight.add_dims(1);
    weight.set_data_location(TensorProto::EXTERNAL);
    for (const auto& [key, value] : {std::pair("location", location), {"offset", offset}}) {
      auto& entry = *weight.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    add_outputs(graph, {"w"});
    return save();
  }

  // Boxes in pixels. The first two overlap by 81 / 119, or by 100 / 142 if they include their far edges.
  std::vector<Numbers> detect(const std::string& type, const std::vector<OnnxAttribute>& attributes) {
    graph.Clear();
    add_input(graph, "boxes", {kUnknown, 3, 1, 4});
    add_input(graph, "scores", {kUnknown, 3, 2});
    add_node(graph, type, {"boxes", "scores"}, {"count", "b", "s", "c"}, attributes).set_domain("TRT");
    add_outputs(graph, {"count", "b", "s", "c"});
    return run(save(), {floats({1, 3, 1, 4}, {100, 100, 110, 110, 101, 101, 111, 111, 300, 300, 320, 320}),
                        floats({1, 3, 2}, {0.875, 0, 0.75, 0.625, 0, 0.5})});
  }

  Scratch scratch;
  GraphProto graph;
};

TEST_F(Onnx, ListsEveryUnsupportedNodeAtOnce) {
  add_unsupported_chain();
  EXPECT_THAT(refusal_of(save()), AllOf(HasSubstr("3 nodes"), HasSubstr("node \"first\" (Frobnicate, opset 18)"),
                                        HasSubstr("input:     \"x\" float32[?,2]"), HasSubstr("node \"second\" (Warp"),
                                        HasSubstr("also:      \"third\"")));
}

TEST_F(Onnx, NodesOutsideTheCutNeedNotBeSupported) {
  add_unsupported_chain();
  const ImportOptions cut{.inputs = {"a"}, .outputs = {"b"}, .shapes = {{"a", {2}}}};
  EXPECT_THAT(run(save(), {floats({2}, {1, -2})}, cut), ElementsAre(Numbers{-1, 2}));
  EXPECT_THAT(refusal_of(save(), {.inputs = {"a"}, .outputs = {"b"}}), HasSubstr("--shapes"));
  EXPECT_THAT(refusal_of(save(), {.inputs = {"image"}}),
              AllOf(HasSubstr("\"image\""), HasSubstr("its inputs are \"x\"")));
  EXPECT_THAT(refusal_of(save(), {.inputs = {"c"}, .outputs = {"b"}}), HasSubstr("also need the input \"x\""));
}

TEST_F(Onnx, NamesTheValuesThatASettingSupports) {
  add_input(graph, "x", {1, 4, 2, 2});
  add_node(graph, "DepthToSpace", {"x"}, {"y"}, {{"mode", "RCD"}, {"blocksize", 2}});
  add_outputs(graph, {"y"});
  EXPECT_THAT(refusal_of(save()), AllOf(HasSubstr("mode \"RCD\" is not supported"), HasSubstr("supported: DCR, CRD")));
  EXPECT_THAT(refusal_of(save(model_of(graph, 99))), HasSubstr("opset 99 is newer"));
}

TEST_F(Onnx, FreeDimensionsStayFreeAndNamed) {
  const Graph imported = import_graph("tests/data/models/unet_dynamic_hw_onnx/model.onnx").graph;
  EXPECT_THAT(imported.shape(imported.inputs()[0].value), ElementsAre(kUnknown, kUnknown, kUnknown, 3));
  EXPECT_NE(imported.inputs()[0].dimension_names[1], "");
}

TEST_F(Onnx, ARankThatFollowsFromASizeNeedsShapes) {
  add_input(graph, "x", {kUnknown, 2});
  add_node(graph, "Squeeze", {"x"}, {"y"});
  add_outputs(graph, {"y"});
  EXPECT_THAT(refusal_of(save()), HasSubstr("--shapes"));
  const Graph fixed = import_graph(save(), {.shapes = {{"x", {1, 2}}}}).graph;
  EXPECT_THAT(fixed.shape(fixed.outputs()[0].value), ElementsAre(2));
}

TEST_F(Onnx, OldNearestResizeRoundsUpWhenItShrinks) {
  add_input(graph, "x", {4});
  TensorProto& scales = *graph.add_initializer();
  scales.set_name("scales");
  scales.set_data_type(TensorProto::FLOAT);
  scales.add_dims(1);
  scales.add_float_data(0.6F);
  add_node(graph, "Resize", {"x", "scales"}, {"y"});
  add_outputs(graph, {"y"});
  EXPECT_THAT(run(save(model_of(graph, 10)), {floats({4}, {1, 2, 3, 4})}), ElementsAre(Numbers{1, 3}));
}

TEST_F(Onnx, ExternalDataIsConfinedToTheModelsFolder) {
  const Tensor numbers = floats({2}, {3, 7});
  const std::string_view bytes(static_cast<const char*>(numbers.data()), numbers.bytes().size());
  scratch.write("inner/data/weights.bin", bytes);
  const std::string outside = scratch.write("outside.bin", bytes);
  std::filesystem::create_symlink(outside, scratch.path("inner/link.bin"));

  EXPECT_THAT(run(save_with_external_weight("data/weights.bin", "4"), {}), ElementsAre(Numbers{7}));
  EXPECT_THAT(refusal_of(save_with_external_weight("data/weights.bin", "6")), HasSubstr("truncated"));
  EXPECT_THAT(refusal_of(save_with_external_weight("absent.bin")), HasSubstr("absent.bin"));
  for (const std::string& location : Names{"../outside.bin", outside, "link.bin"}) {
    EXPECT_THAT(refusal_of(save_with_external_weight(location)), HasSubstr("outside the model's folder"));
  }
}

TEST_F(Onnx, FunctionsTakeAttributesFromTheCallOrTheirDefaults) {
  add_input(graph, "x", {1});
  add_node(graph, "Leak", {"x"}, {"a"}, {{"slope", 0.5}}).set_domain("local");
  add_node(graph, "Leak", {"x"}, {"b"}).set_domain("local");
  add_outputs(graph, {"a", "b"});
  ::onnx::ModelProto model = model_of(graph);
  ::onnx::FunctionProto& function = *model.add_functions();
  function.set_domain("local");
  function.set_name("Leak");
  function.add_input("in");
  function.add_output("out");
  ::onnx::NodeProto& node = add_node(function, "LeakyRelu", {"in"}, {"out"}, {{"alpha", 0.25}});
  *function.add_attribute_proto() = node.attribute(0);
  function.mutable_attribute_proto(0)->set_name("slope");
  node.mutable_attribute(0)->set_ref_attr_name("slope");
  EXPECT_THAT(run(save(model), {floats({1}, {-8})}), ElementsAre(Numbers{-4}, Numbers{-2}));

  node.set_domain("local");
  node.set_op_type("Leak");
  EXPECT_THAT(refusal_of(save(model)), HasSubstr("nest more than 32 deep"));
}

TEST_F(Onnx, ALoopMayGrowWhatItCarriesAndReadOuterValues) {
  GraphProto body;
  for (const char* name : {"i", "going", "so_far"}) body.add_input()->set_name(name);
  add_node(body, "Concat", {"so_far", "x"}, {"longer"}, {{"axis", 0}});
  add_outputs(body, {"going", "longer"});
  add_input(graph, "count", {}, TensorProto::INT64);
  add_input(graph, "x", {1});
  add_node(graph, "Loop", {"count", "", "x"}, {"y"}, {{"body", body}});
  add_outputs(graph, {"y"});
  EXPECT_THAT(run(save(), {filled({DType::kInt64, {}}, 2), floats({1}, {5})}), ElementsAre(Numbers{5, 5, 5}));
}

TEST_F(Onnx, ALongChainListedBackwardsNeedsNoRecursion) {
  constexpr int kLength = 50'000;
  add_input(graph, "0", {1});
  for (int i = kLength; i > 0; --i) add_node(graph, "Neg", {std::to_string(i - 1)}, {std::to_string(i)});
  add_outputs(graph, {std::to_string(kLength)});
  EXPECT_THAT(run(save(), {floats({1}, {3})}), ElementsAre(Numbers{3}));
  graph.mutable_node(kLength - 1)->set_input(0, "7");
  EXPECT_THAT(refusal_of(save()), HasSubstr("cycle"));
}

TEST_F(Onnx, RefusesAWeightLargerThanItsData) {
  TensorProto& weight = *graph.add_initializer();
  weight.set_data_type(TensorProto::FLOAT);
  weight.add_dims(std::int64_t{1} << 38);
  weight.add_float_data(1);
  EXPECT_THAT(refusal_of(save()), HasSubstr("does not fit its type"));
}

TEST_F(Onnx, RefusesAShapeOfEndlessLength) {
  add_input(graph, "x", {1});
  add_input(graph, "shape", {std::int64_t{1} << 39}, TensorProto::INT64);
  add_node(graph, "Reshape", {"x", "shape"}, {"y"});
  add_outputs(graph, {"y"});
  EXPECT_THAT(refusal_of(save()), HasSubstr("too many entries"));
}

TEST_F(Onnx, RandomnessIsRefused) {
  add_input(graph, "x", {1});
  add_node(graph, "RandomNormalLike", {"x"}, {"y"});
  add_outputs(graph, {"y"});
  EXPECT_THAT(refusal_of(save()), HasSubstr("random"));
}

TEST_F(Onnx, EfficientNmsKeepsPixelCoordinates) {
  std::vector<OnnxAttribute> settings{{"score_threshold", 0.5}, {"iou_threshold", 0.6}, {"max_output_boxes", 4}};
  EXPECT_THAT(detect("EfficientNMS_TRT", settings),
              ElementsAre(Numbers{3}, Numbers{100, 100, 110, 110, 101, 101, 111, 111, 300, 300, 320, 320, 0, 0, 0, 0},
                          Numbers{0.875, 0.625, 0.5, 0}, Numbers{0, 1, 1, 0}));
  settings.emplace_back("class_agnostic", 1);
  EXPECT_THAT(detect("EfficientNMS_TRT", settings),
              ElementsAre(Numbers{2}, testing::_, Numbers{0.875, 0.5, 0, 0}, Numbers{0, 1, 0, 0}));
  settings.back() = {"background_class", 0};
  EXPECT_EQ(detect("EfficientNMS_TRT", settings)[2], (Numbers{0.625, 0.5, 0, 0}));
}

TEST_F(Onnx, BatchedNmsCountsTheFarEdgesOfPixelBoxes) {
  const auto with = [&](int caffe_semantics, int top_k) {
    return detect("BatchedNMSDynamic_TRT", {{"scoreThreshold", 0.5},
                                            {"iouThreshold", 0.69},
                                            {"topK", top_k},
                                            {"keepTopK", 3},
                                            {"isNormalized", 0},
                                            {"clipBoxes", 0},
                                            {"caffeSemantics", caffe_semantics}});
  };
  EXPECT_THAT(with(1, 3), ElementsAre(Numbers{2}, Numbers{100, 100, 110, 110, 101, 101, 111, 111, 0, 0, 0, 0},
                                      Numbers{0.875, 0.625, 0}, Numbers{0, 1, -1}));
  EXPECT_EQ(with(0, 3)[2], (Numbers{0.875, 0.75, 0.625}));
  EXPECT_EQ(with(0, 1)[2], (Numbers{0.875, 0.625, 0}));
}

}  // namespace
}  // namespace kiln::test
