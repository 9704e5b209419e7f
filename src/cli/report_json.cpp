#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/options.h"
#include "cli/report.h"
#include "cli/terminal.h"

namespace kiln::cli {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const TensorType& type) { return {{"dtype", name_of(type.dtype)}, {"shape", type.shape}}; }

Json json_of(const PortInfo& port) {
  Json json = {{"name", port.name}};
  json.update(json_of(port.type));
  json["dimension_names"] = port.dimension_names;
  return json;
}

Json json_of(const DeviceInfo& device) {
  return {{"kind", device.kind}, {"name", device.name}, {"target", device.target}};
}

Json json_of(const Profile& profile) { return {{"min", profile.min}, {"opt", profile.opt}, {"max", profile.max}}; }

Json json_of(const StepInfo& step) {
  return {{"name", step.name},     {"operations", step.operations},  {"tactic", step.tactic},
          {"device", step.device}, {"output", json_of(step.output)}, {"flops", step.flops},
          {"bytes", step.bytes}};
}

Json json_of(const StepTime& time) {
  Json json = json_of(time.step);
  json["ms"] = time.seconds * 1e3;
  json["floor_ms"] = time.floor_seconds > 0 ? Json(time.floor_seconds * 1e3) : Json();
  return json;
}

Json json_of(const Timing& timing) {
  return {{"median", timing.median * 1e3}, {"mean", timing.mean * 1e3}, {"min", timing.min * 1e3},
          {"p90", timing.p90 * 1e3},       {"p95", timing.p95 * 1e3},   {"p99", timing.p99 * 1e3},
          {"max", timing.max * 1e3},       {"calls", timing.calls}};
}

Json json_of(const Comparison& comparison) {
  return {{"name", comparison.name},
          {"relative_l2", comparison.relative_l2},
          {"worst_element", comparison.worst_element},
          {"passed", comparison.passed}};
}

Json json_of(const PlanSummary& plan);

template <class Item>
Json json_of(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(json_of(item));
  return list;
}

Json memory_of(const PlanSummary& plan) {
  return {{"total", plan.memory_bytes()},
          {"weights", plan.weight_bytes},
          {"arena", plan.arena_bytes},
          {"inputs_and_outputs", plan.io_bytes()}};
}

Json json_of(const PlanSummary& plan) {
  return {{"inputs", json_of(plan.inputs)},
          {"outputs", json_of(plan.outputs)},
          {"tuned", plan.tuned},
          {"memory_bytes", memory_of(plan)},
          {"steps", json_of(plan.steps)}};
}

void print(const Json& json) {
  clear_progress();
  fmt::print("{}\n", json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
}

}  // namespace

void print_json(const Inspection& inspection) {
  const auto& [model, engine] = inspection;
  Json json = {{"format", model.format},
               {"inputs", json_of(model.inputs)},
               {"outputs", json_of(model.outputs)},
               {"parameters", model.parameters},
               {"primitives", model.primitives}};
  if (engine) {
    json["kiln_version"] = engine->kiln_version;
    json["device"] = json_of(engine->device);
    json["precision"] = name_of(engine->precision);
    json["memory_limit"] = {{"bytes", engine->memory_limit.bytes}, {"share", engine->memory_limit.share}};
    json["profiles"] = json_of(engine->profiles);
    json["plans"] = json_of(engine->plans);
  }
  print(json);
}

void print_json(const BenchReport& report) {
  const Benchmark& benchmark = report.benchmark;
  Json json = {{"device", json_of(report.engine.device)},
               {"precision", name_of(report.engine.precision)},
               {"shapes", report.shapes},
               {"tuned", benchmark.plan.tuned},
               {"chunks", benchmark.chunks},
               {"compute_ms", json_of(benchmark.compute)},
               {"rotating_ms", json_of(benchmark.rotating)},
               {"latency_ms", json_of(benchmark.latency)},
               {"streamed_ms",
                {{"pageable", benchmark.streamed_seconds * 1e3}, {"pinned", benchmark.streamed_pinned_seconds * 1e3}}},
               {"outputs_agree", benchmark.outputs_agree},
               {"samples_per_second", report.samples_per_second(benchmark.compute.median)},
               {"streamed_samples_per_second", report.samples_per_second(benchmark.streamed_seconds)},
               {"open_device_ms", report.device_seconds * 1e3},
               {"load_ms", report.load_seconds() * 1e3},
               {"setup_ms", benchmark.setup_seconds * 1e3},
               {"memory_bytes", memory_of(benchmark.plan)}};
  if (!report.steps.empty()) json["steps"] = json_of(report.steps);
  print(json);
}

void print_json(const Verification& verification) {
  const auto& divergence = verification.first_divergence;
  print({{"passed", verification.passed},
         {"tolerance", verification.tolerance},
         {"outputs", json_of(verification.outputs)},
         {"first_divergence", divergence ? json_of(*divergence) : Json()}});
}

}  // namespace kiln::cli
