#include <algorithm>
#include <array>

#include "import/common/limits.h"
#include "import/common/subgraphs.h"
#include "import/onnx/scope.h"

namespace kiln::onnx {
namespace {

std::vector<Value> tensors_in(const std::vector<Symbol>& symbols) {
  std::vector<Value> values;
  values.reserve(symbols.size());
  for (const Symbol& symbol : symbols) values.push_back(tensor_in(symbol));
  return values;
}

Symbol captured(Body& body, Symbol symbol) {
  if (auto* value = std::get_if<Value>(&symbol)) *value = body.capture(*value);
  if (auto* sequence = std::get_if<Sequence>(&symbol)) {
    for (Value& value : *sequence) value = body.capture(value);
  }
  return symbol;
}

// Writes a subgraph into `body`, or with none, into the node's own graph.
std::vector<Symbol> run(const Call& in, const GraphDef& subgraph, Body* body, const std::vector<Symbol>& arguments) {
  GraphScope scope(in.scope(), subgraph, body != nullptr ? body->graph() : in.graph());
  for (const std::string& name : subgraph.captures) {
    const Symbol& outer = in.scope().symbol(name);
    scope.define(name, body != nullptr ? captured(*body, outer) : outer);
  }
  return scope.run(arguments);
}

Results if_node(const Call& in) {
  const Value condition = as_scalar(in.input(0));
  const std::array branches{&in.subgraph("then_branch"), &in.subgraph("else_branch")};
  if (const std::optional<Tensor> stated = known(condition)) {
    return Results(run(in, *branches[to_ints(*stated)[0] != 0 ? 0 : 1], nullptr, {}));
  }
  std::vector<Subgraph> graphs;
  std::vector<Value> operands;
  for (const GraphDef* branch : branches) {
    Body body(in.graph());
    // Both branches take the same arguments.
    for (const GraphDef* either : branches) {
      for (const std::string& name : either->captures) captured(body, in.scope().symbol(name));
    }
    graphs.push_back(body.finish(tensors_in(run(in, *branch, &body, {}))));
    operands = body.captured();
  }
  operands.insert(operands.begin(), condition);
  return apply_all(op::If{graphs[0], graphs[1]}, operands);
}

// A loop that builds a sequence is written out, since a sequence's length must be known.
Results unrolled_loop(const Call& in, std::vector<Symbol> carried) {
  constexpr std::string_view kWhat = "the number of iterations of a loop that carries a sequence";
  const std::int64_t limit = in.has_input(0) ? fixed_ints(as_scalar(in.input(0)), kWhat)[0] : kToEnd;
  const std::size_t count = carried.size();
  carried.insert(carried.begin(), in.input_or(1, DType::kBool, 1));
  std::vector<Sequence> rows;
  for (std::int64_t i = 0; i < limit && (!in.has_input(1) || fixed_number(tensor_in(carried[0]), kWhat) != 0); ++i) {
    require(i < kMaxParts, "a loop that carries a sequence runs too long");
    carried.insert(carried.begin(), as_scalar(ints(in.graph(), {i})));
    carried = run(in, in.subgraph("body"), nullptr, carried);
    require(carried.size() > count, "the loop's body has too few outputs");
    rows.resize(carried.size() - count - 1);
    for (std::size_t k = 0; k < rows.size(); ++k) rows[k].push_back(tensor_in(carried[count + 1 + k]));
    carried.resize(count + 1);
  }
  carried.erase(carried.begin());
  for (const Sequence& row : rows) carried.emplace_back(stack(row, 0));
  return Results(carried);
}

Results loop_node(const Call& in) {
  std::vector<Symbol> initial;
  for (int i = 2; i < in.input_count(); ++i) initial.push_back(in.symbol(i));
  if (!std::ranges::all_of(initial, [](const Symbol& symbol) { return std::holds_alternative<Value>(symbol); })) {
    return unrolled_loop(in, initial);
  }
  require(in.has_input(0) || in.has_input(1), "the loop has neither a trip count nor a condition, so it never ends");
  const Value limit = in.has_input(0) ? in.input(0) : ints(in.graph(), {kToEnd});
  return loop(limit, in.input_or(1, DType::kBool, 1), tensors_in(initial),
              [&](Body& body, Value iteration, const std::vector<Value>& carried) {
                const Value going = scalar_constant(body.graph(), DType::kBool, 1);
                std::vector<Symbol> arguments{iteration, going};
                arguments.insert(arguments.end(), carried.begin(), carried.end());
                std::vector<Value> results = tensors_in(run(in, in.subgraph("body"), &body, arguments));
                if (!in.has_input(1) && !results.empty()) results[0] = going;
                return results;
              });
}

std::int64_t entry(const Call& in, std::string_view attribute, std::size_t index) {
  const Ints list = in.integers(attribute, Ints());
  return index < list.size() ? list[index] : 0;
}

std::vector<Value> scan(const Call& in, std::vector<Value> inputs) {
  const std::int64_t count = in.integer("num_scan_inputs");
  require(count >= 1 && count <= std::ssize(inputs), "num_scan_inputs is out of range");
  std::vector<Value> scanned(inputs.end() - count, inputs.end());
  inputs.resize(inputs.size() - count);
  for (std::size_t i = 0; i < scanned.size(); ++i) {
    scanned[i] = move_axis(scanned[i], entry(in, "scan_input_axes", i), 0);
    if (entry(in, in.opset() < 9 ? "directions" : "scan_input_directions", i) != 0) scanned[i] = reverse(scanned[i], 0);
  }
  std::vector<Value> results =
      repeat(size_of(scanned[0], 0), inputs, [&](Body& body, Value iteration, const std::vector<Value>& carried) {
        std::vector<Symbol> arguments(carried.begin(), carried.end());
        for (const Value sequence : scanned) arguments.emplace_back(gather(body.capture(sequence), iteration, 0));
        return tensors_in(run(in, in.subgraph("body"), &body, arguments));
      });
  for (std::size_t i = 0; inputs.size() + i < results.size(); ++i) {
    Value& rows = results[inputs.size() + i];
    if (entry(in, "scan_output_directions", i) != 0) rows = reverse(rows, 0);
    rows = move_axis(rows, 0, entry(in, "scan_output_axes", i));
  }
  return results;
}

// In opset 8, everything has a batch axis as well.
Results scan_node(const Call& in) {
  if (in.opset() >= 9) return scan(in, in.inputs());
  require(!in.has_input(0), "sequence_lens is not supported");
  std::vector<Sequence> batches;
  for (const Value input : in.inputs(1)) batches.push_back(unstack(input, 0));
  require(!batches.empty(), "there are no inputs");
  std::vector<Sequence> outputs;
  for (std::size_t item = 0; item < batches[0].size(); ++item) {
    std::vector<Value> inputs;
    for (const Sequence& batch : batches) {
      require(batch.size() == batches[0].size(), "the inputs' batch sizes differ");
      inputs.push_back(batch[item]);
    }
    const std::vector<Value> results = scan(in, inputs);
    outputs.resize(results.size());
    for (std::size_t i = 0; i < results.size(); ++i) outputs[i].push_back(results[i]);
  }
  std::vector<Value> results;
  results.reserve(outputs.size());
  for (const Sequence& output : outputs) results.push_back(stack(output, 0));
  return results;
}

Results sequence_map(const Call& in) {
  const std::size_t length = in.sequence(0).size();
  std::vector<Symbol> outputs(in.output_count(), Sequence());
  for (std::size_t item = 0; item < length; ++item) {
    std::vector<Symbol> arguments;
    for (int i = 0; i < in.input_count(); ++i) {
      Symbol& argument = arguments.emplace_back(in.symbol(i));
      if (const auto* sequence = std::get_if<Sequence>(&argument)) {
        require(sequence->size() == length, "the sequences differ in length");
        argument = Value((*sequence)[item]);
      }
    }
    const std::vector<Value> results = tensors_in(run(in, in.subgraph("body"), nullptr, arguments));
    require(results.size() == outputs.size(), "the body has the wrong number of outputs");
    for (std::size_t i = 0; i < results.size(); ++i) std::get<Sequence>(outputs[i]).push_back(results[i]);
  }
  return Results(outputs);
}

}  // namespace

Operators control_operators() {
  return {
      {"If", if_node, "Unless the condition is known, both branches give results of one rank."},
      {"Loop", loop_node, "A loop that carries a sequence needs a known number of iterations."},
      {"Scan", scan_node, "In opset 8: a fixed batch size, and no `sequence_lens`."},
      {"SequenceMap", sequence_map},
  };
}

}  // namespace kiln::onnx
