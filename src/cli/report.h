// What the commands print on standard output: as text in report_text.cpp, and as JSON in report_json.cpp.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kiln/benchmark.h"
#include "kiln/verify.h"

namespace kiln::cli {

struct Inspection {
  ModelInfo model;
  std::optional<EngineInfo> engine;
};

struct BenchReport {
  EngineInfo engine;
  Shapes shapes;
  double device_seconds = 0;
  double engine_seconds = 0;
  Benchmark benchmark;
  std::vector<StepTime> steps;  // With --profile.
  std::int64_t batch = 1;

  double load_seconds() const { return engine_seconds + benchmark.setup_seconds; }
  double samples_per_second(double batch_seconds) const { return static_cast<double>(batch) / batch_seconds; }
};

void print_built(const std::string& path, const EngineInfo& engine, double seconds);
void print_outputs(const std::vector<PortInfo>& ports, const std::vector<Tensor>& outputs);

void print_text(const Inspection& inspection);
void print_text(const BenchReport& report);
void print_text(const Verification& verification);

void print_json(const Inspection& inspection);
void print_json(const BenchReport& report);
void print_json(const Verification& verification);

}  // namespace kiln::cli
