// Each main primitive as a fold over its operands, for fused loops.
#pragma once

#include <cstdint>
#include <functional>

#include "cuda/generate/emitter.h"

namespace kiln::cuda {

bool is_depthwise(const Graph& graph, const Node& node);

// A depthwise convolution's constant weights as float32 [taps, channels].
WeightSource depthwise_weights(const KernelContext& context, const Tensor& weights);

// How a main node's work can be divided.
struct Workload {
  Shape items;             // The result's shape, less the axis of a softmax.
  std::int64_t depth = 1;  // The terms that fold into one result.
  bool packs = true;       // Whether an item may be several adjacent results.
  bool shares = true;      // Whether threads may share an item.
};

Workload workload_of(const Graph& graph, const Node& main);

// Takes the main node's result at a position. `owner` is the condition for this thread to store it.
using ResultSink = std::function<void(const Position& at, const Lanes& result, const std::string& owner)>;

// Writes the code for the item at `at`. It expects `part`, below `parts`, in scope.
void emit_main(Emitter& emitter, const Node& main, const Position& at, int width, int parts, const ResultSink& sink);

}  // namespace kiln::cuda
