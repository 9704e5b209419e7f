// Recurrent cells, and the loop that runs one over a sequence. Features are on the last axis.
#pragma once

#include <functional>
#include <optional>

#include "import/common/subgraphs.h"

namespace kiln {

using State = std::vector<Value>;  // The first is the cell's output.

struct CellFunctions {
  std::function<Value(Value)> gate;
  std::function<Value(Value)> candidate;
  std::function<Value(Value)> output;  // Of an LSTM's memory.
};

// `sums`: the products of the input and of the last output with their weights, for the gates input, forget, candidate
// and output. `peepholes`: the memory's weights for input, forget and output.
State lstm_step(Value sums, Value memory, const CellFunctions& functions, std::optional<Value> peepholes = {},
                bool coupled_gates = false);

// `projected`, `weights` and `bias` are for the gates update, reset and candidate. With reset_after, the reset gate
// acts after the product with the weights.
State gru_step(Value projected, Value last, Value weights, std::optional<Value> bias, bool reset_after,
               const CellFunctions& functions);

using Cell = std::function<State(Body&, Value input, const State&)>;

struct Recurrence {
  Value outputs;  // [time, batch, ...]
  State state;
};

// inputs: [time, batch, ...]. Where `mask`, bool[time, batch], is false, the state stays as it is and is the output.
Recurrence run_cell(const Cell& cell, Value inputs, const State& initial, std::optional<Value> mask);

// x, [time, batch, ...], with zeros where `mask` is false.
Value zero_masked_steps(Value x, Value mask);

}  // namespace kiln
