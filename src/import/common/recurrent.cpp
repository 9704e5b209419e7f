#include "import/common/recurrent.h"

#include "import/common/arrange.h"
#include "import/common/normalisation.h"

namespace kiln {
namespace {

Value where_kept(Value mask, Value yes, const Operand& no) {
  return select(unsqueeze(mask, axis_range(mask.rank(), yes.rank())), yes, no);
}

}  // namespace

State lstm_step(Value sums, Value memory, const CellFunctions& functions, std::optional<Value> peepholes,
                bool coupled_gates) {
  const std::vector<Value> parts = split_evenly(sums, -1, 4);
  const auto gate = [&](int part, int peephole, Value seen) {
    return functions.gate(peepholes ? parts[part] + split_evenly(*peepholes, -1, 3)[peephole] * seen : parts[part]);
  };
  const Value admitted = gate(0, 0, memory);
  const Value kept = coupled_gates ? 1 - admitted : gate(1, 1, memory);
  const Value next = kept * memory + admitted * functions.candidate(parts[2]);
  return {gate(3, 2, next) * functions.output(next), next};
}

State gru_step(Value projected, Value last, Value weights, std::optional<Value> bias, bool reset_after,
               const CellFunctions& functions) {
  const std::vector<Value> inputs = split_evenly(projected, -1, 3);
  const auto recurrent = [&](Value x) { return split_evenly(affine(matmul(x, weights), {}, bias), -1, 3); };
  const std::vector<Value> own = recurrent(last);
  const Value update = functions.gate(inputs[0] + own[0]);
  const Value reset = functions.gate(inputs[1] + own[1]);
  const Value candidate = functions.candidate(inputs[2] + (reset_after ? reset * own[2] : recurrent(reset * last)[2]));
  return {update * last + (1 - update) * candidate};
}

Recurrence run_cell(const Cell& cell, Value inputs, const State& initial, std::optional<Value> mask) {
  State results = repeat(size_of(inputs, 0), initial, [&](Body& body, Value time, const State& state) {
    State next = cell(body, gather(body.capture(inputs), time, 0), state);
    for (std::size_t i = 0; mask && i < next.size(); ++i) {
      next[i] = where_kept(gather(body.capture(*mask), time, 0), next[i], state[i]);
    }
    next.push_back(next[0]);
    return next;
  });
  const Value outputs = results.back();
  results.pop_back();
  return {outputs, results};
}

Value zero_masked_steps(Value x, Value mask) { return where_kept(mask, x, 0); }

}  // namespace kiln
