// The code that runs a step, and the tactics that make it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cpu/grouping.h"
#include "cpu/weights.h"
#include "reference/routine.h"

namespace kiln::cpu {

using reference::Buffers;

struct Kernel {
  std::string tactic;
  std::vector<ValueId> operands;  // What Buffers::operands must point to.
  std::size_t scratch_bytes = 0;  // For all threads together.
  // Each runner calls a copy of its own, so it may keep state.
  std::function<void(const Buffers&)> run;
  std::shared_ptr<const PackedWeights> weights;
};

struct Context {
  const Graph& graph;
  WeightCache& weights;
  int threads;
};

// A tactic gives nothing for a group that it cannot run well.
using Tactic = std::optional<Kernel> (*)(const Group&, const Context&);

std::optional<Kernel> winograd_kernel(const Group& group, const Context& context);
std::optional<Kernel> onednn_kernel(const Group& group, const Context& context);
std::optional<Kernel> vector_kernel(const Group& group, const Context& context);
std::optional<Kernel> reference_kernel(const Group& group, const Context& context);  // For any node alone.

// Shares a routine's tasks among the threads, if there is enough work.
Kernel threaded(std::string tactic, std::vector<ValueId> operands, reference::Routine routine, int threads);

// What reference::prepare needs to know of a node.
class NodeSignature {
 public:
  NodeSignature(const Graph& graph, const Node& node);
  reference::Signature get() const { return {operands_, results_}; }

 private:
  std::vector<Tensor> operands_;
  std::vector<TensorType> results_;
};

// A convolution's weights, which may be float16, or null if they are not constant.
const Tensor* constant_weights(const Graph& graph, const Node& convolution);

}  // namespace kiln::cpu
