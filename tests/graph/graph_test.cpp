#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "graph/builder.h"
#include "graph/geometry.h"
#include "graph/infer.h"
#include "tests/support/sample.h"

namespace kiln {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::int64_t kFree = kUnknown;

class Inference : public testing::Test {
 protected:
  Value in(const Shape& shape, DType dtype = DType::kFloat32) { return input(graph, "x", {dtype, shape}); }
  Value list(const Ints& values) { return ints(graph, values); }
  Value number(double value, DType dtype = DType::kInt64) { return scalar_constant(graph, dtype, value); }

  Graph graph;
};

#define EXPECT_TYPE(value, text) EXPECT_EQ(to_string((value).type()), text)
#define EXPECT_REFUSED(value, text) EXPECT_THAT([&] { (void)(value); }, ThrowsMessage<Error>(HasSubstr(text)))

Window window(std::int64_t size, std::int64_t stride, std::int64_t padding) {
  return {{size}, {stride}, {1}, {padding}, {padding}};
}

TEST_F(Inference, Broadcasting) {
  EXPECT_TYPE(in({kFree, 1, kFree, kFree}) + in({5, 1, 3}), "float32[?,5,?,3]");
  EXPECT_TYPE(in({2}) < 0, "bool[2]");
  EXPECT_TYPE(broadcast(in({3, 1}), list({2, 1, 0})), "float32[2,3,0]");
  EXPECT_TYPE(matmul(in({kFree, 1, 2, 3}), in({4, 3, 5})), "float32[?,4,2,5]");
  EXPECT_TYPE(matmul(in({3}), in({3})), "float32[]");
  EXPECT_REFUSED(in({2}) + in({2}, DType::kInt32), "one element type");
  EXPECT_REFUSED(apply(Fn::kExp, {in({2}, DType::kInt32)}), "floating-point");
  EXPECT_REFUSED(matmul(in({2, 3}), in({4, 5})), "are 3 and 4");
}

TEST_F(Inference, Movement) {
  EXPECT_TYPE(reshape(in({4, 6}), {-1, 8}), "float32[3,8]");
  EXPECT_TYPE(squeeze(unsqueeze(in({kFree, 3, kFree}), {0, -1}), {0}), "float32[?,3,?,1]");
  EXPECT_TYPE(slice(in({10, kFree}), 0, INT64_MAX, INT64_MIN, -3), "float32[4,?]");
  EXPECT_TYPE(slice(in({10}), 0, -1, INT64_MIN, INT64_MIN), "float32[1]");
  EXPECT_TYPE(concat({in({kFree, 2}), in({3, 5})}, -1), "float32[3,7]");
  EXPECT_TYPE(pad(in({4, kFree}), {-1, 1}, {3, 1}), "float32[6,?]");
  EXPECT_TYPE(gather(in({2, 9, 3}), in({kFree, 4}, DType::kInt32), 1), "float32[2,?,4,3]");
  EXPECT_TYPE(apply(op::GatherNd{}, {in({2, 9, 3}), in({7, 2}, DType::kInt64)}), "float32[7,3]");
  EXPECT_REFUSED(reshape(in({4, 6}), {-1, 5}), "24 elements do not fit");
  EXPECT_REFUSED(reshape(in({0}), {-1, 0}), "ambiguous");
  EXPECT_REFUSED(reshape(in({4}), in({kFree}, DType::kInt64)), "rank");
  EXPECT_REFUSED(transpose(in({2, 3}), {1, 1}), "given twice");
  EXPECT_REFUSED(slice(in({kFree}), 0, 0, 1, 0), "step");
  EXPECT_REFUSED(pad(in({0}), {1}, {1}, 0, op::Pad::Mode::kEdge), "empty axis");
}

TEST_F(Inference, Windows) {
  const auto pooled = [&](std::int64_t size, const Window& how, bool ceil_mode) {
    return apply(op::Pool{op::Pool::Kind::kMax, how, ceil_mode}, {in({1, size, 1})}).dim(1);
  };
  EXPECT_EQ(pooled(6, window(3, 2, 0), false), 2);
  EXPECT_EQ(pooled(6, window(3, 2, 0), true), 3);
  EXPECT_EQ(pooled(2, window(3, 2, 0), true), 1);
  EXPECT_EQ(pooled(5, window(2, 2, 1), true), 3);  // A fourth window would start in the padding.
  EXPECT_REFUSED(pooled(2, window(3, 1, 0), false), "has only 2");
  EXPECT_TYPE(conv(in({kFree, 9, kFree}), in({6, 3, 2}), {}, window(3, 2, 1), 2), "float32[?,5,6]");
  EXPECT_TYPE(conv_transpose(in({1, 5, 2}), in({6, 3, 2}), {}, window(3, 2, -1)), "float32[1,13,6]");
  EXPECT_REFUSED(conv(in({1, 9, 5}), in({6, 3, 2}), {}, window(3, 1, 0), 2), "5 channels");
  EXPECT_REFUSED(conv(in({1, 9, 2}), in({6, 3, 2}), {}, window(3, 0, 0)), "strides");
}

TEST_F(Inference, FixedSizesSurviveShapeArithmetic) {
  const Value x = in({kFree, 6, 8});
  const Value shape = cast(shape_of(x), DType::kInt32);
  const Value area = reduce(op::Reduce::Kind::kProduct, slice(shape, 0, 1, 3), {0}, true);
  const Value target = concat({gather(shape, list({-3}), 0), area / 4, select(area > 0, area * 0 + 4, area)}, 0);
  EXPECT_THAT(*graph.partial_ints(target.id), ElementsAre(std::nullopt, 12, 4));
  EXPECT_TYPE(reshape(x, target), "float32[?,12,4]");
  const Value table = transpose(reshape(concat({shape, target}, 0), {2, 3}), {1, 0});
  EXPECT_THAT(*graph.partial_ints(slice(table, 0, -1, 0, -1).id), ElementsAre(8, 4, 6, 12));
  EXPECT_THAT(*graph.partial_ints((number(100, DType::kInt8) * 2).id), ElementsAre(std::nullopt));
}

TEST_F(Inference, ControlFlow) {
  const TensorType counter = {DType::kInt64, {}};
  const TensorType vector = {DType::kFloat32, {kFree}};
  const Subgraph doubling = test::subgraph({counter, vector}, [](auto in) {
    return std::vector{scalar_constant(*in[0].graph, DType::kBool, 1), concat({in[1], in[1]}, 0), in[0]};
  });
  const auto results = apply_all(op::Loop{doubling, 1}, {number(7), number(1, DType::kBool), in({2})});
  EXPECT_TYPE(results[0], "float32[?]");
  EXPECT_TYPE(results[1], "int64[7]");
  EXPECT_REFUSED(apply(op::Loop{doubling, 2}, {number(7), number(1, DType::kBool), in({2})}), "carried");
  EXPECT_REFUSED(apply(op::If{doubling, nullptr}, {number(1, DType::kBool), number(0), in({2})}), "missing");
  EXPECT_NO_THROW(verify(graph));
}

TEST_F(Inference, DamagedGraphsAreRefused) {
  EXPECT_REFUSED(in({-2}), "a size is -2");
  EXPECT_REFUSED(in({1 << 30, 0, 1 << 30}), "too many elements");
  EXPECT_REFUSED(in(Shape(kMaxRank + 1, 1)), "rank");
  EXPECT_REFUSED(pad(in({1}), {INT64_MAX}, {INT64_MAX}), "too large");
  EXPECT_REFUSED(conv_transpose(in({1, kMaxExtent, 1}), in({1, 1, 1}), {}, window(1, 1 << 30, 0)), "too large");
  EXPECT_REFUSED(graph.add(op::Softmax{}, {graph.value_count()}), "no earlier node");
  EXPECT_REFUSED(graph.add(op::Conv{}, {}), "expected 3 operands");
  EXPECT_REFUSED(apply(op::Softmax{-1}, {in({2})}), "axis -1");
  EXPECT_REFUSED(apply(op::Cast{static_cast<DType>(99)}, {in({2})}), "element type");
}

TEST_F(Inference, AnErrorNamesTheNodeAndItsOperands) {
  graph.set_origin({"neck/add", "Add"});
  const auto names_all = AllOf(HasSubstr("node \"neck/add\" (Add)"), HasSubstr("float32[?,3], float32[4]"));
  const auto add = [&] { return in({kFree, 3}) + in({4}); };
  EXPECT_THAT(add, ThrowsMessage<Error>(names_all));
}

TEST(Printer, GivesALinePerNode) {
  Graph graph;
  const Value x = input(graph, "x", {DType::kFloat16, {kFree, 3}});
  graph.set_origin({"head"});
  output("y", reduce(op::Reduce::Kind::kMean, x * 0.5, {1}, true));
  EXPECT_EQ(to_string(graph), R"(%0 = input "x" : float16[?,3]
%1 = constant value=[0.5] : float16[]
%2 = mul(%0, %1) : float16[?,3]  # "head"
%3 = reduce(%2) kind=mean axes=[1] : float16[?,1]  # "head"
output "y" = %3
)");
}

TEST(Geometry, SamePaddingPutsTheOddCellWhereAsked) {
  Window same = window(3, 2, 0);
  same.padding = Window::Padding::kSameUpper;
  EXPECT_THAT(explicit_window(same, {1, 6, 1}).after, ElementsAre(1));
  same.padding = Window::Padding::kSameLower;
  EXPECT_THAT(explicit_window(same, {1, 6, 1}).after, ElementsAre(0));
}

TEST(Elements, ConvertAsCastDoes) {
  const Tensor floats = tensor_of({DType::kFloat32, {4}}, {-1.9, 300, NAN, 2.5});
  EXPECT_THAT(to_ints(converted(floats, DType::kInt8)), ElementsAre(-1, 127, 0, 2));
  EXPECT_EQ(uniform_value(floats), std::nullopt);
  EXPECT_EQ(uniform_value(filled({DType::kFloat16, {2, 2}}, 1.5)), 1.5);
}

}  // namespace
}  // namespace kiln
