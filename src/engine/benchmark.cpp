#include "kiln/benchmark.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "engine/conversion.h"
#include "engine/session.h"

namespace kiln {
namespace {

// The shares of a benchmark's time.
constexpr double kLatencyShare = 0.3;
constexpr double kWarmUpShare = 0.1;
constexpr double kComputeShare = 0.6;

constexpr std::size_t kFewestSamples = 3;
constexpr double kRoundsWanted = 10;
constexpr double kMostCallsInRound = 100;

double seconds_of(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Repeats `work`, which makes `calls` calls, for about `seconds`.
Timing time_calls(double seconds, std::size_t calls, const auto& work) {
  std::vector<double> samples;
  double spent = 0;
  while (spent < seconds || samples.size() < kFewestSamples) {
    const double took = seconds_of(work);
    spent += took;
    samples.push_back(took / static_cast<double>(calls));
  }
  std::ranges::sort(samples);
  const std::size_t count = samples.size();
  const auto percentile = [&](std::size_t percent) { return samples[(count * percent + 99) / 100 - 1]; };
  return {.min = samples.front(),
          .median = std::midpoint(samples[(count - 1) / 2], samples[count / 2]),
          .mean = spent / static_cast<double>(count * calls),
          .p90 = percentile(90),
          .p95 = percentile(95),
          .p99 = percentile(99),
          .max = samples.back(),
          .calls = count * calls};
}

}  // namespace

Benchmark benchmark(const Engine& engine, std::span<const Tensor> inputs, double seconds) {
  std::vector<std::shared_ptr<void>> buffers;  // Outlives the session, which waits for what is in flight.
  Session session(engine.state(), std::nullopt);
  Benchmark result;
  session.run(inputs, result.outputs);
  result.latency = time_calls(kLatencyShare * seconds, 1, [&] { session.run(inputs, result.outputs); });

  // New buffers, so that the outputs returned can only have come from the timed calls.
  Queue& queue = session.queue();
  const auto allocate = [&](const TensorType& type) {
    return DeviceTensor{type, buffers.emplace_back(queue.allocate(std::max<std::size_t>(type.byte_size(), 1))).get()};
  };
  std::vector<DeviceTensor> device_inputs;
  std::vector<DeviceTensor> device_outputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor input = with_input_type(session.model().inputs[i], inputs[i]);
    queue.upload(device_inputs.emplace_back(allocate(input.type())).data, input.data(), input.bytes().size());
    queue.wait();
  }
  device_outputs.reserve(result.outputs.size());
  for (const Tensor& output : result.outputs) device_outputs.push_back(allocate(output.type()));

  std::size_t calls = 1;
  const auto round = [&] {
    for (std::size_t i = 0; i < calls; ++i) session.enqueue(device_inputs, device_outputs);
    session.wait();
  };
  const double one_call = time_calls(kWarmUpShare * seconds, calls, round).median;
  calls =
      static_cast<std::size_t>(std::clamp(kComputeShare * seconds / kRoundsWanted / one_call, 1.0, kMostCallsInRound));
  result.compute = time_calls(kComputeShare * seconds, calls, round);

  for (std::size_t i = 0; i < result.outputs.size(); ++i) {
    queue.download(result.outputs[i].data(), device_outputs[i].data, result.outputs[i].bytes().size());
  }
  queue.wait();
  const Route& route = session.workspace(shapes_of(inputs)).route;
  result.plan = route.plan->summary;
  result.chunks = route.whole() ? 1 : ceil_div(route.batch, route.chunk);
  return result;
}

std::vector<StepTime> profile(const Engine& engine, std::span<const Tensor> inputs) {
  Session session(engine.state(), std::nullopt);
  const std::vector<double> seconds = session.profile(inputs);
  const std::vector<StepInfo>& steps = session.workspace(shapes_of(inputs)).route.plan->summary.steps;
  ensure(seconds.size() == steps.size(), "a profile has a time for each step");

  const DeviceInfo& device = engine.info().device;
  // Tensor cores do TF32 at half their FP16 rate, and the FMA units are slower again.
  const double flops_per_second = device.fp16_flops_per_second / (engine.info().precision == Precision::kFp16 ? 1 : 2);
  const auto at_rate = [](double amount, double rate) { return rate > 0 ? amount / rate : 0; };
  std::vector<StepTime> times;
  times.reserve(steps.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    times.push_back(
        {steps[i], seconds[i],
         std::max(at_rate(steps[i].flops, flops_per_second), at_rate(steps[i].bytes, device.bytes_per_second))});
  }
  return times;
}

}  // namespace kiln
