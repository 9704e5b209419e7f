// kiln-nvrtc: a worker of CompilePool. Its argument is the NVRTC library, and its standard input the pool's socket.
#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "cuda/runtime/compile_pool.h"

namespace {

// The program that started this one may have files, pipes and devices open without close-on-exec.
void close_inherited_descriptors() {
  std::vector<int> descriptors;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    descriptors.push_back(std::stoi(entry.path().filename()));
  for (const int descriptor : descriptors) {
    if (descriptor > STDERR_FILENO) close(descriptor);
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("kiln-nvrtc compiles GPU kernels for kiln, which starts it when needed\n", stderr);
    return 2;
  }
  try {
    close_inherited_descriptors();
    kiln::cuda::serve_compile_jobs(kiln::cuda::Nvrtc(argv[1]), STDIN_FILENO);
  } catch (const std::exception& error) {
    fmt::print(stderr, "warning: kiln-nvrtc: {}\n", error.what());
    return 1;
  }
  std::_Exit(0);  // The pool is waiting, and NVRTC is slow to tidy up.
}
