#pragma once

#include <gtest/gtest.h>

#include "cuda/backend.h"
#include "cuda/cuda_backend.h"
#include "tests/support/random.h"

namespace kiln::cuda {

class GpuTest : public testing::Test {
 protected:
  void SetUp() override {
    if (!gpu_present()) GTEST_SKIP() << "no NVIDIA GPU";
  }
};

inline double tolerance_of(Precision precision) { return precision == Precision::kStrictFp32 ? 2e-5 : 4e-3; }

// Picks tactics and chains by lot, each kernel family as often as the next, so that tests reach those that seldom win.
class RandomBackend : public CudaBackend {
 public:
  // With a `target`, generates code for that older GPU.
  explicit RandomBackend(std::uint64_t seed, std::optional<Target> target = {})
      : CudaBackend(Gpu::get(0), target.value_or(Gpu::get(0).target()), nullptr), random_(seed) {}

  std::shared_ptr<const Program> compile(const Graph& graph, const CompileOptions& options) override {
    const auto choose = [&](const std::vector<Tactic>& tactics) -> const Tactic& {
      std::map<std::string, std::vector<const Tactic*>> families;
      for (const Tactic& tactic : tactics) families[tactic.family].push_back(&tactic);
      const auto& family = std::next(families.begin(), random_.between(0, std::ssize(families) - 1))->second;
      return *family[random_.between(0, std::ssize(family) - 1)];
    };
    const auto gain = [&](const Tactic&, const std::vector<const Tactic*>& members) {
      return random_.uniform(-0.3, static_cast<double>(members.size()));
    };
    const KernelContext context = context_for(graph, options);
    Selection selection = select(context, graph, choose, context.general ? ChainRater{} : gain);
    selection.concurrency = random_.pick({Concurrency::kInSequence, Concurrency::kBranches});
    return load(selection, options);
  }

 private:
  test::Random random_;
};

}  // namespace kiln::cuda
