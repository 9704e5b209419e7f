#include "tests/support/run.h"

#include <algorithm>

#include "reference/evaluate.h"
#include "rewrite/rewrite.h"
#include "tests/support/compare.h"

namespace kiln::test {
namespace {

// A tensor in a device's memory, between two guards.
class GuardedTensor {
 public:
  GuardedTensor(Queue& queue, TensorType type, std::span<const std::byte> content = {})
      : type_(std::move(type)),
        image_(type_.byte_size() + 2 * kGuard, kPoison),
        memory_(queue.allocate(image_.size())) {
    std::ranges::copy(content, image_.begin() + kGuard);
    queue.upload(memory_.get(), image_.data(), image_.size());
    queue.wait();
  }

  void* data() const { return static_cast<std::byte*>(memory_.get()) + kGuard; }

  Tensor download(Queue& queue) {
    queue.download(image_.data(), memory_.get(), image_.size());
    queue.wait();
    const std::span<const std::byte> image = image_;
    EXPECT_EQ(std::ranges::count(image.first(kGuard), kPoison) + std::ranges::count(image.last(kGuard), kPoison),
              2 * kGuard)
        << "the bytes around " << to_string(type_) << " were overwritten";
    Tensor tensor(type_);
    std::ranges::copy(image.subspan(kGuard, type_.byte_size()), tensor.bytes().begin());
    return tensor;
  }

 private:
  static constexpr std::ptrdiff_t kGuard = 256;
  static constexpr std::byte kPoison{0xFF};  // A NaN in every floating-point type.

  TensorType type_;
  std::vector<std::byte> image_;
  std::shared_ptr<void> memory_;
};

}  // namespace

Graph specialised_for(const Graph& graph, std::span<const Tensor> inputs) {
  std::vector<Shape> shapes(inputs.size());
  std::ranges::transform(inputs, shapes.begin(), &Tensor::shape);
  return specialise(simplify(graph), shapes);
}

RunResult run_program(Backend& backend, const Program& program, const Graph& specialised,
                      std::span<const Tensor> inputs) {
  const std::unique_ptr<Queue> queue = backend.create_queue(std::nullopt);
  const std::unique_ptr<Runner> runner = program.create_runner();
  RunResult result{.plan = program.info()};
  std::vector<GuardedTensor> tensors;  // The first round's stay, so that the second's have other addresses.
  for (int round = 0; round < 2; ++round) {
    const std::size_t first = tensors.size();
    Bindings bindings;
    for (const Tensor& input : inputs) {
      bindings.inputs.push_back(tensors.emplace_back(*queue, input.type(), input.bytes()).data());
    }
    for (const Port& port : specialised.outputs()) {
      bindings.outputs.push_back(tensors.emplace_back(*queue, specialised.type(port.value)).data());
    }
    runner->enqueue(*queue, bindings);
    queue->wait();
    result.fault = runner->take_fault();

    std::vector<Tensor> outputs;
    for (std::size_t i = 0; first + i < tensors.size(); ++i) {
      const Tensor tensor = tensors[first + i].download(*queue);
      if (i >= inputs.size()) {
        outputs.push_back(tensor);
      } else {
        EXPECT_TRUE(std::ranges::equal(tensor.bytes(), inputs[i].bytes())) << "input " << i << " was overwritten";
      }
    }
    if (round > 0 && !result.fault) {
      EXPECT_TRUE(is_close(outputs, result.outputs, 1e-3)) << "two runs differ";
    }
    result.outputs = std::move(outputs);
  }
  return result;
}

RunResult run_on(Backend& backend, const Graph& graph, std::span<const Tensor> inputs, const CompileOptions& options) {
  const Graph specialised = specialised_for(graph, inputs);
  return run_program(backend, *backend.compile(specialised, options), specialised, inputs);
}

testing::AssertionResult matches_reference(Backend& backend, const Sample& sample, const CompileOptions& options,
                                           double tolerance) {
  const RunResult run = run_on(backend, sample.graph, sample.inputs, options);
  testing::AssertionResult result = run.fault ? testing::AssertionFailure() << "a fault in step " << run.fault->step
                                              : is_close(run.outputs, evaluate(sample.graph, sample.inputs), tolerance);
  if (result) return result;
  for (const StepInfo& step : run.plan.steps) {
    result << "\n  " << step.operations << " -> " << to_string(step.output) << ": " << step.tactic;
  }
  return result;
}

}  // namespace kiln::test
