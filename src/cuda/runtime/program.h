#pragma once

#include <memory>
#include <vector>

#include "cuda/runtime/launch_graph.h"
#include "plan/schedule.h"

namespace kiln::cuda {

// Where a program's buffers lie, and what its steps wait for.
struct Layout {
  struct Place {
    Buffer::Kind kind{};
    int port = 0;
    std::size_t offset = 0;  // In the arena.
    std::size_t bytes = 0;   // 0 if no step touches it.
  };
  std::vector<Place> places;
  std::vector<std::vector<int>> waits;
  std::size_t arena_bytes = 0;
  bool overlap = false;
  bool separate_tensors = false;
};

Layout lay_out(const StepPlan& plan, Concurrency concurrency, const Target& target);

// A layout's arena, and an address for each buffer in it.
struct Workspace {
  Workspace(const Gpu& device, const Layout& layout);

  std::vector<Memory> memory;
  std::vector<CUdeviceptr> addresses;
};

std::vector<const LoadedStep*> pointers_to(std::span<const LoadedStep> steps);

class CudaProgram : public Program, public std::enable_shared_from_this<CudaProgram> {
 public:
  CudaProgram(const Gpu& device, std::vector<LoadedStep> steps, Layout layout, std::vector<StepInfo> descriptions);
  static std::shared_ptr<const CudaProgram> restore(Library& library, std::span<const std::byte> saved);

  const PlanInfo& info() const override { return info_; }
  std::unique_ptr<Runner> create_runner() const override;
  std::vector<std::byte> save() const override;

  const Gpu& device() const { return device_; }
  const std::vector<LoadedStep>& steps() const { return steps_; }
  const Layout& layout() const { return layout_; }

 private:
  const Gpu& device_;
  std::vector<LoadedStep> steps_;
  Layout layout_;
  PlanInfo info_;
};

}  // namespace kiln::cuda
