#include "import/common/recurrent.h"

#include <algorithm>

#include "import/common/normalisation.h"
#include "import/common/windows.h"
#include "import/keras/call.h"
#include "import/keras/layers/convolution.h"

namespace kiln::keras {
namespace {

bool is_lstm(const Layer& cell) { return cell.kind.find("LSTM") != std::string::npos; }

bool is_cudnn(const Layer& cell) { return cell.kind.starts_with("CuDNN"); }

// A cell with its weights: its inputs at all steps, already multiplied by its kernel, and the rest of a step.
struct BoundCell {
  Value projected;
  Cell step;
  int gates = 1;
};

CellFunctions functions_of(const Call& cell) {
  const auto activation = [&cell](Value x) { return cell.activate(x); };
  return {[&cell](Value x) { return cell.activate(x, "recurrent_activation"); }, activation, activation};
}

BoundCell bind_convolutional(Call& cell, Value x) {
  const Value images = merge_axes(x, 0, 2);
  const Window window = window_of(*cell.layer().config, images, cell["kernel_size"].integers(x.rank() - 3));
  const Value kernel = filter_from_hwio(cell.weight());
  const Value recurrent = filter_from_hwio(cell.weight());
  Window same = Window::unit(window.size);
  same.padding = Window::Padding::kSameUpper;
  return {split_axis(conv(images, kernel, cell.bias(), window), 0, {sizes_of(x, 0, 2)}),
          [=, &cell](Body& body, Value input, const State& state) {
            return lstm_step(input + conv(state[0], body.capture(recurrent), {}, same), state[1], functions_of(cell));
          },
          4};
}

// cuDNN reads the numbers of each gate's [inputs, units] block as a matrix of [units, inputs].
Value kernel_from_cudnn(Value kernel, int gates) {
  require(kernel.rank() == 2 && kernel.dim(1) % gates == 0, "a kernel does not have a block for each gate");
  const Value blocks = transpose(split_axis(kernel, 1, {gates, kernel.dim(1) / gates}), {1, 0, 2});
  return swap_last_axes(reshape(blocks, Shape{kernel.dim(1), kernel.dim(0)}));
}

// These have fixed activations, and a bias for each of their two products.
BoundCell bind_cudnn(Call& cell, Value x) {
  const bool lstm = is_lstm(cell.layer());
  const int gates = lstm ? 4 : 3;
  const Value kernel = kernel_from_cudnn(cell.weight(), gates);
  const Value recurrent = kernel_from_cudnn(cell.weight(), gates);
  const Value biases = reshape(cell.weight(), Shape{2, kernel.dim(1)});
  const Value own_bias = pick(biases, 0, 1);
  const auto tanh = [](Value v) { return apply(Fn::kTanh, {v}); };
  const CellFunctions functions{[](Value v) { return apply(Fn::kSigmoid, {v}); }, tanh, tanh};
  return {matmul(x, kernel) + (lstm ? sum(biases, {0}, false) : pick(biases, 0, 0)),
          [=](Body& body, Value input, const State& state) {
            if (lstm) return lstm_step(input + matmul(state[0], body.capture(recurrent)), state[1], functions);
            return gru_step(input, state[0], body.capture(recurrent), body.capture(own_bias), true, functions);
          },
          gates};
}

// x: [time, batch, ...]. `cell` must outlive the result.
BoundCell bind_cell(Call& cell, Value x) {
  if (cell.layer().kind.starts_with("Conv")) return bind_convolutional(cell, x);
  if (is_cudnn(cell.layer())) return bind_cudnn(cell, x);
  const Value product = matmul(x, cell.weight());
  const Value recurrent = cell.weight();
  const std::optional<Value> bias = cell.bias();
  if (cell.layer().kind.starts_with("GRU")) {
    const bool reset_after = cell["reset_after"].flag();
    const std::optional<Value> own_bias = bias && reset_after ? std::optional(pick(*bias, 0, 1)) : std::nullopt;
    return {affine(product, {}, own_bias ? pick(*bias, 0, 0) : bias),
            [=, &cell](Body& body, Value input, const State& state) {
              return gru_step(input, state[0], body.capture(recurrent),
                              own_bias ? std::optional(body.capture(*own_bias)) : std::nullopt, reset_after,
                              functions_of(cell));
            },
            3};
  }
  return {affine(product, {}, bias),
          [=, &cell](Body& body, Value input, const State& state) {
            const Value sums = input + matmul(state[0], body.capture(recurrent));
            return is_lstm(cell.layer()) ? lstm_step(sums, state[1], functions_of(cell)) : State{cell.activate(sums)};
          },
          is_lstm(cell.layer()) ? 4 : 1};
}

Object cell_alone(Call& /*in*/) { throw Error("a cell is supported only inside an RNN layer"); }

// A layer such as LSTM holds its cell's settings and weights itself.
std::vector<const Layer*> cells_of(const Layer& layer) {
  if (layer.kind != "RNN" && layer.kind != "StackedRNNCells") {
    const bool is_built_in = layer.rule != nullptr && layer.rule->weights != nullptr &&
                             !layer["units filters"].is_none() &&
                             (layer.config->has("recurrent_dropout") || is_cudnn(layer));
    require(is_built_in, "the recurrent cell " + quote(layer.kind) + " is not supported");
    return {&layer};
  }
  std::vector<const Layer*> cells;
  for (const Layer& inner : layer.sublayers) std::ranges::copy(cells_of(inner), std::back_inserter(cells));
  require(!cells.empty(), "there are no cells");
  return cells;
}

std::vector<Value> initial_states(const Call& in) {
  std::vector<Signal> signals = in.keyword("initial_state").flatten<Signal>();
  if (signals.empty()) {
    signals = in.arguments().flatten<Signal>();
    if (!signals.empty()) signals.erase(signals.begin());
  }
  std::vector<Value> states;
  states.reserve(signals.size());
  for (const Signal& signal : signals) states.push_back(cast(signal.value, in.compute_type()));
  return states;
}

struct Pass {
  bool backwards = false;
  bool zero_masked_outputs = false;
  std::vector<Value> initial;
};

// Runs `layer` on in's input. Returns its output, with time in the order of processing, then its states.
std::vector<Value> run_layer(const Call& in, const Layer& layer, const Pass& pass) {
  if (layer["stateful"].flag()) {
    throw Unsupported("it is stateful, and an engine keeps nothing between calls", "",
                      "rebuild it with stateful=False and return_state=True, and pass initial_state as an input");
  }
  const int time_axis = layer["time_major"].flag() ? 0 : 1;
  const bool first = layer["data_format"].is("channels_first");
  const auto by_time = [&](Value x) {
    return pass.backwards ? reverse(move_axis(x, time_axis, 0), 0) : move_axis(x, time_axis, 0);
  };
  Value x = by_time(first ? move_axis(in.real_input(), 2, -1) : in.real_input());
  const std::optional<Value> mask = in.mask() ? std::optional(by_time(*in.mask())) : std::nullopt;

  std::vector<Value> results{x};
  for (const Layer* cell : cells_of(layer)) {
    Call call(in.context(), in.graph(), *cell, {});
    const BoundCell bound = bind_cell(call, x);
    const Value p = bound.projected;
    State initial(
        is_lstm(*cell) ? 2 : 1,
        fill(int_list(in.graph(), {sizes_of(p, 1, p.rank() - 1), size_of(p, -1) / bound.gates}), p.dtype(), 0));
    for (std::size_t i = 0; i < initial.size() && !pass.initial.empty(); ++i) {
      require(results.size() - 1 + i < pass.initial.size(), "there are too few initial states");
      const Value given = pass.initial[results.size() - 1 + i];
      initial[i] = first ? channels_last(given) : given;
    }
    const Recurrence run = run_cell(bound.step, p, initial, mask);
    for (const Value state : run.state) results.push_back(first ? channels_first(state) : state);
    x = run.outputs;
  }
  // A masked step repeats the last output, and before the first there is none.
  if (mask)
    x = zero_masked_steps(x,
                          pass.zero_masked_outputs ? *mask : apply(op::Cumulate{}, {cast(*mask, DType::kInt32)}) > 0);
  if (first) x = move_axis(x, -1, 2);
  results[0] = layer["return_sequences"].flag() ? move_axis(x, 0, time_axis) : pick(x, 0, -1);
  return results;
}

// The first `outputs` of them keep the input's mask if they are sequences.
Object results_of(const Call& in, const Layer& layer, std::vector<Value> values, std::size_t outputs) {
  if (!layer["return_state"].flag()) values.resize(outputs);
  Object::List results;
  for (const Value value : values) {
    results.emplace_back(
        Signal{value, results.size() < outputs && layer["return_sequences"].flag() ? in.mask() : std::nullopt});
  }
  return Object(Object::Data(std::move(results)));
}

Object recurrent(Call& in) {
  const Pass pass{in["go_backwards"].flag(), in["zero_output_for_mask"].flag(), initial_states(in)};
  return results_of(in, in.layer(), run_layer(in, in.layer(), pass), 1);
}

Object bidirectional(Call& in) {
  const Layer& layer = in.layer().sublayers[0];
  const bool sequences = layer["return_sequences"].flag();
  const bool backwards = layer["go_backwards"].flag();
  const std::vector<Value> initial = initial_states(in);
  const auto middle = initial.begin() + std::ssize(initial) / 2;
  const std::vector<Value> ahead = run_layer(in, layer, {backwards, sequences, {initial.begin(), middle}});
  const std::vector<Value> back =
      run_layer(in, in.layer().sublayers[1], {!backwards, sequences, {middle, initial.end()}});
  const Value a = ahead[0];
  const Value b = sequences ? reverse(back[0], layer["time_major"].flag() ? 0 : 1) : back[0];

  const std::string mode = in["merge_mode"].text("none");
  std::vector<Value> results{a, b};
  if (mode == "concat") {
    results = {concat({a, b}, -1)};
  } else if (mode != "none") {
    results = {choose<Value>("merge_mode", mode, {{"sum", a + b}, {"ave", (a + b) / 2}, {"mul", a * b}})};
  }
  const std::size_t outputs = results.size();
  results.insert(results.end(), ahead.begin() + 1, ahead.end());
  results.insert(results.end(), back.begin() + 1, back.end());
  return results_of(in, layer, results, outputs);
}

WeightGroups cell_weights(const Object& config) { return {{"cell", weights_and_bias<2>(config)[0].trainable}}; }

}  // namespace

Rules recurrent_layers() {
  constexpr std::string_view kStateless = "Not stateful.";
  return {
      {"ConvLSTM1D ConvLSTM2D ConvLSTM3D GRU LSTM SimpleRNN", recurrent, Mask::kOwn, cell_weights, kStateless},
      {"CuDNNGRU CuDNNLSTM", recurrent, Mask::kOwn, weight_count<3>, kStateless},
      {"RNN", recurrent, Mask::kOwn, nullptr, kStateless},
      {"Bidirectional", bidirectional, Mask::kOwn, nullptr, kStateless},
      {"GRUCell LSTMCell SimpleRNNCell", cell_alone, Mask::kOwn, weights_and_bias<2>, "Inside an `RNN` layer."},
      {"StackedRNNCells", cell_alone, Mask::kOwn, nullptr, "Inside an `RNN` layer."},
  };
}

}  // namespace kiln::keras
