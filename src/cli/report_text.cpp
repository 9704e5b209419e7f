#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cli/options.h"
#include "cli/report.h"
#include "cli/terminal.h"
#include "cuda/backend.h"
#include "graph/elements.h"
#include "support/text.h"

namespace kiln::cli {
namespace {

constexpr std::size_t kMostValuesShown = 10;

std::string join(const auto& items, const auto& show) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + show(item);
  return text;
}

std::string describe(const Shapes& shapes) {
  return join(shapes, [](const auto& entry) { return entry.first + " " + to_string(entry.second); });
}

// float32[batch,448,448,3]
std::string describe(const PortInfo& port) {
  std::string sizes;
  for (std::size_t axis = 0; axis < port.type.shape.size(); ++axis) {
    const bool named = !port.dimension_names.empty() && !port.dimension_names[axis].empty();
    const std::int64_t size = port.type.shape[axis];
    sizes += axis == 0 ? "" : ",";
    sizes += size != kUnknown ? std::to_string(size) : named ? port.dimension_names[axis] : "?";
  }
  return fmt::format("{}[{}]  {}", name_of(port.type.dtype), sizes, port.name);
}

std::string describe_target(const EngineInfo& engine) {
  if (engine.device.kind == "cpu" && engine.precision == Precision::kFp16) {
    return fmt::format("fp32 on {} (fp16 on a GPU)", engine.device.name);
  }
  if (engine.precision == Precision::kFp16 && cuda::lacks_fp16(engine.device)) {
    return fmt::format("fp32 on {} (fp16 on a newer GPU)", engine.device.name);
  }
  return fmt::format("{} on {}", name_of(engine.precision), engine.device.name);
}

std::string describe_memory(const PlanSummary& plan) {
  return fmt::format("{}: weights {}, and for each context an arena of {} and {} of inputs and outputs",
                     format_bytes(plan.memory_bytes()), format_bytes(plan.weight_bytes), format_bytes(plan.arena_bytes),
                     format_bytes(plan.io_bytes()));
}

std::string describe(const Timing& timing) {
  return fmt::format("median {:.3f} ms   min {:.3f}   p90 {:.3f}   p99 {:.3f}   max {:.3f}   ({} calls)",
                     timing.median * 1e3, timing.min * 1e3, timing.p90 * 1e3, timing.p99 * 1e3, timing.max * 1e3,
                     timing.calls);
}

std::string summarise(const Tensor& tensor) {
  const std::vector<double> values = to_doubles(tensor);
  if (values.size() <= kMostValuesShown) return join(values, [](double value) { return fmt::format("{:.7g}", value); });
  const auto nans = std::ranges::count_if(values, [](double value) { return std::isnan(value); });
  if (nans != 0) return fmt::format("{} of {} values are NaN", nans, values.size());
  const auto [least, most] = std::ranges::minmax(values);
  const double mean = std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
  return fmt::format("min {:.6g}, mean {:.6g}, max {:.6g}", least, mean, most);
}

void print_plan(const PlanSummary& plan) {
  fmt::print("\n");
  const std::string inputs = join(plan.inputs, [](const TensorType& type) { return to_string(type.shape); });
  print_table(
      "<<", {{"plan", fmt::format("{}, {} steps, for {}", plan.tuned ? "tuned" : "general", plan.steps.size(), inputs)},
             {"memory", describe_memory(plan)}});
  std::vector<Row> rows = {{"step", "device", "operations", "output", "tactic"}};
  for (const StepInfo& step : plan.steps) {
    rows.push_back({step.name, step.device, step.operations, to_string(step.output), step.tactic});
  }
  print_table("<<<<<", rows);
}

void print_steps(const std::vector<StepTime>& steps) {
  double total = 0;
  double floor = 0;
  for (const StepTime& time : steps) total += time.seconds, floor += time.floor_seconds;
  const auto microseconds = [](double seconds) { return seconds > 0 ? fmt::format("{:.1f}", seconds * 1e6) : "-"; };
  std::vector<Row> rows = {{"us", "share", "floor", "step", "operations", "output", "tactic"}};
  for (const auto& [step, seconds, floor_seconds] : steps) {
    rows.push_back({microseconds(seconds), fmt::format("{:.1f}%", 100 * seconds / total), microseconds(floor_seconds),
                    step.name, step.operations, to_string(step.output), step.tactic});
  }
  rows.push_back({microseconds(total), "", microseconds(floor), "all steps, each timed alone"});
  fmt::print("\n");
  print_table(">>><<<<", rows);
}

}  // namespace

void print_built(const std::string& path, const EngineInfo& engine, double seconds) {
  std::size_t memory = 0;
  for (const PlanSummary& plan : engine.plans) memory = std::max(memory, plan.memory_bytes());
  print_table("<", {{fmt::format("{}: {}, {} steps, {} of memory, built in {:.1f} s", path, describe_target(engine),
                                 engine.plans.front().steps.size(), format_bytes(memory), seconds)}});
}

void print_outputs(const std::vector<PortInfo>& ports, const std::vector<Tensor>& outputs) {
  std::vector<Row> rows;
  rows.reserve(ports.size());
  for (std::size_t i = 0; i < ports.size(); ++i) {
    rows.push_back({ports[i].name, to_string(outputs[i].type()), summarise(outputs[i])});
  }
  print_table("<<<", rows);
}

void print_text(const Inspection& inspection) {
  const auto& [model, engine] = inspection;
  std::vector<Row> rows = {{"model", model.format}};
  for (const PortInfo& port : model.inputs) rows.push_back({"input", describe(port)});
  for (const PortInfo& port : model.outputs) rows.push_back({"output", describe(port)});
  rows.push_back({"parameters", std::to_string(model.parameters)});
  rows.push_back({"primitives", join(model.primitives, [](const auto& entry) {
                    return fmt::format("{} {}", entry.second, entry.first);
                  })});
  if (engine) {
    rows.push_back({"engine", fmt::format("{}, by Kiln {}", describe_target(*engine), engine->kiln_version)});
    const MemoryLimit& limit = engine->memory_limit;
    if (limit.bytes != 0) rows.push_back({"memory limit", format_bytes(limit.bytes)});
    if (limit.share > 0) rows.push_back({"memory limit", fmt::format("{:g}% of the device", limit.share * 100)});
    for (const auto& [min, opt, max] : engine->profiles) {
      const std::string range = fmt::format(", from {} to {}", describe(min), describe(max));
      rows.push_back({"profile", describe(opt) + (min == max ? "" : range)});
    }
  }
  print_table("<<", rows);
  if (engine) std::ranges::for_each(engine->plans, print_plan);
}

void print_text(const BenchReport& report) {
  const Benchmark& benchmark = report.benchmark;
  const std::string chunks = benchmark.chunks > 1 ? fmt::format(", in {} chunks", benchmark.chunks) : "";
  print_table(
      "<<", {{"engine",
              fmt::format("{}, {} plan", describe_target(report.engine), benchmark.plan.tuned ? "tuned" : "general")},
             {"inputs", describe(report.shapes) + chunks},
             {"compute", describe(benchmark.compute)},
             {"new buffers", describe(benchmark.rotating)},
             {"with copies", describe(benchmark.latency)},
             {"throughput", fmt::format("{:.1f} samples/s", report.samples_per_second(benchmark.compute.median))},
             {"streamed", fmt::format("{:.1f} samples/s from pageable host memory, {:.1f} from pinned",
                                      report.samples_per_second(benchmark.streamed_seconds),
                                      report.samples_per_second(benchmark.streamed_pinned_seconds))},
             {"outputs", benchmark.outputs_agree ? "the same from every kind of call" : "DIFFER between kinds of call"},
             {"load", fmt::format("{:.0f} ms, after {:.0f} ms to open the device", report.load_seconds() * 1e3,
                                  report.device_seconds * 1e3)},
             {"memory", describe_memory(benchmark.plan)}});
  if (!report.steps.empty()) print_steps(report.steps);
}

void print_text(const Verification& verification) {
  std::vector<Row> rows = {
      {"output", "relative L2", "worst element", fmt::format("tolerance {:g}", verification.tolerance)}};
  for (const Comparison& output : verification.outputs) {
    rows.push_back({output.name, fmt::format("{:.1e}", output.relative_l2), fmt::format("{:.1e}", output.worst_element),
                    output.passed ? "passed" : "FAILED"});
  }
  print_table("<>><", rows);
}

}  // namespace kiln::cli
