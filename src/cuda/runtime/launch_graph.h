#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cuda/runtime/library.h"

namespace kiln::cuda {

// Steps as one CUDA graph. Where the GPU allows, each starts before those that it waits for have finished.
class LaunchGraph {
 public:
  // The steps must outlive it. Empty `waits` put them in sequence. `faults` has an int for each step.
  LaunchGraph(const Gpu& device, bool overlap, std::vector<const LoadedStep*> steps,
              const std::vector<std::vector<int>>& waits, std::vector<CUdeviceptr> buffers, CUdeviceptr faults);

  // Updates only the steps that touch a buffer which has moved. Launches already enqueued are not affected.
  void rebind(const std::vector<CUdeviceptr>& buffers);
  void launch(Stream& stream) const;
  // Seconds for one launch among many back to back, from spending about `budget` seconds.
  double time(Stream& stream, double budget) const;

 private:
  template <class Use>
  void with_parameters(std::size_t index, Use use) const;

  const Gpu& device_;
  std::vector<const LoadedStep*> steps_;
  std::vector<CUdeviceptr> buffers_;
  CUdeviceptr faults_;
  std::vector<const Weights*> prefetches_;       // By step.
  std::vector<bool> backwards_;                  // By step: the opposite of the step that it follows.
  std::vector<std::vector<std::size_t>> users_;  // By buffer.
  std::vector<std::size_t> stale_;               // Of rebind(), which reuses its storage.
  std::vector<CUgraphNode> nodes_;
  std::shared_ptr<CUgraph_st> graph_;
  std::shared_ptr<CUgraphExec_st> executable_;
};

}  // namespace kiln::cuda
