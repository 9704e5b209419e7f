// Folding, subgraphs, and the promises of simplify() and specialise().
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "rewrite/rewrite.h"
#include "tests/rewrite/check.h"

namespace kiln::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

const TensorType kCounter = {DType::kInt64, {}};
const TensorType kMatrix = {DType::kFloat32, {kUnknown, kUnknown}};

template <class Primitive>
std::vector<const Node*> nodes_of(const Graph& graph) {
  std::vector<const Node*> found;
  for (const Node& node : graph.nodes()) {
    if (node.is<Primitive>()) found.push_back(&node);
  }
  return found;
}

std::set<const void*> weights_of(const Graph& graph) {
  std::set<const void*> addresses;
  for (const Node& node : graph.nodes()) {
    if (!node.is<op::Conv, op::ConvTranspose>()) continue;
    for (const int i : {1, 2}) addresses.insert(graph.constant(node.inputs[i])->data());
  }
  return addresses;
}

TEST(Passes, MergeEqualNodesAndDropDeadOnes) {
  const Graph graph = simplified_graph([](Sketch& s) {
    const Value a = s.input({3});
    apply(Fn::kExp, {a});
    return (a + 2) / (2 + a);
  });
  EXPECT_EQ(spelled(graph), "div(add(a, 2), add(a, 2))");
  EXPECT_EQ(graph.node_count(), 4);
}

TEST(Passes, FoldTheFixedPartOfAShape) {
  const auto draw = [](Sketch& s) { return slice(apply(op::ShapeOf{}, {s.input({2, 3, 4})}), 0, 1, 3) * 2; };
  EXPECT_EQ(simplified(draw, {0}), "k");
}

TEST(Passes, LeaveAHugeConstantUnfolded) {
  Graph graph;
  const Value column = broadcast(scalar_constant(graph, DType::kFloat32, 2), ints(graph, {100000, 1}));
  output("y", column + transpose(column, {1, 0}));
  EXPECT_EQ(spelled(simplify(graph)), "add(k, k)");
}

TEST(Passes, NameTheNodeThatCannotBeFolded) {
  Graph graph;
  graph.set_origin({"lookup", "Gather"});
  output("y", gather(ints(graph, {1, 2}), ints(graph, {2}), 0));
  EXPECT_THAT([&] { simplify(graph); }, ThrowsMessage<Error>(HasSubstr("node \"lookup\" (Gather)")));
}

TEST(Passes, KeepAConvolutionsNameAndPrecision) {
  const auto draw = [](std::optional<Precision> precision) {
    return [precision](Sketch& s) {
      s.graph().set_origin({"conv"}, precision);
      const Value x = conv(s.input({1, 4, 4, 2}), s.weights({2, 1, 1, 2}, -1, 1), {}, Window::unit({1, 1}));
      s.graph().set_origin({"norm"});
      return x * 3;
    };
  };
  EXPECT_EQ(simplified_graph(draw({})).nodes().back().origin.name, "conv");
  EXPECT_EQ(simplified(draw(Precision::kFp16)), "mul(conv(a), 3)");
}

// A U-Net's step up as TensorFlow writes it: the crop is computed from the transposed convolution's own shape.
Value step_up(Sketch& s) {
  const Value x = s.conv(s.input({2, 6, 6, 64}), {.size = {3}, .strides = {2}}) * s.weights({64}, 1, 2);
  const Value up = s.conv_transpose(x, {.size = {3}, .strides = {2}, .before = {0}});
  const Value ends = slice(apply(op::ShapeOf{}, {up}), 0, 1, 3) - 1;
  const Value cropped = apply(op::Slice{{1, 2}}, {up, ints(s.graph(), {0, 0}), ends, ints(s.graph(), {1, 1})});
  return s.dense(cropped * s.weights({64}, 1, 2) + s.weights({64}, 1, 2), 200);
}

TEST(Specialise, FindsTheWeightsFinished) {
  const Graph general = simplified_graph(step_up, {0, 1, 2});
  EXPECT_EQ(nodes_of<op::ConvTranspose>(general).size(), 1);
  for (const Shape& shape : {Shape{1, 8, 8, 64}, Shape{3, 5, 9, 64}}) {
    const Graph special = specialise(general, {shape});
    EXPECT_EQ(spelled(special), "conv(conv_transpose(conv(a)))");
    EXPECT_EQ(weights_of(special), weights_of(general));
  }
}

TEST(Specialise, RefusesShapesThatDoNotFit) {
  const Graph general = simplified_graph(step_up, {0});
  EXPECT_THAT([&] { specialise(general, {{1, 7, 6, 64}}); }, ThrowsMessage<Error>(HasSubstr("takes [?,6,6,64]")));
  EXPECT_THROW(specialise(general, {}), Error);
}

TEST(Specialise, DoesNotTurnALargerImageIntoALargerBatch) {
  const auto draw = [](Sketch& s) {
    const Value x = s.input({2, 3, 3, 4});
    return s.dense(reshape(x, concat({slice(apply(op::ShapeOf{}, {x}), 0, 0, 1), ints(s.graph(), {-1})}, 0)), 5);
  };
  const Graph general = simplified_graph(draw, {0, 1, 2});
  EXPECT_EQ(spelled(specialise(general, {{4, 3, 3, 4}})), "reshape(conv(reshape(a)))");
  EXPECT_THROW(specialise(general, {{1, 6, 6, 4}}), Error);
}

TEST(Passes, CollapseALongChainWithoutRecursion) {
  const auto draw = [](Sketch& s) {
    Value x = s.conv(s.input({1, 2, 2, 2}), {});
    for (int i = 0; i < 10000; ++i) x = channels_last(-channels_first(x));
    return x;
  };
  EXPECT_EQ(simplified(draw), "conv(a)");
}

Value choose(Value condition, Value x, Value weights) {
  const op::If choice = {
      subgraph({kMatrix, kMatrix}, [](auto in) { return std::vector{matmul(in[0], in[1]), -in[0]}; }),
      subgraph({kMatrix, kMatrix}, [](auto in) { return std::vector{in[0] + 0, in[1]}; })};
  return apply(choice, {condition, x, weights});
}

TEST(Subgraphs, ADecidedConditionIsInlined) {
  const auto draw = [](Sketch& s) {
    const Value x = s.input({2, 3});
    return choose(squeeze(slice(apply(op::ShapeOf{}, {x}), 0, 1, 2), {0}) > 2, x, s.weights({3, 3}, -1, 1));
  };
  EXPECT_EQ(simplified(draw, {0}), "reshape(conv(reshape(a)))");
}

TEST(Subgraphs, BranchesGetTheConstantsAndLoseUnreadResults) {
  const Graph graph = simplified_graph([](Sketch& s) {
    const Value x = s.input({2, 3});
    return choose(s.input(Shape{}) > 0, x, s.weights({3, 3}, -1, 1));
  });
  const op::If& choice = *nodes_of<op::If>(graph).at(0)->as<op::If>();
  EXPECT_EQ(spelled(*choice.then_branch), "reshape(conv(reshape(a)))");
  EXPECT_EQ(spelled(*choice.else_branch), "a");
  EXPECT_EQ(graph.shape(graph.outputs()[0].value), (Shape{2, 3}));
}

// As TensorFlow writes one: the counter, its bound and the weights are all carried.
Drawing while_loop(double trips) {
  return [trips](Sketch& s) {
    const Subgraph body = subgraph({kCounter, kCounter, kCounter, kMatrix, kMatrix}, [](auto in) {
      const Value next = apply(Fn::kTanh, {matmul(in[3], in[4])});
      return std::vector{in[1] + 1 < in[2], in[1] + 1, in[2], next, in[4], next};
    });
    const auto number = [&](double value) { return scalar_constant(s.graph(), DType::kInt64, value); };
    return apply_all(op::Loop{body, 4}, {number(1e18), number(0) < number(trips), number(0), number(trips),
                                         s.input({2, 3}), s.weights({3, 3}, -1, 1)})[trips > 0 ? 4 : 2];
  };
}

TEST(Subgraphs, AShortLoopIsUnrolled) {
  const Graph graph = simplified_graph(while_loop(5), {0});
  EXPECT_TRUE(nodes_of<op::Loop>(graph).empty());
  EXPECT_EQ(nodes_of<op::Conv>(graph).size(), 5);
  EXPECT_EQ(weights_of(graph).size(), 2);
}

TEST(Subgraphs, ALongLoopCarriesOnlyWhatChanges) {
  for (const double trips : {0, 2000}) {
    const Graph graph = specialise(simplified_graph(while_loop(trips), {0}), {{7, 3}});
    const op::Loop& loop = *nodes_of<op::Loop>(graph).at(0)->as<op::Loop>();
    EXPECT_EQ(loop.carried, 2);
    EXPECT_EQ(nodes_of<op::Conv>(*loop.body).size(), 1);
    EXPECT_EQ(loop.body->shape(loop.body->inputs().back().value), (Shape{7, 3}));
  }
}

}  // namespace
}  // namespace kiln::test
