#include "kiln/context.h"

#include "engine/session.h"

namespace kiln {

Context::Context(const Engine& engine, std::optional<void*> stream)
    : session_(std::make_unique<Session>(engine.state(), stream)) {}
Context::~Context() = default;
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;

NamedTensors Context::run(const NamedTensors& inputs) {
  const ModelInfo& model = session_->model();
  std::vector<Tensor> outputs;
  session_->run(arrange_inputs(model.inputs, inputs), outputs);
  NamedTensors named;
  for (std::size_t i = 0; i < outputs.size(); ++i) named[model.outputs[i].name] = outputs[i];
  return named;
}

void Context::run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs) { session_->run(inputs, outputs); }

std::vector<TensorType> Context::output_types(const std::vector<Shape>& input_shapes) {
  return session_->workspace(input_shapes).outputs;
}

void Context::enqueue(std::span<const DeviceTensor> inputs, std::span<const DeviceTensor> outputs) {
  session_->enqueue(inputs, outputs);
}

void Context::wait() { session_->wait(); }

void Context::cancel_on(std::stop_token token) { session_->cancel_on(std::move(token)); }

}  // namespace kiln
