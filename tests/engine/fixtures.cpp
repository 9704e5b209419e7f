#include "tests/engine/fixtures.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <utility>

#include "reference/evaluate.h"
#include "tests/support/compare.h"

namespace kiln::test {
namespace {

constexpr double kLargestHalf = 65504;

class FakeQueue final : public Queue {
 public:
  explicit FakeQueue(FakeGpu& gpu) : gpu_(gpu) {}
  std::shared_ptr<void> allocate(std::size_t bytes) override {
    ++gpu_.allocations;
    return {std::malloc(bytes), std::free};
  }
  std::shared_ptr<void> allocate_pinned(std::size_t bytes) override {
    const std::shared_ptr<void> memory = allocate(bytes);
    const std::scoped_lock lock(gpu_.mutex);
    std::erase_if(gpu_.pinned, [](const auto& block) { return block.second.second.expired(); });
    gpu_.pinned[static_cast<const std::byte*>(memory.get())] = {bytes, memory};
    return memory;
  }
  bool is_pinned(const void* host) const override {
    const std::scoped_lock lock(gpu_.mutex);
    const auto block = gpu_.pinned.lower_bound(static_cast<const std::byte*>(host));
    return block != gpu_.pinned.end() && !block->second.second.expired() && host < block->first + block->second.first;
  }
  void upload(void* device, const void* host, std::size_t bytes) override {
    gpu_.pageable_copies += is_pinned(host) ? 0 : 1;
    copy(device, host, bytes);
  }
  void download(void* host, const void* device, std::size_t bytes) override {
    gpu_.pageable_copies += is_pinned(host) ? 0 : 1;
    copy(host, device, bytes);
  }
  void copy(void* to, const void* from, std::size_t bytes) override {
    submit([=] { std::memcpy(to, from, bytes); });
  }
  void wait() override {
    ++gpu_.waits;
    for (const auto& work : std::exchange(pending_, {})) work();
  }

  void submit(const std::function<void()>& work) { gpu_.lazy ? pending_.push_back(work) : work(); }

 private:
  FakeGpu& gpu_;
  std::vector<std::function<void()>> pending_;
};

class FakeRunner final : public Runner {
 public:
  FakeRunner(const Graph& graph, Precision precision, float error_in_relu)
      : graph_(graph), precision_(precision), error_in_relu_(error_in_relu) {}

  void enqueue(Queue& queue, const Bindings& bindings) override {
    dynamic_cast<FakeQueue&>(queue).submit([this, bindings] { run(bindings); });
  }
  std::optional<Fault> take_fault() override { return std::exchange(fault_, std::nullopt); }
  std::vector<double> profile(Queue& /*queue*/, const Bindings& /*bindings*/) override { return {}; }

 private:
  void run(const Bindings& bindings) {
    std::vector<Tensor> values(graph_.value_count());
    for (std::size_t i = 0; i < bindings.inputs.size(); ++i) {
      const ValueId value = graph_.inputs()[i].value;
      values[value] = Tensor(graph_.type(value), const_cast<void*>(bindings.inputs[i]), nullptr);
    }
    for (const Node& node : graph_.nodes()) {
      if (!node.is<op::Input>()) values[node.output()] = run(node, values);
    }
    for (std::size_t i = 0; i < bindings.outputs.size(); ++i) {
      const Tensor& output = values[graph_.outputs()[i].value];
      std::ranges::copy(output.bytes(), static_cast<std::byte*>(bindings.outputs[i]));
    }
  }

  Tensor run(const Node& node, const std::vector<Tensor>& values) {
    std::vector<Tensor> operands;
    operands.reserve(node.inputs.size());
    for (const ValueId value : node.inputs) operands.push_back(values[value]);
    Tensor result = evaluate(node.op, operands).front();
    if (node.is(Fn::kRelu)) {
      for (float& element : result.elements<float>()) element += error_in_relu_;
    }
    if (precision_ == Precision::kFp16 &&
        std::ranges::any_of(to_doubles(result), [](double value) { return std::abs(value) > kLargestHalf; })) {
      if (!fault_) fault_ = Fault{Fault::Kind::kFp16Overflow, node.origin.name};
      return filled(result.type(), 0);
    }
    return result;
  }

  const Graph& graph_;
  Precision precision_;
  float error_in_relu_;
  std::optional<Fault> fault_;
};

class FakeProgram final : public Program {
 public:
  FakeProgram(FakeGpu& gpu, Graph graph, Precision precision, int effort)
      : gpu_(gpu), graph_(std::move(graph)), precision_(precision) {
    info_.arena_bytes = effort * gpu.arena_for_each_effort;
    for (const Node& node : graph_.nodes()) {
      const TensorType& type = graph_.type(node.output());
      if (node.is<op::Constant>()) {
        info_.weight_bytes += type.byte_size();
      } else if (!node.is<op::Input>()) {
        info_.arena_bytes += type.byte_size();
        info_.steps.push_back({.name = node.origin.name, .operations = std::string(name_of(node.op)), .output = type});
      }
    }
  }
  const PlanInfo& info() const override { return info_; }
  std::unique_ptr<Runner> create_runner() const override {
    ++gpu_.allocations;
    return std::make_unique<FakeRunner>(graph_, precision_, gpu_.error_in_relu);
  }
  std::vector<std::byte> save() const override {
    gpu_.saved.push_back(std::make_shared<FakeProgram>(*this));
    return {static_cast<std::byte>(gpu_.saved.size() - 1)};
  }

 private:
  FakeGpu& gpu_;
  Graph graph_;
  Precision precision_;
  PlanInfo info_;
};

class FakeBackend final : public Backend {
 public:
  FakeBackend(FakeGpu& gpu, const std::string& target, std::shared_ptr<const SectionReader> sections)
      : gpu_(gpu),
        device_{.kind = "fake", .name = target, .target = target, .memory_bytes = 1 << 30},
        sections_(std::move(sections)) {}

  const DeviceInfo& device() const override { return device_; }
  std::unique_ptr<Queue> create_queue(std::optional<void*> /*stream*/) override {
    return std::make_unique<FakeQueue>(gpu_);
  }
  std::shared_ptr<const Program> compile(const Graph& graph, const CompileOptions& options) override {
    ++gpu_.compiles;
    return std::make_shared<FakeProgram>(gpu_, graph, options.precision, options.effort);
  }
  void prepare_general(const Graph& /*graph*/, const CompileOptions& options) override {
    gpu_.prepared.push_back(options.precision);
  }
  // The section has the name of one of the engine's own.
  void save(std::span<const std::shared_ptr<const Program>> /*programs*/, SectionWriter& writer) const override {
    writer.write("graph", std::as_bytes(std::span(device_.target)));
  }
  std::shared_ptr<const Program> restore(std::span<const std::byte> saved) override {
    ++gpu_.restores;
    std::string target(sections_->size("graph").value(), '\0');
    sections_->read("graph", std::as_writable_bytes(std::span(target)));
    EXPECT_EQ(target, device_.target);
    return gpu_.saved.at(static_cast<std::size_t>(saved.front()));
  }

 private:
  FakeGpu& gpu_;
  DeviceInfo device_;
  std::shared_ptr<const SectionReader> sections_;
};

}  // namespace

BackendOpener FakeGpu::opener(const std::string& target) {
  return [this, target](const RuntimeOptions&, std::shared_ptr<const SectionReader> sections, const std::string&) {
    return std::make_shared<FakeBackend>(*this, target, std::move(sections));
  };
}

Model model_of(const Shape& shape, const std::function<Value(Sketch&, Value)>& draw) {
  Sketch sketch(1);
  output("y", draw(sketch, input(sketch.graph(), "x", {DType::kFloat32, shape})));
  return {sketch.finish().graph, "test"};
}

Model small_network() {
  return model_of({kUnknown, kUnknown, kUnknown, 3}, [](Sketch& sketch, Value x) {
    sketch.graph().set_origin({"first", "Conv"});
    x = conv(x, sketch.weights({12, 3, 3, 3}, 0, 0.3), {}, Window::unit({3, 3}));
    sketch.graph().set_origin({"activation", "Relu"});
    x = apply(Fn::kRelu, {x});
    sketch.graph().set_origin({"second", "Conv"});
    return conv(x, sketch.weights({2, 1, 1, 12}, -0.3, 0.3), {}, Window::unit({1, 1}));
  });
}

BuildOptions for_shape(const Shape& shape, Precision precision) {
  return {.precision = precision, .profiles = {{.opt = {{"", shape}}}}};
}

testing::AssertionResult answers_rightly(Context& context, const Model& model, const Shape& shape) {
  const std::vector<Tensor> inputs = {random_tensor({DType::kFloat32, shape}, element_count(shape))};
  std::vector<Tensor> outputs;
  context.run(inputs, outputs);
  return is_close(outputs, evaluate(model.graph(), inputs));
}

std::string refusal_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

Scratch::Scratch() : folder_(testing::TempDir() + "kiln-XXXXXX") { EXPECT_NE(mkdtemp(folder_.data()), nullptr); }

Scratch::~Scratch() { std::filesystem::remove_all(folder_); }

std::vector<std::string> Scratch::files() const {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) names.push_back(entry.path().filename());
  return names;
}

void overwrite_in_place(const std::string& path, std::string_view content) { std::ofstream(path) << content; }

}  // namespace kiln::test
