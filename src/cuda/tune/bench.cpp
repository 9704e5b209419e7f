#include "cuda/tune/bench.h"

#include <algorithm>
#include <cmath>

#include "cuda/runtime/arguments.h"

namespace kiln::cuda {
namespace {

constexpr int kMaxRepeats = 12;

// As in kernels/samples.cuh.
struct SampleJob {
  enum class Kind : std::uint32_t { kBytes, kFloat16, kFloat32 };
  CUdeviceptr buffer;
  CUdeviceptr expected;
  CUdeviceptr sums;
  std::uint64_t count;
  Kind kind;
};

}  // namespace

Kernel Sampler::kernel() {
  const std::string source = std::string(R"(using Index = int;
#include "cuda/kernels/samples.cuh"
extern "C" __global__ void )") +
                             kEntryPoint + "(kiln::device::SampleJob job) { run_sample_job(job); }\n";
  return {.source = source, .launch = {.kernel = key_of_source(source)}};
}

Sampler::Sampler(Library& library)
    : device_(library.device()),
      stream_(device_),
      module_(library.load_modules(std::array{kernel()}).front()),
      sums_(device_.allocate(2 * sizeof(double))) {}

void Sampler::launch(CUdeviceptr address, CUdeviceptr expected, const Buffer& buffer) {
  constexpr int kThreads = 256;
  using Kind = SampleJob::Kind;
  const Kind kind = buffer.dtype == DType::kFloat16   ? Kind::kFloat16
                    : buffer.dtype == DType::kFloat32 ? Kind::kFloat32
                                                      : Kind::kBytes;
  SampleJob job{address, expected, address_of(sums_.get()), kind == Kind::kBytes ? buffer.bytes() : buffer.elements,
                kind};
  void* argument = &job;
  const auto blocks = std::min<std::uint64_t>(job.count / kThreads + 1, 1024);
  const Gpu::Scope scope(device_);
  KILN_CUDA(cuLaunchKernel, module_->function, blocks, 1, 1, kThreads, 1, 1, 0, stream_.handle(), &argument, nullptr);
}

void Sampler::fill(CUdeviceptr address, const Buffer& buffer) { launch(address, 0, buffer); }

double Sampler::error(CUdeviceptr address, CUdeviceptr expected, const Buffer& buffer) {
  std::array<double, 2> sums{};
  stream_.upload(sums_.get(), sums.data(), sizeof(sums));
  launch(address, expected, buffer);
  stream_.download(sums.data(), sums_.get(), sizeof(sums));
  stream_.wait();
  return sums[0] == 0 ? 0 : std::sqrt(sums[0] / sums[1]);
}

StepBench::StepBench(Sampler& sampler, const KernelContext& context, const StepPlan& plan, const Step& step,
                     std::span<const LoadedStep> reference)
    : sampler_(sampler),
      plan_(plan),
      overlap_(context.target.overlaps_launches()),
      faults_(sampler.device().allocate(kMaxRepeats * sizeof(int))),
      addresses_(plan.buffers.size()) {
  for (const LoadedStep& part : reference) {
    for (const int buffer : buffers_of(part.launch)) allocate(buffer);
  }
  run_on_noise(reference);
  for (const Write& write : step.writes) {
    const int buffer = write.view.buffer;
    if (expected_.contains(buffer)) continue;
    expected_[buffer] = buffers_.extract(buffer).mapped();
    allocate(buffer);
    sampler_.fill(addresses_[buffer], plan_.buffers[buffer]);
  }
}

void StepBench::allocate(int buffer) {
  if (buffers_.contains(buffer)) return;
  buffers_[buffer] = sampler_.device().allocate(plan_.buffers[buffer].bytes());
  addresses_[buffer] = address_of(buffers_[buffer].get());
}

LaunchGraph StepBench::graph_of(std::vector<const LoadedStep*> steps) {
  return {sampler_.device(), overlap_, std::move(steps), {}, addresses_, address_of(faults_.get())};
}

void StepBench::run_on_noise(std::span<const LoadedStep> steps) {
  for (const auto& [buffer, memory] : buffers_) sampler_.fill(addresses_[buffer], plan_.buffers[buffer]);
  const LaunchGraph graph = graph_of(pointers_to(steps));
  graph.launch(sampler_.stream());
  sampler_.stream().wait();
}

double StepBench::microseconds(const LoadedStep& step, double guess) {
  const int repeats = std::clamp(static_cast<int>(300 / guess), 1, kMaxRepeats);
  return 1e6 * graph_of(std::vector(repeats, &step)).time(sampler_.stream(), 400e-6) / repeats;
}

double StepBench::error(const LoadedStep& step) {
  run_on_noise({&step, 1});
  double worst = 0;
  for (const auto& [buffer, expected] : expected_) {
    const double error = sampler_.error(addresses_[buffer], address_of(expected.get()), plan_.buffers[buffer]);
    if (std::isnan(error) || error > worst) worst = error;
  }
  return worst;
}

PlanBench::PlanBench(Sampler& sampler, const KernelContext& context, const StepPlan& plan, Concurrency concurrency)
    : sampler_(sampler),
      layout_(lay_out(plan, concurrency, context.target)),
      workspace_(sampler.device(), layout_),
      faults_(sampler.device().allocate(plan.steps.size() * sizeof(int))) {
  for (std::size_t index = 0; index < plan.buffers.size(); ++index) {
    const Buffer& buffer = plan.buffers[index];
    if (buffer.kind == Buffer::Kind::kArena) continue;
    workspace_.addresses[index] =
        address_of(workspace_.memory.emplace_back(sampler.device().allocate(buffer.bytes())).get());
    sampler.fill(workspace_.addresses[index], buffer);
  }
}

double PlanBench::microseconds(std::vector<const LoadedStep*> steps) {
  const LaunchGraph graph(sampler_.device(), layout_.overlap, std::move(steps), layout_.waits, workspace_.addresses,
                          address_of(faults_.get()));
  return 1e6 * graph.time(sampler_.stream(), 3e-3);
}

}  // namespace kiln::cuda
