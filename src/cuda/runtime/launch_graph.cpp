#include "cuda/runtime/launch_graph.h"

#include <algorithm>

#include "cuda/runtime/arguments.h"

namespace kiln::cuda {

template <class Use>
void LaunchGraph::with_parameters(std::size_t index, Use use) const {
  const LoadedStep& step = *steps_[index];
  std::vector<std::uint64_t> words =
      encode_arguments(step, buffers_, faults_ + index * sizeof(int), prefetches_[index], backwards_[index]);
  void* argument = words.data();
  const Launch& launch = step.launch;
  use(CUDA_KERNEL_NODE_PARAMS{.func = step.module->function,
                              .gridDimX = launch.grid[0],
                              .gridDimY = launch.grid[1],
                              .gridDimZ = launch.grid[2],
                              .blockDimX = launch.threads,
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = launch.shared_bytes,
                              .kernelParams = &argument});
}

LaunchGraph::LaunchGraph(const Gpu& device, bool overlap, std::vector<const LoadedStep*> steps,
                         const std::vector<std::vector<int>>& waits, std::vector<CUdeviceptr> buffers,
                         CUdeviceptr faults)
    : device_(device),
      steps_(std::move(steps)),
      buffers_(std::move(buffers)),
      faults_(faults),
      prefetches_(steps_.size()),
      backwards_(steps_.size()),
      users_(buffers_.size()),
      nodes_(steps_.size()) {
  for (std::size_t index = 1; index < steps_.size(); ++index) {
    backwards_[index] = !backwards_[waits.empty() || waits[index].empty() ? index - 1 : waits[index].back()];
    if (!steps_[index]->weights.empty()) prefetches_[index - 1] = steps_[index]->weights.front().get();
  }
  const Gpu::Scope scope(device);
  CUgraph graph = nullptr;
  KILN_CUDA(cuGraphCreate, &graph, 0);
  graph_ = device.own(graph, driver().cuGraphDestroy);

  CUgraphEdgeData edge{};
  if (overlap)
    edge = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  for (std::size_t index = 0; index < steps_.size(); ++index) {
    CUgraphNode& node = nodes_[index];
    with_parameters(index, [&](const CUDA_KERNEL_NODE_PARAMS& parameters) {
      KILN_CUDA(cuGraphAddKernelNode, &node, graph, nullptr, 0, &parameters);
    });
    const Launch& launch = steps_[index]->launch;
    if (launch.cluster > 1) {
      const CUlaunchAttributeValue cluster{.clusterDim = {1, 1, launch.cluster}};
      KILN_CUDA(cuGraphKernelNodeSetAttribute, node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &cluster);
    }
    const auto wait_for = [&](std::size_t earlier) {
      KILN_CUDA(cuGraphAddDependencies, graph, &nodes_[earlier], &node, &edge, 1);
    };
    if (!waits.empty()) std::ranges::for_each(waits[index], wait_for);
    if (waits.empty() && index > 0) wait_for(index - 1);
    for (const int buffer : buffers_of(launch)) users_[buffer].push_back(index);
  }
  CUgraphExec executable = nullptr;
  KILN_CUDA(cuGraphInstantiate, &executable, graph, 0);
  executable_ = device.own(executable, driver().cuGraphExecDestroy);
}

void LaunchGraph::rebind(const std::vector<CUdeviceptr>& buffers) {
  if (buffers == buffers_) return;
  stale_.clear();
  for (std::size_t buffer = 0; buffer < buffers.size(); ++buffer) {
    if (buffers[buffer] != buffers_[buffer]) stale_.insert(stale_.end(), users_[buffer].begin(), users_[buffer].end());
  }
  std::ranges::sort(stale_);
  stale_.erase(std::ranges::unique(stale_).begin(), stale_.end());
  buffers_ = buffers;
  const Gpu::Scope scope(device_);
  for (const std::size_t index : stale_) {
    with_parameters(index, [&](const CUDA_KERNEL_NODE_PARAMS& parameters) {
      KILN_CUDA(cuGraphExecKernelNodeSetParams, executable_.get(), nodes_[index], &parameters);
    });
  }
}

void LaunchGraph::launch(Stream& stream) const {
  const Gpu::Scope scope(device_);
  KILN_CUDA(cuGraphLaunch, executable_.get(), stream.handle());
}

double LaunchGraph::time(Stream& stream, double budget) const {
  constexpr int kRounds = 3;
  launch(stream);
  double best = stream.time([&] { launch(stream); });
  if (best > budget) return best;
  const int launches = std::clamp(static_cast<int>(budget / kRounds / best), 1, 50);
  for (int round = 0; round < kRounds; ++round) {
    // This one keeps the GPU busy while the host enqueues the rest.
    launch(stream);
    const double seconds = stream.time([&] {
      for (int i = 0; i < launches; ++i) launch(stream);
    });
    best = round == 0 ? seconds / launches : std::min(best, seconds / launches);
  }
  return best;
}

}  // namespace kiln::cuda
