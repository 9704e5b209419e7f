// Answers worked out from each primitive's definition. The importers' tests add those of the frameworks.
#include "reference/evaluate.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "reference/routine.h"
#include "tests/support/cases.h"
#include "tests/support/compare.h"

namespace kiln::test {
namespace {

using enum DType;
using testing::HasSubstr;
using testing::ThrowsMessage;

Tensor floats(const Shape& shape, const std::vector<double>& values) { return tensor_of({kFloat32, shape}, values); }
Tensor longs(const Shape& shape, const Ints& values) { return tensor_of(values).reshaped(shape); }
Tensor longs(const Ints& values) { return tensor_of(values); }

Tensor counting(const Shape& shape, DType dtype = kFloat32) {
  std::vector<double> values(element_count(shape));
  std::iota(values.begin(), values.end(), 0);
  return tensor_of({dtype, shape}, values);
}

testing::AssertionResult gives(const Op& op, const std::vector<Tensor>& operands, const std::vector<Tensor>& want) {
  return is_close(evaluate(op, operands), want, 1e-6);
}

Window line_window(std::int64_t size, std::int64_t stride, std::int64_t before, std::int64_t after) {
  return {{size}, {stride}, {1}, {before}, {after}};
}

TEST(Reference, BroadcastsAndNarrowsElementwise) {
  EXPECT_TRUE(gives(op::Elementwise{Fn::kSub}, {floats({2, 1}, {10, 20}), floats({3}, {1, 2, 3})},
                    {floats({2, 3}, {9, 8, 7, 19, 18, 17})}));
  const Tensor bytes = tensor_of({kUInt8, {2}}, {200, 3});
  EXPECT_TRUE(gives(op::Elementwise{Fn::kAdd}, {bytes, bytes}, {tensor_of({kUInt8, {2}}, {144, 6})}));
  EXPECT_TRUE(gives(op::Elementwise{Fn::kBitNot}, {bytes}, {tensor_of({kUInt8, {2}}, {55, 252})}));
}

TEST(Reference, BroadcastsAcrossBlocks) {
  const Tensor sum = evaluate(op::Elementwise{Fn::kAdd}, std::vector{counting({700, 1}), counting({3})})[0];
  for (int i = 0; i < 2100; ++i) ASSERT_EQ(sum.elements<float>()[i], i / 3 + i % 3);
}

TEST(Reference, TransposesInAnySplit) {
  Random random(1);
  for (int trial = 0; trial < 100; ++trial) {
    Shape shape(random.between(1, 4));
    std::ranges::generate(shape, [&] { return random.pick({1, 2, 3, 5, 18}); });
    shape[random.between(0, std::ssize(shape) - 1)] = random.between(1, 70);
    Ints order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    for (int i = 0; i < trial; ++i) std::ranges::next_permutation(order);

    const Tensor x = counting(shape, kInt32);
    Tensor y = evaluate(op::Transpose{order}, {&x, 1})[0];
    std::ranges::fill(y.elements<int>(), -1);
    const reference::Routine routine = reference::prepare(op::Transpose{order}, {{&x, 1}, {&y.type(), 1}});
    const void* from = x.data();
    void* to = y.data();
    const std::int64_t cut = random.between(0, routine.tasks);
    routine.run({&from, &to}, 0, cut);
    routine.run({&from, &to}, cut, routine.tasks);

    const Ints from_strides = dense_strides(shape);
    const Ints to_strides = dense_strides(y.shape());
    const std::span<const int> elements = y.elements<int>();
    for (std::int64_t i = 0; i < std::ssize(elements); ++i) {
      std::int64_t source = 0;
      for (std::size_t a = 0; a < order.size(); ++a)
        source += i / to_strides[a] % y.shape()[a] * from_strides[order[a]];
      ASSERT_EQ(elements[i], source) << to_string(shape) << " by " << to_string(order);
    }
  }
}

TEST(Reference, MovesElements) {
  const Tensor x = counting({2, 3});
  EXPECT_TRUE(gives(op::Slice{{1}}, {x, longs({-1}), longs({-9}), longs({-2})}, {floats({2, 2}, {2, 0, 5, 3})}));
  EXPECT_TRUE(
      gives(op::Concat{1}, {x, counting({2, 0}), floats({2, 1}, {8, 9})}, {floats({2, 4}, {0, 1, 2, 8, 3, 4, 5, 9})}));
  EXPECT_TRUE(gives(op::Pad{}, {x, longs({1, -1}), longs({0, 1}), floats({}, {7})},
                    {floats({3, 3}, {7, 7, 7, 1, 2, 7, 4, 5, 7})}));
  EXPECT_TRUE(gives(op::Broadcast{}, {counting({2, 1}), longs({2})}, {floats({2, 2}, {0, 0, 1, 1})}));
  EXPECT_TRUE(gives(op::Iota{0}, {longs({2, 2})}, {longs({2, 2}, {0, 0, 1, 1})}));
  EXPECT_TRUE(gives(op::NonZero{}, {floats({2, 2}, {0, 3, 1, 0})}, {longs({2, 2}, {0, 1, 1, 0})}));
}

TEST(Reference, GathersAndScatters) {
  const Tensor x = counting({2, 3});
  EXPECT_TRUE(gives(op::Gather{1}, {x, longs({-1, 0})}, {floats({2, 2}, {2, 0, 5, 3})}));
  EXPECT_TRUE(gives(op::GatherNd{}, {x, longs({2, 2}, {1, 0, 0, -1})}, {floats({2}, {3, 2})}));
  EXPECT_TRUE(gives(op::ScatterNd{op::ScatterNd::Combine::kAdd},
                    {x, longs({2, 2}, {1, 1, 1, 1}), floats({2}, {10, 20})}, {floats({2, 3}, {0, 1, 2, 3, 34, 5})}));
  for (const Case& bad : out_of_range_cases()) {
    const Sample sample = bad.sample();
    EXPECT_THAT([&] { evaluate(sample.graph, sample.inputs); }, ThrowsMessage<Error>(HasSubstr("out of range"))) << bad;
  }
}

TEST(Reference, Convolves) {
  const Tensor x = floats({1, 3, 1}, {1, 2, 3});
  const Tensor kernel = floats({1, 2, 1}, {10, 1});
  const Tensor bias = floats({1}, {0.5});
  EXPECT_TRUE(gives(op::Conv{line_window(2, 2, 1, 0)}, {x, kernel, bias}, {floats({1, 2, 1}, {1.5, 23.5})}));
  EXPECT_TRUE(gives(op::ConvTranspose{line_window(2, 2, 1, -1)}, {x, kernel, bias},
                    {floats({1, 6, 1}, {1.5, 20.5, 2.5, 30.5, 3.5, 0.5})}));
  EXPECT_TRUE(gives(op::Conv{Window::unit({1, 1}), 2},
                    {floats({1, 1, 1, 2}, {2, 3}), floats({4, 1, 1, 1}, {1, 10, 100, 1000}), counting({4})},
                    {floats({1, 1, 1, 4}, {2, 21, 302, 3003})}));
  EXPECT_TRUE(gives(op::MatMul{}, {counting({2, 1, 2}), counting({2, 2})}, {floats({2, 1, 2}, {2, 3, 6, 11})}));
}

TEST(Reference, PoolsCountTheRightCells) {
  using enum op::Pool::Kind;
  const Tensor x = floats({1, 4, 1}, {-3, -6, -9, -12});
  const Window window = line_window(3, 2, 1, 1);
  EXPECT_TRUE(gives(op::Pool{kMax, window, true}, {x}, {floats({1, 3, 1}, {-3, -6, -12})}));
  EXPECT_TRUE(gives(op::Pool{kMean, window, true}, {x}, {floats({1, 3, 1}, {-4.5, -9, -12})}));
  EXPECT_TRUE(gives(op::Pool{kMeanCountingPadding, window, true}, {x}, {floats({1, 3, 1}, {-3, -9, -6})}));
}

TEST(Reference, Resizes) {
  using enum op::Resize::Filter;
  const std::vector<Tensor> operands = {floats({2}, {0, 4}), longs({4}), floats({1}, {0})};
  EXPECT_TRUE(gives(op::Resize{{0}}, operands, {floats({4}, {0, 0, 4, 4})}));
  EXPECT_TRUE(gives(op::Resize{{0}, kLinear, op::Resize::Grid::kHalfPixel}, operands, {floats({4}, {0, 1, 3, 4})}));
  EXPECT_TRUE(gives(op::Resize{{0}, kCubic}, operands, {floats({4}, {0, 2, 4, 4.375})}));
}

TEST(Reference, ReducesInDouble) {
  using enum op::Reduce::Kind;
  EXPECT_TRUE(gives(op::Reduce{kSum, {0}}, {floats({3}, {1e8, 1, -1e8})}, {floats({1}, {1})}));
  EXPECT_TRUE(gives(op::Reduce{kMean, {0, 2}}, {counting({2, 2, 2})}, {floats({1, 2, 1}, {2.5, 4.5})}));
  EXPECT_TRUE(gives(op::Reduce{kArgMax, {0}}, {floats({3}, {1, 5, 5})}, {longs({1})}));
  EXPECT_TRUE(gives(op::Reduce{kMin, {0}}, {counting({0}, kInt8)}, {tensor_of({kInt8, {1}}, {127})}));
  EXPECT_TRUE(gives(op::Softmax{0}, {floats({2}, {0, std::log(3)})}, {floats({2}, {0.25, 0.75})}));
  EXPECT_TRUE(gives(op::Cumulate{0, true, true, true}, {longs({2, 3, 4})}, {longs({12, 4, 1})}));
}

TEST(Reference, RanksWithTheLowerIndexFirst) {
  EXPECT_TRUE(
      gives(op::TopK{}, {floats({4}, {1, 7, 3, 7}), longs({}, {3})}, {floats({3}, {7, 7, 3}), longs({1, 3, 2})}));
  const Tensor boxes = floats({1, 1, 4, 4}, {0, 0, 2, 2, 0, 0, 2, 2.1, 5, 5, 6, 6, 8, 8, 9, 9});
  EXPECT_TRUE(
      gives(op::NonMaxSuppression{},
            {boxes, floats({1, 1, 4}, {0.8, 0.9, 0.9, 0.25}), longs({}, {3}), floats({}, {0.5}), floats({}, {0.25})},
            {longs({1, 1, 3}, {1, 2, -1})}));
}

TEST(Reference, RunsLoopsAndBranches) {
  const auto body = std::make_shared<Graph>();
  const Value iteration = input(*body, "iteration", {kInt64, {}});
  const Value total = input(*body, "total", {kInt64, {}}) + iteration;
  output("more", total < input(*body, "bound", {kInt64, {}}));
  output("next", total);
  output("row", iteration * 10.0);
  const auto run = [&](std::int64_t limit) {
    return evaluate(op::Loop{body, 1},
                    std::vector{longs({}, {limit}), filled({kBool, {}}, 1), longs({}, {0}), longs({}, {3})});
  };
  EXPECT_TRUE(is_close(run(9), std::vector{longs({}, {3}), longs({0, 10, 20})}));
  EXPECT_TRUE(is_close(run(0), std::vector{longs({}, {0}), longs({})}));

  const auto times = [](double factor) {
    const auto branch = std::make_shared<Graph>();
    output("y", input(*branch, "x", {kFloat32, {}}) * factor);
    return branch;
  };
  EXPECT_TRUE(gives(op::If{times(2), times(3)}, {filled({kBool, {}}, 0), floats({}, {5})}, {floats({}, {15})}));
}

TEST(Comparison, CatchesOneBadElement) {
  const Tensor want = filled({kFloat32, {10000}}, 1);
  Tensor got = filled(want.type(), 1);
  EXPECT_TRUE(is_close(got, want, 0));
  for (const float bad : {1.005F, NAN}) {
    got.elements<float>()[77] = bad;
    EXPECT_FALSE(is_close(got, want, 1e-3));
  }
  EXPECT_FALSE(is_close(longs({1LL << 60}), longs({(1LL << 60) + 1})));
}

TEST(Cases, CoverEveryPrimitiveThatReachesABackEnd) {
  std::set<std::size_t> seen;
  for (const Case& each : all_cases()) {
    const Sample sample = each.sample();
    EXPECT_FALSE(evaluate(sample.graph, sample.inputs).empty()) << each;
    for (const Node& node : sample.graph.nodes()) seen.insert(node.op.index());
  }
  EXPECT_EQ(seen.size(), std::variant_size_v<Op> - 3);  // All but NonZero, If and Loop.
}

TEST(Cases, RandomNetworksKeepTheirActivationsNearOne) {
  for (int seed = 0; seed < 40; ++seed) {
    const Sample sample = random_network(seed);
    const std::vector<double> values = to_doubles(evaluate(sample.graph, sample.inputs).back());
    const double largest = std::abs(std::ranges::max(values, {}, [](double x) { return std::abs(x); }));
    EXPECT_THAT(largest, testing::AllOf(testing::Gt(0.005), testing::Lt(100))) << "seed " << seed;
  }
}

}  // namespace
}  // namespace kiln::test
