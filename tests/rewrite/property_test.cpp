// Rewriting keeps the reference evaluator's answers, and specialise() keeps its promises.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "graph/copier.h"
#include "reference/evaluate.h"
#include "rewrite/axis_order.h"
#include "rewrite/fold.h"
#include "rewrite/rewrite.h"
#include "tests/rewrite/check.h"
#include "tests/support/cases.h"
#include "tests/support/compare.h"

namespace kiln::test {
namespace {

// Chains of the primitives that rules and the layout pass look at, with shared values, sizes of 1 and shape arithmetic.
class RandomGraph {
 public:
  explicit RandomGraph(std::uint64_t seed) : s_(seed) {}

  Sample draw() {
    values_ = {s_.input({size(), size() + 1, size() + 1, size()})};
    for (auto steps = between(3, 14); steps > 0; --steps) {
      const Value next = step(chance(0.8) ? values_.back() : any());
      const std::int64_t count = element_count(next.shape());
      if (count > 0 && count < 2000 && next.rank() >= 1 && next.rank() <= 5) values_.push_back(next);
    }
    s_.output(values_.back());
    if (chance(0.3)) s_.output(any());
    if (chance(0.3)) s_.output(apply(op::ShapeOf{}, {any()}));
    return s_.finish();
  }

 private:
  std::int64_t between(std::int64_t low, std::int64_t high) { return s_.random.between(low, high); }
  bool chance(double probability) { return s_.random.chance(probability); }
  std::int64_t size() { return between(1, 4); }
  Value any() { return values_[between(0, std::ssize(values_) - 1)]; }
  std::int64_t axis(Value x) { return between(0, x.rank() - 1); }

  Ints permutation(int rank) {
    Ints order;
    for (int i = 0; i < rank; ++i) order.insert(order.begin() + between(0, i), i);
    return order;
  }

  Value like(Value x) {
    for (const Value& other : values_) {
      if (other.shape() == x.shape() && chance(0.5)) return other;
    }
    Shape shape(x.shape().begin() + between(0, x.rank()), x.shape().end());
    for (std::int64_t& size : shape) size = chance(0.4) ? 1 : size;
    return chance(0.7) ? s_.weights(shape, 0.5, 1.5) : s_.input(shape);
  }

  Value regrouped(Value x) {
    Shape shape = x.shape();
    const std::int64_t at = axis(x);
    if (chance(0.25)) return unsqueeze(x, {at});
    if (chance(0.15)) return reshape(x, dims_of(x, permutation(x.rank())));
    if (shape[at] % 2 == 0 && chance(0.6)) {
      shape[at] /= 2;
      shape.insert(shape.begin() + at + between(0, 1), 2);
    } else if (at > 0) {
      shape[at - 1] *= shape[at];
      shape.erase(shape.begin() + at);
    }
    if (chance(0.5)) shape[0] = -1;
    return reshape(x, shape);
  }

  Value windowed(Value x) {
    if (x.rank() < 3 || x.rank() > 4) return s_.dense(x, size());
    const bool wrapped = chance(0.6);
    if (wrapped) x = channels_last(x);
    const Filter filter = {.filters = size(), .size = {between(1, 3)}, .strides = {between(1, 2)}};
    const auto kind =
        s_.random.pick({op::Pool::Kind::kMax, op::Pool::Kind::kMean, op::Pool::Kind::kMeanCountingPadding});
    x = chance(0.5) ? s_.conv(x, filter) : chance(0.5) ? s_.conv_transpose(x, filter) : pool(kind, x, filter);
    return wrapped ? channels_first(x) : x;
  }

  static Value transposed_matrices(Value x) {
    Ints order = rewrite::natural_order(x.rank());
    std::swap(order.end()[-1], order.end()[-2]);
    return transpose(x, order);
  }

  Value padded(Value x) {
    Ints before(x.rank());
    Ints after(x.rank());
    before[axis(x)] = between(0, 1);
    after[axis(x)] = between(0, 2);
    return pad(x, before, after, chance(0.8) ? 0 : 1, chance(0.8) ? op::Pad::Mode::kConstant : op::Pad::Mode::kEdge);
  }

  Value step(Value x) {
    switch (between(0, 17)) {
      case 0:
        return apply(s_.random.pick({Fn::kRelu, Fn::kTanh, Fn::kNeg}), {x});
      case 1:
      case 2:
        return apply(s_.random.pick({Fn::kAdd, Fn::kSub, Fn::kMul, Fn::kMax}), {x, like(x)});
      case 3:
        return like(x) * x;
      case 4:
      case 5:
        return transpose(x, permutation(x.rank()));
      case 6:
      case 7:
        return regrouped(x);
      case 8:
      case 9:
      case 10:
        return windowed(x);
      case 11:
        return x.rank() < 2 || chance(0.7) ? s_.dense(x, size()) : matmul(x, transposed_matrices(x));
      case 12:
        return padded(x);
      case 13:
        return slice(x, axis(x), between(0, 1), s_.random.pick<std::int64_t>({-1, 2, INT64_MAX}), between(1, 2));
      case 14:
        return concat({x, x + like(x)}, axis(x));
      case 15:
        return reduce(s_.random.pick({op::Reduce::Kind::kMean, op::Reduce::Kind::kMax}), x, {axis(x)}, chance(0.6));
      case 16:
        return chance(0.5) ? softmax(x, axis(x)) : apply(op::Cumulate{static_cast<int>(axis(x))}, {x});
      default:
        if (chance(0.3)) return x + broadcast(like(x), apply(op::ShapeOf{}, {x}));
        return chance(0.5) ? resize(x, {size()}, {.axes = {axis(x)}}) : gather(x, ints(s_.graph(), {-1, 0}), axis(x));
    }
  }

  Sketch s_;
  std::vector<Value> values_;
};

// Any primitive, with any attributes, on any operands: as a damaged file might have it. Most are refused.
class WildGraph {
 public:
  explicit WildGraph(std::uint64_t seed) : s_(seed) {}

  Sample draw() {
    Value last = operand();
    for (int tries = 0, added = 0; tries < 400 && added < 3; ++tries) {
      Op op = any_primitive(std::make_index_sequence<std::variant_size_v<Op>>());
      rank_ = last.rank();
      std::visit([&](auto& primitive) { primitive.fields([&](std::string_view, auto& field) { fill(field); }); }, op);
      std::vector<Value> operands = {last};
      for (auto more = between(0, 3); more > 0; --more) operands.push_back(s_.random.chance(0.2) ? last : operand());
      try {
        const Value next = apply(op, operands);
        if (!is_static(next.shape()) || element_count(next.shape()) > 1000) continue;
        last = next;
        ++added;
      } catch (const Error&) {
        continue;
      }
    }
    s_.output(last);
    return s_.finish();
  }

 private:
  std::int64_t between(std::int64_t low, std::int64_t high) { return s_.random.between(low, high); }
  std::int64_t number() {
    return s_.random.chance(0.03) ? s_.random.pick({INT64_MIN, INT64_MAX}) : s_.random.pick({-1, 0, 0, 1, 1, 1, 2, 3});
  }

  template <std::size_t... kIndices>
  Op any_primitive(std::index_sequence<kIndices...> /*all*/) {
    return s_.random.pick({Op(std::in_place_index<kIndices>)...});
  }

  template <class Field>
  void fill(Field& field) {
    if constexpr (std::is_same_v<Field, Ints>) {
      field.resize(std::max(s_.random.pick({1, rank_, rank_ - 2}), 0));
      std::ranges::generate(field, [&] { return number(); });
    } else if constexpr (std::is_enum_v<Field>) {
      field = static_cast<Field>(between(0, std::is_same_v<Field, Fn> ? 70 : 7));
    } else if constexpr (std::is_arithmetic_v<Field>) {
      field = static_cast<Field>(number());
    }
  }

  Value operand() {
    Ints values(s_.random.pick({1, rank_}));
    std::ranges::generate(values, [&] { return number(); });
    if (s_.random.chance(0.4)) return ints(s_.graph(), values);
    Shape shape(s_.random.pick({0, 0, 1, 2, 3, 4}));
    std::ranges::generate(shape, [&] { return s_.random.pick({0, 1, 1, 2, 2, 2, 3}); });
    const DType dtype = s_.random.pick({DType::kFloat32, DType::kFloat32, DType::kInt64, DType::kBool});
    if (dtype == DType::kFloat32 && s_.random.chance(0.5)) return s_.input(shape);
    return s_.weights(shape, 0, 2, dtype);
  }

  Sketch s_;
  int rank_ = 1;
};

Graph only_live(const Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  Copier copier(graph);
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (live[id]) copier.copy(graph.node(id));
  }
  return copier.finish();
}

void expect_canonical(const Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.node(id);
    if (node.is<op::Input>()) continue;
    const auto is_constant = [&](ValueId value) { return graph.constant(value) != nullptr; };
    EXPECT_TRUE(live[id]);
    EXPECT_TRUE(is_static(graph.shape(node.output())));
    if (node.is<op::Constant>() || !rewrite::is_foldable(graph, node)) continue;
    EXPECT_NE(element_count(graph.shape(node.output())), 0);
    EXPECT_FALSE(node.is<op::ShapeOf>() || std::ranges::all_of(node.inputs, is_constant));
    if (node.is<op::Reshape, op::Broadcast, op::Slice, op::Resize>()) {
      EXPECT_TRUE(std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_constant));
    }
    if (const auto* conv = node.as<op::Conv>()) {
      EXPECT_TRUE(conv->window.padding == Window::Padding::kExplicit && conv->window.rank() >= 2);
    }
  }
}

void expect_same_answers(const Sample& sample, const Ints& free_axes, double tolerance) {
  const std::vector<Tensor> expected = evaluate(sample.graph, sample.inputs);
  const Graph general = simplify(with_free_axes(sample.graph, free_axes));
  std::vector<Shape> shapes;
  shapes.reserve(sample.inputs.size());
  for (const Tensor& input : sample.inputs) shapes.push_back(input.shape());
  const Graph special = specialise(general, shapes);
  EXPECT_TRUE(is_close(evaluate(general, sample.inputs), expected, tolerance)) << to_string(general);
  EXPECT_TRUE(is_close(evaluate(special, sample.inputs), expected, tolerance)) << to_string(special);
  expect_canonical(special);
}

int seeds() {
  const char* asked = std::getenv("KILN_TEST_SEEDS");
  return asked ? std::stoi(asked) : 1000;
}

TEST(Rewriting, KeepsTheAnswersOfWhateverInferenceAccepts) {
  int answered = 0;
  for (int seed = 0; seed < seeds() && !HasFailure(); ++seed) {
    const Sample sample = WildGraph(seed).draw();
    const Graph live = only_live(sample.graph);
    std::vector<Tensor> expected;
    try {
      expected = evaluate(live, sample.inputs);
    } catch (const Error&) {
      continue;  // An index out of range.
    }
    EXPECT_TRUE(is_close(evaluate(simplify(live), sample.inputs), expected)) << "seed " << seed << "\n"
                                                                             << to_string(live);
    ++answered;
  }
  EXPECT_GT(answered, seeds() / 2);
}

TEST(Rewriting, KeepsTheAnswersOfRandomGraphs) {
  const std::vector<Ints> free_axes = {{}, {0}, {0, 1, 2}, {3}};
  for (int seed = 0; seed < seeds() && !HasFailure(); ++seed) {
    const Sample sample = RandomGraph(seed).draw();
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + to_string(sample.graph));
    EXPECT_NO_THROW(expect_same_answers(sample, free_axes[seed % 4], 1e-3));
  }
}

TEST(Rewriting, KeepsTheAnswersOfRandomNetworks) {
  for (int seed = 0; seed < 10; ++seed) expect_same_answers(random_network(seed), {0}, 1e-5);
}

TEST(Rewriting, KeepsTheAnswersOfEveryPrimitive) {
  for (const Case& one : all_cases()) {
    SCOPED_TRACE(one.name);
    expect_same_answers(one.sample(), {}, 1e-5);
  }
}

}  // namespace
}  // namespace kiln::test
