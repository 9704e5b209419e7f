#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "kiln/engine.h"

namespace kiln {

// Seconds for one call.
struct Timing {
  double min = 0;
  double median = 0;
  double mean = 0;
  double p90 = 0;
  double p95 = 0;
  double p99 = 0;
  double max = 0;
  std::size_t calls = 0;
};

struct Benchmark {
  // From inputs on the device to outputs there: rounds of back-to-back calls on one stream, by the wall clock.
  Timing compute;
  // The same, with other device buffers on each call. Its rounds alternate with those of `compute`.
  Timing rotating;
  // Single calls from host memory to host memory.
  Timing latency;
  // Seconds for each batch through a Pipeline, from pageable and from pinned inputs.
  double streamed_seconds = 0;
  double streamed_pinned_seconds = 0;
  // What a new context and its first call take, beyond the median of `latency`.
  double setup_seconds = 0;
  bool outputs_agree = false;  // Whether all these ways of calling gave the same bytes.
  PlanSummary plan;
  std::size_t chunks = 1;       // How many times the plan runs in a call.
  std::vector<Tensor> outputs;  // Of the last call timed for `compute`.
};

// Starts the device's driver and context, as the first engine on it otherwise does. Returns the seconds taken.
double open_device(const RuntimeOptions& runtime);

Benchmark benchmark(const Engine& engine, std::span<const Tensor> inputs, double seconds);

struct StepTime {
  StepInfo step;
  double seconds = 0;
  double floor_seconds =
      0;  // The longer of its arithmetic and its traffic at the device's nominal rates; 0 if unknown.
};

// Times each step of the plan for these inputs on its own.
std::vector<StepTime> profile(const Engine& engine, std::span<const Tensor> inputs);

}  // namespace kiln
