#include "cuda/runtime/compile_pool.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "support/parallel.h"

namespace kiln::cuda {
namespace {

class Pool : public testing::Test {
 protected:
  static NvrtcJob job(std::size_t value) {
    return {.source = fmt::format("#include \"a.h\"\n__global__ void f(int* x) {{ *x = kBase + {}; }}", value),
            .options = {"-arch=compute_80"},
            .header_names = {"a.h"},
            .header_texts = {std::string(1 << 20, ' ') + "constexpr int kBase = 770000;"}};
  }

  void expect_compiles(CompilePool& pool, std::size_t value) const {
    const NvrtcResult result = pool.compile(nvrtc_, job(value));
    EXPECT_EQ(result.status, 0);
    EXPECT_NE(result.output.find(std::to_string(770000 + value)), std::string::npos) << result.output;
  }

  static bool has_children() { return waitpid(-1, nullptr, WNOHANG) >= 0; }

  const Nvrtc nvrtc_{"libnvrtc.so.13"};
};

TEST_F(Pool, KeepsWorkersAcrossRoundsAndReapsThem) {
  {
    CompilePool pool;
    parallel_for(6, 3, [&](std::size_t i) { expect_compiles(pool, i); });
    const std::vector<int> workers = pool.idle_processes();
    EXPECT_GE(workers.size(), 1);
    EXPECT_LE(workers.size(), 3);
    EXPECT_EQ(pool.compile(nvrtc_, job(9)).output, nvrtc_.compile(job(9)).output);
    EXPECT_EQ(pool.idle_processes(), workers);
  }
  EXPECT_FALSE(has_children());
}

TEST_F(Pool, ReturnsTheLogOfAFailure) {
  CompilePool pool;
  const NvrtcResult result = pool.compile(nvrtc_, {.source = "nonsense x;"});
  EXPECT_NE(result.status, 0);
  EXPECT_NE(result.output.find("nonsense"), std::string::npos);
  EXPECT_EQ(pool.idle_processes().size(), 1);
}

TEST_F(Pool, WorkersHoldNoInheritedDescriptors) {
  const int inheritable = open("/dev/zero", O_RDONLY);
  CompilePool pool;
  expect_compiles(pool, 1);
  close(inheritable);
  for (const auto& entry : std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", pool.idle_processes().at(0))))
    EXPECT_NE(std::filesystem::read_symlink(entry), "/dev/zero");
}

TEST_F(Pool, SurvivesAWorkersDeath) {
  CompilePool pool;
  expect_compiles(pool, 1);
  const int worker = pool.idle_processes().at(0);
  kill(worker, SIGKILL);
  siginfo_t ending{};
  waitid(P_PID, worker, &ending, WEXITED | WNOWAIT);
  expect_compiles(pool, 2);
  EXPECT_FALSE(has_children());
  expect_compiles(pool, 3);
  EXPECT_EQ(pool.idle_processes().size(), 1);
}

TEST_F(Pool, CompilesInProcessWithoutTheWorkerProgram) {
  CompilePool pool(default_worker_program() + "-absent");
  expect_compiles(pool, 1);
  EXPECT_TRUE(pool.idle_processes().empty());
}

}  // namespace
}  // namespace kiln::cuda
