#include "tests/engine/segment_models.h"

#include "reference/evaluate.h"
#include "tests/support/compare.h"

namespace kiln::test {

using Kind = op::Reduce::Kind;

Value total(Value x) { return reduce(Kind::kSum, reshape(x, {-1}), {0}, false); }
Value number(Value beside, double value, DType dtype) { return scalar_constant(*beside.graph, dtype, value); }

// The rows whose first element is positive.
Value chosen_rows(Value x) {
  return apply(op::GatherNd{}, {x, apply(op::NonZero{}, {reshape(slice(x, 1, 0, 1), {-1}) > 0})});
}

Value dense_on_chosen_rows(Sketch& s, Value x) { return s.dense(chosen_rows(s.dense(x, 4)), 3); }

Value branch_on_sign(Sketch& /*s*/, Value x) {
  const op::If choice = {subgraph({kMatrix}, [](auto in) { return std::vector{in[0] * 2}; }),
                         subgraph({kMatrix}, [](auto in) { return std::vector{chosen_rows(in[0])}; })};
  return apply(choice, {total(x) > 0, x});
}

// Squares x until it is small, and stacks each step's sum, scaled by its number.
Value loop_until_small(Sketch& s, Value x) {
  const Subgraph body = subgraph({kCounter, kMatrix, {DType::kFloat32, {4}}}, [](auto in) {
    const Value next = in[1] * in[1] * in[2];
    return std::vector{total(next) > 1e-3, next, total(next) * cast(in[0], DType::kFloat32)};
  });
  const auto results = apply_all(op::Loop{body, 1}, {number(x, 50), total(x) > -1, x, s.weights({4}, 0.5, 1)});
  return concat({reshape(results[0], {-1}), results[1]}, 0);
}

Value growing_loop(Sketch& /*s*/, Value x) {
  const Subgraph body = subgraph({kCounter, kMatrix}, [](auto in) {
    return std::vector{number(in[0], 1, DType::kBool), concat({in[1], chosen_rows(-in[1])}, 0)};
  });
  return apply(op::Loop{body, 1}, {cast(total(x * x) / 3, DType::kInt64), number(x, 1, DType::kBool), x});
}

Value top_by_count(Sketch& /*s*/, Value x) {
  return apply(op::TopK{}, {reshape(x, {-1}), total(cast(x > 0.5, DType::kInt64))});
}

Value positions(Sketch& /*s*/, Value x) { return apply(op::NonZero{}, {reshape(x, {2, 3, 4}) > 0.9}); }

// The result's shape is static, although no back end could compile its operand.
Value reshape_by_data(Sketch& /*s*/, Value x) {
  const Value rows = cast(apply(Fn::kMax, {total(x) * 0, 2}), DType::kInt64);
  return softmax(reshape(x, concat({unsqueeze(rows, {0}), ints(*x.graph, {-1})}, 0)), 1);
}

void expect_right_on_many_inputs(const Engine& engine, const Model& model) {
  Context context(engine);
  Random random(7);
  std::vector<Tensor> outputs;
  for (int call = 0; call < 24; ++call) {
    const std::vector<Tensor> inputs = {random.tensor({DType::kFloat32, kShape}, -1, call % 8 == 0 ? -0.5 : 1)};
    context.run(inputs, outputs);
    EXPECT_TRUE(is_close(outputs, evaluate(model.graph(), inputs), 1e-4)) << "call " << call;
  }
}

}  // namespace kiln::test
