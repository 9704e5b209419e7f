#include "import/common/recurrent.h"

#include <algorithm>
#include <cctype>

#include "import/common/activations.h"
#include "import/onnx/call.h"

namespace kiln::onnx {
namespace {

using Function = std::function<Value(Value)>;

// Those that take an alpha or a beta use up the lists of them in order.
std::vector<Function> activations_of(const Call& in, const std::vector<std::string>& defaults, int directions) {
  std::vector<std::string> names = in.texts("activations", defaults);
  if (names.size() == defaults.size() && directions == 2) {
    names.reserve(2 * names.size());
    std::copy_n(names.begin(), defaults.size(), std::back_inserter(names));
  }
  require(names.size() >= defaults.size() * directions, "there are too few activations");
  const auto taker = [&](std::string_view attribute) {
    return [list = in.reals(attribute, std::vector<double>()), next = std::size_t{0}](double otherwise) mutable {
      return next < list.size() ? list[next++] : otherwise;
    };
  };
  auto alpha = taker("activation_alpha");
  auto beta = taker("activation_beta");
  const auto function_named = [&](std::string name) -> Function {
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    if (name == "leakyrelu") return [a = alpha(0.01)](Value x) { return apply(Fn::kLeakyRelu, {x, a}); };
    if (name == "thresholdedrelu") return [a = alpha(1)](Value x) { return thresholded_relu(x, a); };
    if (name == "elu") return [a = alpha(1)](Value x) { return elu(x, a); };
    if (name == "affine") return [a = alpha(1), b = beta(0)](Value x) { return a * x + b; };
    if (name == "scaledtanh") return [a = alpha(1), b = beta(1)](Value x) { return a * apply(Fn::kTanh, {b * x}); };
    if (name == "hardsigmoid") return [a = alpha(0.2), b = beta(0.5)](Value x) { return hard_sigmoid(x, a, b); };
    require(activation_named(name) != nullptr, "the activation " + quote(name) + " is not supported");
    return activation_named(name);
  };
  std::vector<Function> functions;
  functions.reserve(names.size());
  for (const std::string& name : names) functions.push_back(function_named(name));
  return functions;
}

Function clipped(const Call& in, Function function) {
  if (!in.has("clip")) return function;
  return
      [function = std::move(function), limit = in.real("clip")](Value x) { return function(clamp(x, -limit, limit)); };
}

// Puts the gates, which lie along the last axis, in the order of the shared cells.
Value reordered(Value weights, const Ints& order) {
  if (std::ranges::is_sorted(order)) return weights;
  const std::vector<Value> gates = split_evenly(weights, -1, std::ssize(order));
  std::vector<Value> parts;
  for (const std::int64_t gate : order) parts.push_back(gates[gate]);
  return concat(parts, -1);
}

// One direction's weights. The inputs are X, W, R, B, sequence_lens, initial_h, initial_c and P.
struct Direction {
  int index = 0;
  Value recurrent;  // [hidden, gates * hidden]
  Value recurrent_bias;
  std::span<const Function> functions;

  Value sums(Body& body, Value projected, Value last) const {
    return projected + matmul(last, body.capture(recurrent)) + body.capture(recurrent_bias);
  }
};

struct Kind {
  Ints gate_order;
  std::vector<std::string> activations;
  int states = 1;
  State (*step)(const Call&, const Direction&, Body&, Value projected, const State&);
};

State rnn_cell(const Call& in, const Direction& own, Body& body, Value projected, const State& state) {
  return {clipped(in, own.functions[0])(own.sums(body, projected, state[0]))};
}

State gru_cell(const Call& in, const Direction& own, Body& body, Value projected, const State& state) {
  return gru_step(projected, state[0], body.capture(own.recurrent), body.capture(own.recurrent_bias),
                  in.flag("linear_before_reset"), {clipped(in, own.functions[0]), clipped(in, own.functions[1])});
}

State lstm_cell(const Call& in, const Direction& own, Body& body, Value projected, const State& state) {
  std::optional<Value> peepholes;
  if (in.has_input(7)) peepholes = body.capture(reordered(pick(in.input(7), 0, own.index), {0, 2, 1}));
  return lstm_step(own.sums(body, projected, state[0]), state[1],
                   {clipped(in, own.functions[0]), clipped(in, own.functions[1]), own.functions[2]}, peepholes,
                   in.flag("input_forget"));
}

// The outputs at every step, then the last states.
std::vector<Value> run_direction(const Call& in, const Kind& kind, int index, bool backwards,
                                 std::span<const Function> functions) {
  const bool batch_first = in.flag("layout");
  const Value x = batch_first ? move_axis(in.input(0), 1, 0) : in.input(0);
  const auto matrix = [&](int input) {
    return reordered(swap_last_axes(pick(in.input(input), 0, index)), kind.gate_order);
  };
  const Value recurrent = matrix(2);
  const Value all_biases =
      in.has_input(3) ? pick(in.input(3), 0, index) : fill(dims_of(recurrent, {1}) * 2, x.dtype(), 0);
  const std::vector<Value> biases = split_evenly(all_biases, 0, 2);
  const Direction own{index, recurrent, reordered(biases[1], kind.gate_order), functions};

  std::optional<Value> mask;
  if (in.has_input(4)) mask = unsqueeze(count_to(size_of(x, 0)), {1}) < cast(in.input(4), DType::kInt64);
  const Value zeros = fill(int_list(in.graph(), {size_of(x, 1), size_of(recurrent, 0)}), x.dtype(), 0);
  State initial;
  for (int i = 5; i < 5 + kind.states; ++i) {
    initial.push_back(in.has_input(i) ? pick(in.input(i), batch_first ? 1 : 0, index) : zeros);
  }
  const auto in_order = [&](Value steps) { return backwards ? reverse(steps, 0) : steps; };
  const Cell cell = [&](Body& body, Value projected, const State& state) {
    return kind.step(in, own, body, projected, state);
  };
  const Value projected = matmul(x, matrix(1)) + reordered(biases[0], kind.gate_order);
  Recurrence run = run_cell(cell, in_order(projected), initial, mask ? std::optional(in_order(*mask)) : mask);
  run.state.insert(run.state.begin(), mask ? zero_masked_steps(in_order(run.outputs), *mask) : in_order(run.outputs));
  return run.state;
}

Results recurrent(const Call& in, const Kind& kind) {
  const std::string name = in.text("direction", "forward");
  const int directions = choose<int>("direction", name, {{"forward", 1}, {"reverse", 1}, {"bidirectional", 2}});
  const std::vector<Function> functions = activations_of(in, kind.activations, directions);
  std::vector<std::vector<Value>> parts(1 + kind.states);
  for (int index = 0; index < directions; ++index) {
    const std::vector<Value> results = run_direction(in, kind, index, name == "reverse" || index == 1,
                                                     std::span(functions).subspan(index * kind.activations.size()));
    for (std::size_t i = 0; i < parts.size(); ++i) parts[i].push_back(results[i]);
  }
  std::vector<Value> results;
  for (const std::vector<Value>& part : parts) {
    const Value joined = stack(part, -3);
    results.push_back(in.flag("layout") ? move_axis(joined, -2, 0) : joined);
  }
  return results;
}

}  // namespace

Operators recurrent_operators() {
  return {
      {"GRU", [](const Call& in) { return recurrent(in, {{0, 1, 2}, {"Sigmoid", "Tanh"}, 1, gru_cell}); }},
      {"LSTM", [](const Call& in) { return recurrent(in, {{0, 2, 3, 1}, {"Sigmoid", "Tanh", "Tanh"}, 2, lstm_cell}); }},
      {"RNN", [](const Call& in) { return recurrent(in, {{0}, {"Tanh"}, 1, rnn_cell}); }},
  };
}

}  // namespace kiln::onnx
