// A static graph as fused steps that read and write views of buffers. Nothing here needs a device.
//
//   fuse          groups nodes into stages              fusion.h
//   make_plan     gives every stored value a view       storage.cpp
//   merge_*       joins steps, as the tuner decides     merge.h
//   schedule      orders them and lays out the arena    schedule.h
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "graph/graph.h"
#include "plan/backend.h"

namespace kiln {

// At most one main node (a convolution, a pool, a reduction), with the light nodes that feed and follow it.
struct Stage {
  std::optional<NodeId> main;
  std::vector<NodeId> nodes;     // In graph order. Empty for a copy.
  std::vector<ValueId> results;  // One, unless the main node has several.
};

struct Buffer {
  enum class Kind : std::uint8_t { kInput, kOutput, kArena };
  Kind kind = Kind::kArena;
  int port = 0;
  DType dtype{};  // float16 may stand for float32.
  std::int64_t elements = 0;

  std::size_t bytes() const { return elements * size_of(dtype); }
};

// Where a value's elements lie in a buffer. The offset and strides count elements.
struct View {
  int buffer = 0;
  std::int64_t offset = 0;
  Ints strides;
};

struct Write {
  ValueId value = 0;
  View view;
  ValueId into = 0;  // The value that `view` is part of: `value` itself, except in a copy.
};

// One kernel launch.
struct Step {
  enum class Form : std::uint8_t {
    kSingle,
    kSiblings,  // Convolutions that read the same windows of the same input.
    kChain,     // Each stage's main node reads the result of the stage before.
  };
  Form form = Form::kSingle;
  std::vector<Stage> stages;
  std::vector<ValueId> reads;  // Constants are not listed.
  std::vector<Write> writes;
};

struct StepPlan {
  const Graph* graph = nullptr;
  std::vector<Step> steps;  // In an order in which they can run.
  std::vector<Buffer> buffers;
  std::vector<std::optional<View>> views;  // By value. Empty for constants and for values inside a stage.
  // By value: the values whose memory it is made of, for a concat, slice or reshape that needs no step.
  std::vector<std::vector<ValueId>> aliases;

  const View& view(ValueId value) const { return *views[value]; }
  DType stored_type(const View& view) const { return buffers[view.buffer].dtype; }
};

// Whether a convolution multiplies in float16.
using HalfPredicate = std::function<bool(const Node&)>;

StepPlan make_plan(const Graph& graph, const HalfPredicate& computes_in_half);

// The stored values that the stages' nodes read from outside themselves.
std::vector<ValueId> reads_of(const Graph& graph, const std::vector<Stage>& stages);

// Leaves the tactic and the device to the back end.
StepInfo describe(const StepPlan& plan, const Step& step);

}  // namespace kiln
