// What OpenCV's answers in tests/data/darknet leave out: files as people have them, and what is refused.
#include <gmock/gmock.h>

#include <cmath>

#include "import/import.h"
#include "reference/evaluate.h"
#include "tests/import/files.h"
#include "tests/support/compare.h"

namespace kiln {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::string_view kNet = "[net]\nwidth=2\nheight=1\nchannels=1\n";

Graph imported(std::string_view config, const std::vector<float>& weights = {}, ImportOptions options = {}) {
  const test::Scratch scratch;
  std::vector<float> file(4 + weights.size());  // A header of zeros is version 0.0's.
  std::ranges::copy(weights, file.begin() + 4);
  options.weights = scratch.path("model.weights");
  write_atomically(options.weights, std::as_bytes(std::span(file)));
  return import_graph(scratch.write("model.cfg", config), options).graph;
}

Tensor floats(const Shape& shape, const std::vector<double>& values) {
  return tensor_of({DType::kFloat32, shape}, values);
}
Tensor run(const Graph& graph, const Tensor& image) { return evaluate(graph, {&image, 1}).front(); }

auto importing(const std::string& layers, const std::vector<float>& weights = {}) {
  return [=] { imported(std::string(kNet) + layers, weights); };
}

TEST(Darknet, ReadsAFileAsPeopleTypeIt) {
  const Graph graph = imported(
      "\xEF\xBB\xBF# A comment\r\n\r\n [net] \r\nwidth = 2\r\nheight\t=1 # rows\r\n; another\r\nchannels=1.0\r\n"
      "[conv]\r\nfilters=1\r\nfilters=9\r\nactivation = linear\r\nxnor=0\r\nstopbackward=1",
      {0.5, 2});
  EXPECT_TRUE(test::is_close(run(graph, floats({1, 1, 1, 2}, {1, -1})), floats({1, 1, 1, 2}, {2.5, -1.5})));
}

TEST(Darknet, StretchesCentresByScaleXY) {
  const Graph graph = imported("[net]\nwidth=1\nheight=1\nchannels=6\n[yolo]\nclasses=1\nanchors=2,3,\nscale_x_y=1.2");
  const double third = std::log(3);  // Its sigmoid is 0.75.
  EXPECT_TRUE(test::is_close(run(graph, floats({1, 6, 1, 1}, {third, -third, 0, third, 0, third})),
                             floats({1, 1, 6}, {0.8, 0.2, 2, 9, 0.5, 0.75})));
}

TEST(Darknet, ConnectsChannelByChannel) {
  const Graph graph =
      imported("[net]\nwidth=2\nheight=1\nchannels=2\n[connected]\nactivation=linear\nbatch_normalize=1",
               {5, 1, 10, 100, 1000, /* scale, mean, variance */ 3, 21, 4});
  EXPECT_TRUE(test::is_close(run(graph, floats({1, 2, 1, 2}, {1, 2, 3, 4})), floats({1, 1, 1, 1}, {6455})));
}

TEST(Darknet, DilatesPaddingAndAddsTheChannelsThatAShortcutHas) {
  const Graph graph = imported(
      "[net]\nwidth=3\nheight=1\nchannels=1\n[conv]\nsize=3\npad=1\ndilation=2\nactivation=linear\n"
      "[route]\nlayers=-1,-1\n[shortcut]\nfrom=0",
      {0, 0, 0, 0, 1, 10, 100, 0, 0, 0});
  EXPECT_TRUE(
      test::is_close(run(graph, floats({1, 1, 1, 3}, {1, 2, 3})), floats({1, 2, 1, 3}, {620, 40, 62, 310, 20, 31})));
}

TEST(Darknet, DecodesBoxesAtAnotherSize) {
  const std::string layers = "channels=6\n[maxpool]\nstride=2\n[yolo]\nclasses=1\nanchors=2,3";
  const Tensor image = filled({DType::kFloat32, {2, 6, 4, 6}}, 0.5);
  const Graph resized = imported("[net]\nwidth=2\nheight=2\n" + layers, {}, {.shapes = {{"", image.shape()}}});
  EXPECT_TRUE(test::is_close(run(resized, image), run(imported("[net]\nwidth=6\nheight=4\n" + layers), image)));
}

TEST(Darknet, FindsTheWeightsOfALayerPastTheCut) {
  const std::string config = std::string(kNet) + "[conv]\n[conv]\nactivation=linear\n[Gaussian_yolo]";
  const Graph graph = imported(config, {9, 9, 1, 3}, {.inputs = {"conv_0"}, .outputs = {"conv_1"}});
  EXPECT_TRUE(test::is_close(run(graph, floats({1, 1, 1, 2}, {1, 2})), floats({1, 1, 1, 2}, {4, 7})));
}

TEST(Darknet, ListsEverythingThatItCannotHonour) {
  EXPECT_THAT(importing("[conv]\nxnor=1\n[lstm]"),
              ThrowsMessage<Error>(AllOf(HasSubstr("xnor=1"), HasSubstr("[lstm]"))));
  for (const auto& [layers, cause] : std::initializer_list<std::pair<std::string, std::string>>{
           {"[conv]\nshare_index=0", "share_index"},
           {"[conv]\nactivation=stair", "stair"},
           {"[conv]\nsize=three", "size must be numeric"},
           {"[conv]\nstride=0", "stride must be at least 1"},
           {"[conv]\nfilters=1e9\nsize=999", "too many weights"},
           {"[route]\nlayers=-1", "line 5"},
           {"[maxpool]\nsize", "line 6"},
           {"[yolo]\nanchors=1,1\nclasses=3", "filters=8"},
           {"[region]\nanchors=1,1", "softmax=1"},
       }) {
    EXPECT_THAT(importing(layers), ThrowsMessage<Error>(HasSubstr(cause)));
  }
}

TEST(Darknet, RefusesWeightsThatDoNotFit) {
  EXPECT_THAT(importing("[conv]", {1}), ThrowsMessage<Error>(HasSubstr("cut short")));
  EXPECT_THAT(importing("[conv]", {1, 2, 3}), ThrowsMessage<Error>(HasSubstr("another .cfg")));
  const std::string config = "tests/data/darknet/yolov4/model.cfg";
  EXPECT_THAT([&] { import_graph(config); }, ThrowsMessage<Error>(HasSubstr("--weights")));
  EXPECT_THAT([&] { import_graph(config, {.weights = config}); },
              ThrowsMessage<Error>(HasSubstr("not a Darknet weights")));
}

}  // namespace
}  // namespace kiln
