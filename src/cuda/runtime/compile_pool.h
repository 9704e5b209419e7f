// NVRTC's front end holds a lock for the whole process, so compiling on many cores takes many processes.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "cuda/runtime/nvrtc.h"

namespace kiln::cuda {

// kiln-nvrtc, in the folder of the running program.
std::string default_worker_program();

// Starts a worker for each thread that is compiling at once, and keeps them until it is destroyed.
class CompilePool {
 public:
  explicit CompilePool(std::string program = default_worker_program());
  ~CompilePool();
  CompilePool(const CompilePool&) = delete;
  CompilePool& operator=(const CompilePool&) = delete;

  // The same result as nvrtc.compile(job), which it falls back on if there is no such program or a worker dies.
  NvrtcResult compile(const Nvrtc& nvrtc, const NvrtcJob& job);

  std::vector<int> idle_processes() const;

 private:
  class Worker;
  std::unique_ptr<Worker> take_worker(const Nvrtc& nvrtc);

  std::string program_;
  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<Worker>> idle_;
};

// The worker's side: answers jobs until the other end of `socket` closes.
void serve_compile_jobs(const Nvrtc& nvrtc, int socket);

}  // namespace kiln::cuda
