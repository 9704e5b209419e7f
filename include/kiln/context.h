#pragma once

#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include "kiln/engine.h"
#include "kiln/inputs.h"

namespace kiln {

class Session;

// A dense row-major array in the memory of the engine's device.
struct DeviceTensor {
  TensorType type;
  void* data = nullptr;
};

// The working memory to run an engine in, for one thread at a time. Contexts share their engine's weights and plans.
// Lists of tensors are in the order of the model's ports.
class Context {
 public:
  // `stream` is the caller's CUstream or cudaStream_t. Without one, the context makes its own.
  explicit Context(const Engine& engine, std::optional<void*> stream = {});
  ~Context();
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;

  // Host tensors in and out, converted as by arrange_inputs. After an FP16 overflow, answers in FP32.
  NamedTensors run(const NamedTensors& inputs);
  // The same, writing into those of `outputs` that already have the right type and shape, and replacing the others.
  void run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs);

  // Also plans for these shapes, so that the first call with them is as quick as the rest.
  std::vector<TensorType> output_types(const std::vector<Shape>& input_shapes);
  // Starts a run on the stream. The types must be the model's own, and no output may overlap another tensor.
  void enqueue(std::span<const DeviceTensor> inputs, std::span<const DeviceTensor> outputs);
  // Waits for all that was enqueued. Throws Error, naming the layer, if any of it overflowed FP16.
  void wait();

  // Once any thread has requested a stop, a call throws Error at the next trip of a loop in the model.
  void cancel_on(std::stop_token token);

 private:
  std::unique_ptr<Session> session_;
};

}  // namespace kiln
