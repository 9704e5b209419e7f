// The inside of a Context: a queue, and working memory for the shapes that it has run lately.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/pinned.h"
#include "engine/state.h"
#include "kiln/context.h"

namespace kiln {

class Session {
 public:
  static constexpr std::size_t kMostWorkspaces = 4;

  // All that a call with one set of shapes needs.
  struct Workspace {
    InputShapes shapes;
    Route route;
    std::vector<TensorType> outputs;  // For the whole batch.
    std::shared_ptr<void> reservation;
    // The plan's inputs and outputs on the device, for calls whose own cannot be bound. Allocated at the first.
    std::vector<std::shared_ptr<void>> buffers;
    Bindings staging;
    std::unique_ptr<Runner> runner;
  };

  // `make_room` is asked to free memory elsewhere when the limit leaves too little, and says whether it did.
  Session(std::shared_ptr<Engine::State> engine, std::optional<void*> stream, std::function<bool()> make_room = {});
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  const ModelInfo& model() const { return engine_->info.model; }
  Queue& queue() { return *queue_; }
  // Valid until the next call.
  Workspace& workspace(const InputShapes& shapes) { return workspace(shapes, engine_->info.precision); }
  bool holds_memory() const { return !workspaces_.empty(); }
  void release_memory();  // Waits for what is in flight. A call that has started can still be finished.

  void run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs);
  // The halves of run(). The tensors must stay as they are in between.
  void start(std::span<const Tensor> inputs, std::vector<Tensor>& outputs);
  void finish(std::vector<Tensor>& outputs);
  void enqueue(std::span<const DeviceTensor> inputs, std::span<const DeviceTensor> outputs);
  void wait();
  void cancel_on(std::stop_token token) { stop_ = std::move(token); }
  std::vector<double> profile(std::span<const Tensor> inputs);

 private:
  enum class Memory : std::uint8_t { kHost, kDevice };

  Workspace& workspace(const InputShapes& shapes, Precision precision);
  Workspace& add_workspace(const InputShapes& shapes, Precision precision);
  void settle();
  std::vector<Tensor> bind_host_inputs(std::span<const Tensor> inputs);
  void* stand_in(PinnedBuffer& buffer, const void* host, std::size_t bytes);
  void launch_from_host(Workspace& workspace, std::vector<Tensor>& outputs);
  std::optional<Fault> collect(std::vector<Tensor>& outputs);
  void allocate_staging(Workspace& workspace);
  void launch(Workspace& workspace, Memory memory);
  void launch_staged(Workspace& workspace, Memory memory);

  const std::shared_ptr<Engine::State> engine_;
  const std::function<bool()> make_room_;
  std::unique_ptr<Queue> queue_;
  // By port, for the caller's tensors that are in pageable memory.
  std::vector<PinnedBuffer> pinned_inputs_;
  std::vector<PinnedBuffer> pinned_outputs_;
  std::list<Workspace> workspaces_;  // The most recently used comes first.
  std::stop_token stop_;
  bool in_flight_ = false;
  std::optional<Fault> fault_;  // Of enqueued runs, until wait() reports it.
  // The current call's. They are members so that a warm call reuses their storage.
  InputShapes shapes_;
  Bindings bindings_;
  std::vector<Tensor> held_;  // Keeps alive what the bindings point into, other than the caller's tensors.
};

}  // namespace kiln
