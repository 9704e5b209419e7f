#include "kiln/verify.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "engine/conversion.h"
#include "engine/session.h"
#include "reference/evaluate.h"

namespace kiln {
namespace {

constexpr double kFp32Tolerance = 1e-4;
constexpr double kTensorCoreTolerance = 1.5e-2;
constexpr double kFloat16Rounding = 2e-3;
constexpr double kWorstElementFactor = 4;    // Catches a few bad elements, which the L2 error would average away.
constexpr double kSmallestMagnitude = 1e-6;  // Stands in for an expected answer of zeros.

Comparison compare(const std::string& name, const Tensor& got, const Tensor& expected, double tolerance) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (got.shape() != expected.shape()) return {name, kInfinity, kInfinity};
  const std::vector<double> a = to_doubles(got);
  const std::vector<double> b = to_doubles(expected);
  double gap_squares = 0;
  double squares = 0;
  double worst = 0;
  double largest = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (!std::isfinite(a[i]) || !std::isfinite(b[i])) {
      if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
      return {name, kInfinity, kInfinity};
    }
    gap_squares += (a[i] - b[i]) * (a[i] - b[i]);
    squares += b[i] * b[i];
    worst = std::max(worst, std::abs(a[i] - b[i]));
    largest = std::max(largest, std::abs(b[i]));
  }
  if (largest == 0) squares = kSmallestMagnitude * kSmallestMagnitude, largest = kSmallestMagnitude;
  if (got.dtype() == DType::kFloat16) tolerance = std::max(tolerance, kFloat16Rounding);
  Comparison result{name, std::sqrt(gap_squares / squares), worst / largest};
  result.passed = result.relative_l2 <= tolerance && result.worst_element <= kWorstElementFactor * tolerance;
  return result;
}

// `graph`, with the last result of each layer that a step is named after as a further output.
Graph with_probes(Graph graph, const std::vector<StepInfo>& steps) {
  std::map<std::string, ValueId> results;
  for (const Node& node : graph.nodes()) {
    if (!node.is<op::Input, op::Constant>()) results[node.origin.name] = node.output();
  }
  std::map<ValueId, std::string> probes;
  for (const StepInfo& step : steps) {
    if (results.contains(step.name)) probes[results[step.name]] = step.name;
  }
  for (const auto& [value, name] : probes) graph.add_output("probe:" + name, value);
  return graph;
}

std::optional<Comparison> first_divergence(const Engine& engine, const std::vector<StepInfo>& steps,
                                           std::span<const Tensor> inputs, double tolerance) {
  Plans& plans = engine.state()->plans;
  const Graph probed = with_probes(plans.specialised(shapes_of(inputs)), steps);
  const RuntimeOptions quiet{.note = [](std::string_view) {}};
  const EngineInfo info{.model = Model(probed, "").info(), .precision = engine.info().precision};
  const auto state = std::make_shared<Engine::State>(info, plans.backend(), [&] { return Graph(probed); }, quiet);
  std::vector<Tensor> got;
  Session(state, std::nullopt).run(inputs, got);
  const std::vector<Tensor> expected = evaluate(probed, inputs);
  for (std::size_t i = engine.info().model.outputs.size(); i < got.size(); ++i) {
    Comparison step = compare(probed.producer(probed.outputs()[i].value).origin.name, got[i], expected[i], tolerance);
    if (!step.passed) return step;
  }
  return std::nullopt;
}

}  // namespace

Verification verify(const Engine& engine, std::span<const Tensor> inputs, const VerifyOptions& options) {
  const EngineInfo& info = engine.info();
  const bool exact = info.device.kind == "cpu" || info.precision == Precision::kStrictFp32;
  Verification result{.tolerance = options.tolerance.value_or(exact ? kFp32Tolerance : kTensorCoreTolerance)};
  Session session(engine.state(), std::nullopt);
  std::vector<Tensor> got;
  session.run(inputs, got);

  std::vector<Tensor> typed;
  typed.reserve(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) typed.push_back(with_input_type(info.model.inputs[i], inputs[i]));
  std::map<std::size_t, Tensor> expected;
  for (const auto& [name, tensor] : options.expected) expected[find_port(info.model.outputs, name, "output")] = tensor;
  if (options.expected.empty()) {
    for (const Tensor& tensor : evaluate(engine.state()->plans.graph(), typed)) {
      expected.emplace(expected.size(), tensor);
    }
  }
  for (const auto& [index, tensor] : expected) {
    result.outputs.push_back(compare(info.model.outputs[index].name, got[index], tensor, result.tolerance));
  }
  result.passed = std::ranges::all_of(result.outputs, &Comparison::passed);
  if (!result.passed && options.expected.empty()) {
    const std::vector<StepInfo>& steps = session.workspace(shapes_of(inputs)).route.plan->summary.steps;
    result.first_divergence = first_divergence(engine, steps, typed, result.tolerance);
  }
  return result;
}

}  // namespace kiln
