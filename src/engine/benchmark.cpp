#include "kiln/benchmark.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <functional>
#include <numeric>

#include "engine/conversion.h"
#include "engine/session.h"
#include "kiln/pipeline.h"

namespace kiln {
namespace {

// The shares of a benchmark's time.
constexpr double kLatencyShare = 0.1;
constexpr double kWarmUpShare = 0.1;
constexpr double kComputeShare = 0.3;   // Twice: with the same buffers, and with rotating ones.
constexpr double kStreamedShare = 0.1;  // Twice: from pageable memory, and from pinned.

constexpr std::size_t kBufferSets = 3;
constexpr std::size_t kFewestSamples = 3;
constexpr double kRoundsWanted = 10;
constexpr double kMostCallsInRound = 100;

double seconds_of(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double sum_of(const std::vector<double>& samples) { return std::accumulate(samples.begin(), samples.end(), 0.0); }

// Each sample is the seconds for `calls` calls.
Timing timing_of(std::vector<double> samples, std::size_t calls) {
  for (double& sample : samples) sample /= static_cast<double>(calls);
  std::ranges::sort(samples);
  const std::size_t count = samples.size();
  const auto percentile = [&](std::size_t percent) { return samples[(count * percent + 99) / 100 - 1]; };
  return {.min = samples.front(),
          .median = std::midpoint(samples[(count - 1) / 2], samples[count / 2]),
          .mean = sum_of(samples) / static_cast<double>(count),
          .p90 = percentile(90),
          .p95 = percentile(95),
          .p99 = percentile(99),
          .max = samples.back(),
          .calls = count * calls};
}

// Repeats `work` for about `seconds`, and gives the time of each. `between` comes before each, and is not timed.
std::vector<double> repeat(double seconds, const std::function<void()>& work,
                           const std::function<void()>& between = {}) {
  std::vector<double> samples;
  double spent = 0;
  while (spent < seconds || samples.size() < kFewestSamples) {
    if (between) between();
    spent += samples.emplace_back(seconds_of(work));
  }
  return samples;
}

bool are_identical(std::span<const Tensor> a, std::span<const Tensor> b) {
  return std::ranges::equal(a, b, [](const Tensor& x, const Tensor& y) {
    return x.type() == y.type() && (x.size() == 0 || std::memcmp(x.data(), y.data(), x.bytes().size()) == 0);
  });
}

// A call's tensors on the device. They are new, so what the outputs hold can only have come from calls given them.
struct BufferSet {
  BufferSet(Queue& queue, std::span<const Tensor> host_inputs, std::span<const Tensor> host_outputs) {
    const auto allocate = [&](const TensorType& type) {
      return DeviceTensor{type, memory.emplace_back(queue.allocate(std::max<std::size_t>(type.byte_size(), 1))).get()};
    };
    for (const Tensor& input : host_inputs) {
      queue.upload(inputs.emplace_back(allocate(input.type())).data, input.data(), input.bytes().size());
    }
    for (const Tensor& output : host_outputs) outputs.push_back(allocate(output.type()));
    queue.wait();
  }

  std::vector<Tensor> download(Queue& queue) const {
    std::vector<Tensor> tensors;
    for (const DeviceTensor& output : outputs) {
      queue.download(tensors.emplace_back(output.type).data(), output.data, output.type.byte_size());
    }
    queue.wait();
    return tensors;
  }

  std::vector<std::shared_ptr<void>> memory;
  std::vector<DeviceTensor> inputs;
  std::vector<DeviceTensor> outputs;
};

// All of a benchmark that one context can do.
Benchmark time_context(const Engine& engine, std::span<const Tensor> inputs, double seconds) {
  std::vector<BufferSet> sets;  // Outlives the session, which waits for what is in flight.
  std::optional<Session> session;
  std::vector<Tensor> answer;
  Benchmark result;
  const double first_call = seconds_of([&] { session.emplace(engine.state(), std::nullopt).run(inputs, answer); });
  result.latency = timing_of(repeat(kLatencyShare * seconds, [&] { session->run(inputs, answer); }), 1);
  result.setup_seconds = std::max(first_call - result.latency.median, 0.0);

  std::vector<Tensor> converted;
  for (const Tensor& input : inputs)
    converted.push_back(with_input_type(session->model().inputs[converted.size()], input));
  while (sets.size() < kBufferSets) sets.emplace_back(session->queue(), converted, answer);
  std::size_t current = 0;
  std::size_t calls = 1;
  const auto round = [&](std::size_t stride) {
    for (std::size_t i = 0; i < calls; ++i) {
      current = (current + stride) % sets.size();
      session->enqueue(sets[current].inputs, sets[current].outputs);
    }
    session->wait();
  };
  const double one_call = timing_of(repeat(kWarmUpShare * seconds, [&] { round(1); }), calls).median;
  calls =
      static_cast<std::size_t>(std::clamp(kComputeShare * seconds / kRoundsWanted / one_call, 1.0, kMostCallsInRound));
  // The two kinds of round take turns, so that a drifting clock rate does not pass for a difference between them.
  std::vector<double> rotating;
  const auto rotate = [&] { rotating.push_back(seconds_of([&] { round(1); })); };
  result.compute = timing_of(repeat(kComputeShare * seconds, [&] { round(0); }, rotate), calls);
  result.rotating = timing_of(rotating, calls);

  result.outputs = sets[current].download(session->queue());
  result.outputs_agree = std::ranges::all_of(
      sets, [&](const BufferSet& set) { return are_identical(set.download(session->queue()), answer); });
  const Route& route = session->workspace(shapes_of(inputs)).route;
  result.plan = route.plan->summary;
  result.chunks = route.whole() ? 1 : ceil_div(route.batch, route.chunk);
  return result;
}

// Seconds for each batch, from an empty pipeline to an empty one. Leaves the last batch's `outputs`.
double stream(Pipeline& pipeline, std::span<const Tensor> inputs, double seconds, std::vector<Tensor>& outputs) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  std::size_t batches = 0;
  const double took = seconds_of([&] {
    for (; batches <= pipeline.depth() || std::chrono::steady_clock::now() < end; ++batches) {
      if (pipeline.size() >= pipeline.depth()) outputs = pipeline.pop();
      pipeline.push(inputs);
    }
    while (pipeline.size() > 0) outputs = pipeline.pop();
  });
  return took / static_cast<double>(batches);
}

}  // namespace

double open_device(const RuntimeOptions& runtime) {
  return seconds_of([&] { open_backend(runtime, nullptr, ""); });
}

Benchmark benchmark(const Engine& engine, std::span<const Tensor> inputs, double seconds) {
  Benchmark result = time_context(engine, inputs, seconds);
  std::vector<Tensor> pinned;
  for (const Tensor& input : inputs) {
    std::ranges::copy(input.bytes(), pinned.emplace_back(pinned_tensor(engine, input.type())).bytes().begin());
  }
  Pipeline pipeline(engine);
  std::vector<Tensor> outputs;
  const auto time_stream = [&](std::span<const Tensor> source) {
    const double each = stream(pipeline, source, kStreamedShare * seconds, outputs);
    result.outputs_agree &= are_identical(outputs, result.outputs);
    return each;
  };
  stream(pipeline, inputs, 0, outputs);  // Allocates all that the timed batches use.
  result.streamed_seconds = time_stream(inputs);
  result.streamed_pinned_seconds = time_stream(pinned);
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
