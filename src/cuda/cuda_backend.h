// The back end as a class, for tests that choose tactics or the target themselves. Others use backend.h.
#pragma once

#include <memory>
#include <mutex>

#include "cuda/tune/general.h"
#include "plan/backend.h"

namespace kiln::cuda {

class CudaBackend : public Backend {
 public:
  CudaBackend(const Gpu& device, const Target& target, const std::shared_ptr<const SectionReader>& saved);

  const DeviceInfo& device() const override { return library_.device().info(); }
  std::unique_ptr<Queue> create_queue(std::optional<void*> stream) override;
  std::shared_ptr<const Program> compile(const Graph& graph, const CompileOptions& options) override;
  void prepare_general(const Graph& graph, const CompileOptions& options) override;
  void save(std::span<const std::shared_ptr<const Program>> programs, SectionWriter& writer) const override;
  std::shared_ptr<const Program> restore(std::span<const std::byte> saved) override;

 protected:
  KernelContext context_for(const Graph& graph, const CompileOptions& options);
  std::shared_ptr<const Program> load(const Selection& selection, const CompileOptions& options);

 private:
  mutable std::mutex mutex_;
  Target target_;
  ConstantFacts constants_;
  Library library_;
  GeneralKernels general_;
};

}  // namespace kiln::cuda
