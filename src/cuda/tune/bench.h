// Runs steps on noise, to time them and to check one against another.
#pragma once

#include <span>
#include <vector>

#include "cuda/generate/context.h"
#include "cuda/runtime/program.h"

namespace kiln::cuda {

// Fills and compares buffers on the device.
class Sampler {
 public:
  explicit Sampler(Library& library);
  static Kernel kernel();

  const Gpu& device() const { return device_; }
  Stream& stream() { return stream_; }
  void fill(CUdeviceptr address, const Buffer& buffer);
  // The relative L2 error, over the elements of `expected` that no longer hold the noise.
  double error(CUdeviceptr address, CUdeviceptr expected, const Buffer& buffer);

 private:
  void launch(CUdeviceptr address, CUdeviceptr expected, const Buffer& buffer);

  const Gpu& device_;
  Stream stream_;
  std::shared_ptr<const Module> module_;
  Memory sums_;
};

// Memory of its own for the buffers that some steps of a plan touch.
class StepBench {
 public:
  // `reference` does the work of `step` in a way that can be trusted. It may leave out some results.
  StepBench(Sampler& sampler, const KernelContext& context, const StepPlan& plan, const Step& step,
            std::span<const LoadedStep> reference);

  // As one of many in a row, which is how steps run in a plan. `guess` is in microseconds.
  double microseconds(const LoadedStep& step, double guess);
  double error(const LoadedStep& step);

 private:
  void allocate(int buffer);
  void run_on_noise(std::span<const LoadedStep> steps);
  LaunchGraph graph_of(std::vector<const LoadedStep*> steps);

  Sampler& sampler_;
  const StepPlan& plan_;
  bool overlap_;
  Memory faults_;
  std::map<int, Memory> buffers_;
  std::map<int, Memory> expected_;
  std::vector<CUdeviceptr> addresses_;
};

// A whole plan, with noise for its inputs.
class PlanBench {
 public:
  PlanBench(Sampler& sampler, const KernelContext& context, const StepPlan& plan, Concurrency concurrency);
  double microseconds(std::vector<const LoadedStep*> steps);

 private:
  Sampler& sampler_;
  Layout layout_;
  Workspace workspace_;
  Memory faults_;
};

}  // namespace kiln::cuda
