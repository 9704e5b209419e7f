// What the engine asks of a device.
//
//   Backend   one device, and the kernels and packed weights that all of an engine's programs share
//   Program   a plan for one set of input shapes
//   Runner    a program's working memory
//   Queue     an ordered stream of work
//
// Backends and programs may be used from many threads; a runner or queue from one at a time. Each keeps alive what
// it was made from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "kiln/options.h"
#include "kiln/plan_info.h"

namespace kiln {

// What a finished run reports instead of an answer.
struct Fault {
  enum class Kind : std::uint8_t { kFp16Overflow, kIndexOutOfRange };
  Kind kind{};
  std::string step;  // StepInfo::name
};

class Queue {
 public:
  virtual ~Queue() = default;
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  // Host memory that upload() and download() reach at full speed, without blocking. The defaults suit a device that
  // uses host memory.
  virtual std::shared_ptr<void> allocate_pinned(std::size_t bytes) { return allocate(bytes); }
  virtual bool is_pinned(const void* /*host*/) const { return true; }
  // Host memory must stay valid until wait() returns.
  virtual void upload(void* device, const void* host, std::size_t bytes) = 0;
  virtual void download(void* host, const void* device, std::size_t bytes) = 0;
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  virtual void wait() = 0;
};

// Dense tensors in the device's memory, of the graph's own types, in the order of its ports. They do not overlap.
struct Bindings {
  std::vector<const void*> inputs;
  std::vector<void*> outputs;
};

class Runner {
 public:
  virtual ~Runner() = default;
  virtual void enqueue(Queue& queue, const Bindings& bindings) = 0;
  // After the queue's wait(): a fault of the runs since the last call.
  virtual std::optional<Fault> take_fault() = 0;
  // Seconds for each step.
  virtual std::vector<double> profile(Queue& queue, const Bindings& bindings) = 0;
};

class Program {
 public:
  virtual ~Program() = default;
  virtual const PlanInfo& info() const = 0;
  virtual std::unique_ptr<Runner> create_runner() const = 0;
  // For Backend::restore. Empty if the program is planned afresh on loading.
  virtual std::vector<std::byte> save() const = 0;
};

// A back end's part of an engine file. Reading checks the section's checksum, and may be done from many threads.
class SectionReader {
 public:
  virtual ~SectionReader() = default;
  virtual std::optional<std::size_t> size(const std::string& name) const = 0;
  virtual void read(const std::string& name, std::span<std::byte> into) const = 0;
};

class SectionWriter {
 public:
  virtual ~SectionWriter() = default;
  virtual void write(const std::string& name, std::span<const std::byte> bytes) = 0;
};

struct CompileOptions {
  enum class Mode : std::uint8_t {
    kTuned,    // Times candidates, with the shapes compiled in. For the shapes that an engine is built for.
    kGeneral,  // Takes sizes as arguments, and prefers kernels that the back end already has. For all others.
  };
  Mode mode = Mode::kTuned;
  Precision precision = Precision::kFp32;
  int effort = 2;  // 0 times nothing; 1 to 3 time more and more candidates.
  // Bytes for the weights and all that tuning allocates. What would not fit is not timed.
  std::size_t memory_limit = SIZE_MAX;
  // Gives each tensor an allocation of its own, so that a sanitizer sees every overrun.
  bool separate_tensors = false;
  ProgressCallback progress;
};

class Backend {
 public:
  virtual ~Backend() = default;
  virtual const DeviceInfo& device() const = 0;
  // `stream` is the caller's CUstream. Without one, the queue makes its own.
  virtual std::unique_ptr<Queue> create_queue(std::optional<void*> stream) = 0;

  // `graph` is a static result of specialise().
  virtual std::shared_ptr<const Program> compile(const Graph& graph, const CompileOptions& options) = 0;
  // Compiles the general kernels for graphs like this one, at any size, so that a later kGeneral compile needs no
  // compiler. An engine does this for its free dimensions, and for the FP32 answer to an FP16 overflow.
  virtual void prepare_general(const Graph& graph, const CompileOptions& options) = 0;

  // Writes the kernels and packed weights that `programs` need, and the general kernels.
  virtual void save(std::span<const std::shared_ptr<const Program>> programs, SectionWriter& writer) const = 0;
  // Needs a back end that was made with the sections written by save().
  virtual std::shared_ptr<const Program> restore(std::span<const std::byte> saved) = 0;
};

}  // namespace kiln
