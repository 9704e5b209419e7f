// Fusion, storage and merged steps, on graphs small enough to state the whole plan.
#include "plan/plan.h"

#include <gmock/gmock.h>

#include <set>

#include "plan/merge.h"
#include "plan/schedule.h"
#include "tests/support/sample.h"

namespace kiln::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

Value relu(Value x) { return apply(Fn::kRelu, {x}); }

class Planning : public testing::Test {
 protected:
  StepPlan plan_for(Value result, bool half = false) {
    s_.output(result);
    return make_plan(s_.graph(), [half](const Node&) { return half; });
  }
  Value layer(Value x, std::int64_t filters = 16, std::int64_t size = 1) { return s_.conv(x, {filters, {size}}); }

  Sketch s_{1};
  Value x_ = s_.input({1, 8, 8, 16});
};

std::vector<std::string> operations(const StepPlan& plan) {
  std::vector<std::string> names;
  names.reserve(plan.steps.size());
  for (const Step& step : plan.steps) names.push_back(describe(plan, step).operations);
  return names;
}

std::vector<std::vector<int>> members(const std::vector<Merge>& merges) {
  std::vector<std::vector<int>> all;
  all.reserve(merges.size());
  for (const Merge& merge : merges) all.push_back(merge.members);
  return all;
}

TEST_F(Planning, TheLongerBranchTakesTheResidualAndItsActivation) {
  const Value path = layer(relu(layer(x_)));
  const Value shortcut = layer(x_);
  const StepPlan plan = plan_for(relu(path + shortcut));
  EXPECT_THAT(operations(plan), ElementsAre("conv+relu", "conv", "conv+add+relu"));
  EXPECT_FALSE(plan.views[path.id]);
  EXPECT_TRUE(plan.views[shortcut.id]);
}

TEST_F(Planning, AnEpilogueMayReadItsValueTwice) {
  const Value y = layer(x_);
  EXPECT_THAT(plan_for(y * apply(Fn::kTanh, {y})).steps, SizeIs(1));
}

TEST_F(Planning, AnOutputEndsAnEpilogue) {
  const Value y = layer(x_);
  s_.output(y);
  EXPECT_THAT(operations(plan_for(relu(y))), ElementsAre("conv", "relu"));
}

TEST_F(Planning, OnlyAStemConvertsItsImageAsItLoads) {
  const Value stem = layer(cast(s_.input({1, 8, 8, 3}, DType::kUInt8), DType::kFloat32) * 0.5);
  s_.output(stem);
  const Value scaled = x_ * 0.5;
  const StepPlan plan = plan_for(layer(scaled));
  EXPECT_THAT(plan.steps, SizeIs(3));
  EXPECT_TRUE(plan.views[scaled.id]);
}

TEST_F(Planning, ProducersWriteIntoTheirConcat) {
  const Value a = layer(x_, 8);
  const Value b = layer(x_, 24, 3);
  const Value both = concat({a, b}, 3);
  const StepPlan plan = plan_for(layer(both));
  EXPECT_THAT(operations(plan), ElementsAre("conv", "conv", "conv"));
  for (const auto& [part, offset] : {std::pair{a, 0}, {b, 8}}) {
    EXPECT_EQ(plan.view(part.id).buffer, plan.view(both.id).buffer);
    EXPECT_EQ(plan.view(part.id).offset, offset);
    EXPECT_EQ(plan.view(part.id).strides, (Ints{2048, 256, 32, 1}));
  }
  EXPECT_THAT(data_dependencies(plan), ElementsAre(IsEmpty(), IsEmpty(), ElementsAre(0, 1)));
}

TEST_F(Planning, APartThatLiesElsewhereIsCopiedIntoAConcat) {
  const StepPlan plan = plan_for(layer(concat({layer(x_, 8), x_}, 3)));
  ASSERT_THAT(plan.steps, SizeIs(3));
  EXPECT_THAT(plan.steps[1].stages[0].nodes, IsEmpty());
  EXPECT_EQ(plan.steps[1].writes[0].view.offset, 8);
}

TEST_F(Planning, SlicesAndReshapesAreViews) {
  const Value y = layer(x_, 32);
  const Value rows = slice(y, 1, 1, 8, 2);
  const Value z = layer(x_, 32, 3);
  const Value folded = reshape(z, {1, 4, 16, 32});
  s_.output(layer(rows));
  const StepPlan plan = plan_for(layer(folded));
  EXPECT_THAT(plan.steps, SizeIs(4));
  EXPECT_EQ(plan.view(folded.id).buffer, plan.view(z.id).buffer);
  EXPECT_EQ(plan.view(folded.id).strides, (Ints{2048, 512, 32, 1}));
  EXPECT_EQ(plan.view(rows.id).buffer, plan.view(y.id).buffer);
  EXPECT_EQ(plan.view(rows.id).offset, 256);
  EXPECT_EQ(plan.view(rows.id).strides, (Ints{2048, 512, 32, 1}));
}

TEST_F(Planning, HalfStorageIsOnlyForWhatAHalfConvolutionReads) {
  const Value between = relu(layer(x_, 13));
  const Value reduced = layer(between);
  const Value y = reduce(op::Reduce::Kind::kMean, reduced, {1, 2}, false);
  const StepPlan plan = plan_for(y, true);
  EXPECT_EQ(plan.stored_type(plan.view(between.id)), DType::kFloat16);
  EXPECT_EQ(plan.view(between.id).strides, (Ints{1024, 128, 16, 1}));  // Pixels start on 16 bytes.
  for (const Value value : {x_, reduced, y}) EXPECT_EQ(plan.stored_type(plan.view(value.id)), DType::kFloat32);
}

TEST_F(Planning, OneFloatReaderKeepsAValueInFloat) {
  const Value shared = layer(x_);
  const Value precise = layer(shared);
  s_.output(precise);
  s_.output(layer(shared));
  const StepPlan plan = make_plan(s_.graph(), [&](const Node& node) { return node.output() != precise.id; });
  EXPECT_EQ(plan.stored_type(plan.view(shared.id)), DType::kFloat32);
}

TEST_F(Planning, SiblingsReadTheSameWindowsAndNothingElse) {
  const Value a = layer(x_);
  const Value wider = layer(x_, 16, 3);
  const Value b = relu(layer(x_, 8));
  const Value with_residual = layer(x_) + s_.input(x_.shape());
  StepPlan plan = plan_for(concat({a, wider, b, with_residual}, 3));
  EXPECT_THAT(offer_siblings(plan, [](const Step&) { return false; }), IsEmpty());
  const std::vector<Merge> siblings = offer_siblings(plan, [](const Step&) { return true; });
  EXPECT_THAT(members(siblings), ElementsAre(ElementsAre(0, 2)));
  EXPECT_THAT(apply_merges(plan, siblings), ElementsAre(0, 1, 3));
  EXPECT_THAT(plan.steps[0].writes, SizeIs(2));
}

TEST_F(Planning, AChainStoresOnlyWhatOthersRead) {
  const Value skip = layer(x_);
  const Value last = layer(layer(skip, 16, 3));
  s_.output(last);
  const StepPlan plan = plan_for(softmax(skip, 3));
  EXPECT_THAT(members(offer_chains(plan, 2)), ElementsAre(ElementsAre(0, 1), ElementsAre(1, 2)));
  const Merge whole = offer_chains(plan, 3).at(1);
  EXPECT_THAT(whole.members, ElementsAre(0, 1, 2));
  EXPECT_THAT(whole.step.reads, ElementsAre(x_.id));
  EXPECT_THAT(whole.step.writes,
              ElementsAre(testing::Field(&Write::value, skip.id), testing::Field(&Write::value, last.id)));
}

TEST_F(Planning, AChainCannotWaitForAStepThatFollowsItsStart) {
  const Value first = layer(x_);
  const Value late = softmax(x_, 3);
  EXPECT_THAT(offer_chains(plan_for(layer(first) + late), 4), IsEmpty());
}

TEST_F(Planning, TheBestChainsMatchASearchOfAllSubsets) {
  s_.output(layer(layer(layer(layer(layer(x_))))));
  const std::vector<Merge> chains = offer_chains(plan_for(layer(layer(layer(x_)))), 3);
  ASSERT_THAT(chains, SizeIs(10));
  for (int trial = 0; trial < 30; ++trial) {
    std::vector<double> gains(chains.size());
    for (double& gain : gains) gain = static_cast<double>(s_.random.between(-5, 9));
    const auto gain_of = [&](unsigned subset) {
      double total = 0;
      std::set<int> taken;
      for (std::size_t i = 0; i < chains.size(); ++i) {
        if ((subset >> i & 1U) == 0) continue;
        total += gains[i];
        for (const int step : chains[i].members) total -= taken.insert(step).second ? 0 : 1e6;
      }
      return total;
    };
    double best = 0;
    for (unsigned subset = 0; subset < 1U << chains.size(); ++subset) best = std::max(best, gain_of(subset));
    unsigned chosen = 0;
    for (const std::size_t i : best_disjoint_chains(chains, gains)) chosen |= 1U << i;
    EXPECT_EQ(gain_of(chosen), best);
  }
}

}  // namespace
}  // namespace kiln::test
