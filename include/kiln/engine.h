#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/model.h"
#include "kiln/options.h"
#include "kiln/plan_info.h"

namespace kiln {

struct Device {
  enum class Kind : std::uint8_t { kAuto, kCpu, kCuda };  // kAuto is the CPU only where there is no NVIDIA GPU.
  Kind kind = Kind::kAuto;
  int ordinal = 0;

  static Device parse(std::string_view text);  // "auto", "cpu", "cuda" or "cuda:1"
};

// For an engine's weights and all its contexts together. Zeros mean no limit; with both set, the smaller holds.
struct MemoryLimit {
  std::size_t bytes = 0;
  double share = 0;  // Of the device's memory.

  static MemoryLimit parse(std::string_view text);  // "1500000", "512MiB", "2G", "30%" or "0.3"
};

struct RuntimeOptions {
  Device device;
  int threads = 0;  // For the CPU; 0 is every core that the process may use.
  // When loading, no limit means the one that the engine was built with.
  MemoryLimit memory_limit;
  // Reads all of the file when loading, rather than each part when it is first needed.
  bool preload = false;
  ProgressCallback progress;
  // Told once of each thing that a user should know, such as an FP16 overflow. If empty, notes go to standard error.
  std::function<void(std::string_view)> note;
};

// The shapes that an engine expects. It is tuned for `opt`; `min` and `max` default to that.
struct Profile {
  Shapes min;
  Shapes opt;
  Shapes max;
};

struct BuildOptions {
  Precision precision = Precision::kFp32;
  std::vector<Profile> profiles;  // With none, free dimensions get a likely size, which a note gives.
  int effort = 2;                 // 0 times nothing; 1 to 3 time more and more candidates.
  // Also compiles the kernels for other shapes and for the FP32 answer to an FP16 overflow, which are otherwise
  // compiled when they are first needed.
  bool complete = true;
  // A GPU architecture, such as "sm_86", to build for without a GPU. Nothing is timed, whatever the effort, and the
  // engine runs only once it has been saved and loaded.
  std::string target;
};

// A plan for one set of input shapes.
struct PlanSummary : PlanInfo {
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
  bool tuned = false;

  std::size_t io_bytes() const;
  std::size_t context_bytes() const { return arena_bytes + io_bytes(); }
  std::size_t memory_bytes() const { return weight_bytes + context_bytes(); }  // With one context.
};

struct EngineInfo {
  std::string kiln_version;
  ModelInfo model;
  DeviceInfo device;
  Precision precision = Precision::kFp32;
  int effort = 0;
  MemoryLimit memory_limit;
  std::vector<Profile> profiles;  // Never empty, and each names every input.
  std::vector<PlanSummary> plans;
};

// A model compiled for a device. Copies share it, and any thread may use it. A Context runs it.
class Engine {
 public:
  static Engine build(const Model& model, const BuildOptions& build = {}, const RuntimeOptions& runtime = {});
  // Plans afresh, with a note, if the file was built for another device.
  static Engine load(const std::string& path, const RuntimeOptions& runtime = {});

  void save(const std::string& path) const;  // Atomically.
  const EngineInfo& info() const;

  // For Kiln's own use.
  struct State;
  explicit Engine(std::shared_ptr<State> state) : state_(std::move(state)) {}
  const std::shared_ptr<State>& state() const { return state_; }

 private:
  std::shared_ptr<State> state_;
};

// These three need no device.
bool is_engine_file(const std::string& path);  // Whether it starts like one. False if it cannot be read.
// With `check`, verifies the checksum of every section, and not only of those that it needs.
EngineInfo inspect_engine(const std::string& path, bool check = true);
Model model_of_engine(const std::string& path);

}  // namespace kiln
