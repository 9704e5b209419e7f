#include "cpu/backend.h"

#include <algorithm>
#include <fstream>

#include "cpu/program.h"
#include "support/parallel.h"

namespace kiln::cpu {
namespace {

// Does its work at once, on the calling thread.
class HostQueue final : public Queue {
 public:
  std::shared_ptr<void> allocate(std::size_t bytes) override {
    const auto block = std::make_shared<Tensor>(TensorType{DType::kUInt8, {static_cast<std::int64_t>(bytes)}});
    return {block, block->data()};
  }
  void upload(void* device, const void* host, std::size_t bytes) override { copy(device, host, bytes); }
  void download(void* host, const void* device, std::size_t bytes) override { copy(host, device, bytes); }
  void copy(void* to, const void* from, std::size_t bytes) override {
    std::copy_n(static_cast<const std::byte*>(from), bytes, static_cast<std::byte*>(to));
  }
  void wait() override {}
};

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

// Planning times nothing and compiles little, so there is nothing worth saving.
class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int threads) : threads_(threads) {}

  const DeviceInfo& device() const override { return device_; }
  std::unique_ptr<Queue> create_queue(std::optional<void*> /*stream*/) override {
    return std::make_unique<HostQueue>();
  }

  std::shared_ptr<const Program> compile(const Graph& graph, const CompileOptions& options) override {
    return make_program(graph, options, weights_, threads_);
  }
  void prepare_general(const Graph& /*graph*/, const CompileOptions& /*options*/) override {}

  void save(std::span<const std::shared_ptr<const Program>> /*programs*/, SectionWriter& /*writer*/) const override {}
  std::shared_ptr<const Program> restore(std::span<const std::byte> /*saved*/) override {
    throw Error("the engine holds a saved CPU plan, which Kiln never writes; build the engine again");
  }

 private:
  DeviceInfo device_ = {.kind = "cpu", .name = processor_name(), .target = "cpu", .uses_host_memory = true};
  int threads_;
  WeightCache weights_;
};

}  // namespace

std::shared_ptr<Backend> make_backend(int threads) {
  return std::make_shared<CpuBackend>(threads > 0 ? threads : available_cores());
}

}  // namespace kiln::cpu
