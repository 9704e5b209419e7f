#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "kiln/engine.h"

namespace kiln {

// An uninitialised tensor in page-locked memory, which the engine's device reads and writes with no copy on the host.
// It is slow to allocate, so reuse it.
Tensor pinned_tensor(const Engine& engine, TensorType type);

// Runs a stream of batches from host memory, several at a time, so that one's copies overlap another's arithmetic.
// For one thread at a time. Lists of tensors are in the order of the model's ports.
class Pipeline {
 public:
  static constexpr int kUsualDepth = 4;

  // Each of the `depth` batches in flight takes the memory of a Context.
  explicit Pipeline(const Engine& engine, int depth = kUsualDepth);
  ~Pipeline();
  Pipeline(Pipeline&&) noexcept;
  Pipeline& operator=(Pipeline&&) noexcept;

  // Starts a batch, whose elements must not change until it is popped. If depth() are in flight, first waits for the
  // oldest and keeps its outputs.
  void push(std::span<const Tensor> inputs);
  // Waits for the oldest batch, and gives what Context::run would have: its outputs, or its Error.
  std::vector<Tensor> pop();

  std::size_t size() const;   // Batches pushed and not yet popped.
  std::size_t depth() const;  // 1 on the CPU. Falls if the memory limit has no room for as many.

 private:
  class Lanes;
  std::unique_ptr<Lanes> lanes_;
};

}  // namespace kiln
