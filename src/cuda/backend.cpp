#include "cuda/backend.h"

#include <unistd.h>

#include <charconv>

#include "cuda/cuda_backend.h"
#include "cuda/runtime/program.h"
#include "cuda/tune/tuner.h"

namespace kiln::cuda {

CudaBackend::CudaBackend(const Gpu& device, const Target& target, const std::shared_ptr<const SectionReader>& saved)
    : target_(target), library_(device, target, saved), general_(library_, saved.get()) {}

std::unique_ptr<Queue> CudaBackend::create_queue(std::optional<void*> stream) {
  if (stream) return std::make_unique<Stream>(library_.device(), static_cast<CUstream>(*stream));
  return std::make_unique<Stream>(library_.device());
}

KernelContext CudaBackend::context_for(const Graph& graph, const CompileOptions& options) {
  constants_.study(graph);
  return {target_, options.precision, options.mode == CompileOptions::Mode::kGeneral, &constants_};
}

std::shared_ptr<const Program> CudaBackend::load(const Selection& selection, const CompileOptions& options) {
  std::vector<StepInfo> descriptions;
  for (const Step& step : selection.plan.steps) {
    StepInfo info = describe(selection.plan, step);
    info.tactic = selection.tactics[descriptions.size()];
    info.device = device().kind;
    descriptions.push_back(std::move(info));
  }
  Layout layout = lay_out(selection.plan, selection.concurrency, target_);
  layout.separate_tensors = options.separate_tensors;
  return std::make_shared<const CudaProgram>(library_.device(), library_.load(selection.kernels, options.progress),
                                             std::move(layout), std::move(descriptions));
}

std::shared_ptr<const Program> CudaBackend::compile(const Graph& graph, const CompileOptions& options) {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<CompilePool> compilers = library_.compilers();
  const KernelContext context = context_for(graph, options);
  if (context.general) return load(general_.select(context, graph, options.progress), options);
  if (options.effort == 0 || !library_.device().is_present()) return load(select_by_cost(context, graph), options);
  return load(select_by_timing(context, graph, library_, options).selection, options);
}

void CudaBackend::prepare_general(const Graph& graph, const CompileOptions& options) {
  const std::scoped_lock lock(mutex_);
  KernelContext context = context_for(graph, options);
  context.general = true;
  general_.prepare(context, graph, options.progress);
}

void CudaBackend::save(std::span<const std::shared_ptr<const Program>> programs, SectionWriter& writer) const {
  const std::scoped_lock lock(mutex_);
  std::vector<const LoadedStep*> steps;
  for (const auto& program : programs) {
    for (const LoadedStep& step : dynamic_cast<const CudaProgram&>(*program).steps()) steps.push_back(&step);
  }
  library_.save(steps, general_.save(writer), writer);
}

std::shared_ptr<const Program> CudaBackend::restore(std::span<const std::byte> saved) {
  const std::scoped_lock lock(mutex_);
  return CudaProgram::restore(library_, saved);
}

bool gpu_present() {
  // The kernel module's device, or the one through which WSL lends a GPU.
  const bool has_device_file =
      access("/dev/nvidiactl", F_OK) == 0 || access("/usr/lib/wsl/lib/libcuda.so.1", F_OK) == 0;
  return has_device_file && !driver_sees_no_device();
}

DeviceInfo device_info(int ordinal) { return Gpu::get(ordinal).info(); }

std::shared_ptr<Backend> make_backend(int ordinal, const std::shared_ptr<const SectionReader>& saved) {
  const Gpu& device = Gpu::get(ordinal);
  return std::make_shared<CudaBackend>(device, device.target(), saved);
}

std::shared_ptr<Backend> make_backend_for(const std::string& architecture) {
  const Gpu& device = Gpu::absent(architecture);
  return std::make_shared<CudaBackend>(device, device.target(), nullptr);
}

bool lacks_fp16(const DeviceInfo& device) {
  Target target;
  if (device.target.starts_with("sm_"))
    std::from_chars(device.target.data() + 3, device.target.data() + device.target.size(), target.arch);
  return !target.uses_tensor_cores();
}

}  // namespace kiln::cuda
