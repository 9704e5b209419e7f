// Fused loops: kernels/loop.cuh.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "cuda/generate/costs.h"
#include "cuda/generate/formulas.h"
#include "cuda/generate/tactics.h"

namespace kiln::cuda {
namespace {

constexpr int kMaxWidth = 8;

struct LoopConfig {
  int width = 1;
  int parts = 1;
  std::int64_t stride = 1;  // Between the items that are computed.

  int threads() const { return parts > 32 ? parts : 128; }
};

const Node* main_of(const Task& task) {
  const auto& main = task.step.stages.front().main;
  return main ? &task.plan.graph->node(*main) : nullptr;
}

Workload workload_for(const Task& task) {
  const Node* main = main_of(task);
  if (main != nullptr) return workload_of(*task.plan.graph, *main);
  return {.items = task.plan.graph->shape(task.step.writes.front().value), .shares = false};
}

Kernel generate(const Task& task, const LoopConfig& config) {
  const Write& write = task.step.writes.front();
  Shape items = workload_for(task).items;
  if (!items.empty()) items.back() /= config.width;
  const std::int64_t count = ceil_div(element_count(items), config.stride);

  KernelWriter out(task.context, task.plan, task.step);
  Emitter emitter(out, task.step.stages.front());
  out.constants({{"kThreads", config.threads()}});
  out.constants({{"kParts", config.parts}});
  out.line("static Index items(const Params& p) {{ return {}; }}", out.size(count));
  out.open("static void compute(const Params& p, Index item, int part, bool live, Watch& watch)");
  Position first = emitter.unravel(fmt::format("item * {}", config.stride), items);
  if (config.width > 1) first.back() = out.let("Index", "{} * {}", first.back(), config.width);
  const auto store = [&](const Position& at, const std::string& owner) {
    const std::string result = emitter.encode(write.value, write.view, at, config.width);
    out.open("if (live && {})", owner);
    emitter.store(write, at, result, config.width);
    out.close();
  };
  if (const Node* main = main_of(task)) {
    emit_main(emitter, *main, first, config.width, config.parts,
              [&](const Position& at, const Lanes& result, const std::string& owner) {
                emitter.bind(main->output(), at, result);
                store(at, owner);
              });
  } else {
    store(first, "true");
  }
  out.close();

  Kernel kernel = out.finish({"loop.cuh", "run_loop", config.threads()});
  kernel.launch.grid[0] = ceil_div(count * config.parts, config.threads());
  return kernel;
}

// A thread's loads overlap a few at a time, and a multiprocessor issues so many instructions a microsecond.
double cost_of(const Target& target, const Workload& work, const LoopConfig& config) {
  const double threads = static_cast<double>(element_count(work.items)) / config.width * config.parts;
  const auto rounds = static_cast<double>(ceil_div(work.depth, config.parts));
  const double joins = std::log2(config.parts);
  const double instructions = rounds * (24 + 3.0 * config.width) + 3 * joins * config.width + 30;
  const double latency = 0.04 * rounds + 0.02 * joins + instructions / 600;
  return kStepMicroseconds + latency + threads * instructions / (target.multiprocessors * 120e3);
}

}  // namespace

std::vector<Tactic> loop_tactics(const Task& task) {
  const Node* main = main_of(task);
  if (task.step.form != Step::Form::kSingle || (main != nullptr && main->is<op::TopK, op::NonMaxSuppression>()))
    return {};
  const Workload work = workload_for(task);
  const int widest = work.packs && !work.items.empty() ? power_of_two_in(work.items.back(), kMaxWidth) : 1;
  // A general kernel must be found again whatever the sizes, so none rules one out.
  const bool general = task.context.general;
  std::vector<Tactic> tactics;
  for (int width = widest; width >= 1; width /= 2) {
    if (!general && width < (main == nullptr ? widest : widest / 2)) break;
    for (const int parts : {1, 4, 16, 32, 256, 1024}) {
      if (parts > 1 && (!work.shares || (!general && parts >= 2 * work.depth))) break;
      const LoopConfig config{width, parts};
      tactics.push_back(
          {.family = std::string(kLoopFamily),
           .variant = fmt::format("loop x{}{}", width, parts > 1 ? fmt::format(" shared by {}", parts) : ""),
           .cost = cost_of(task.context.target, work, config) + 0.01 * widest / width,
           .fits_any_size = width == 1,
           .generate = [task, config] { return generate(task, config); }});
    }
  }
  return tactics;
}

Kernel last_resort(const Task& task, std::int64_t max_terms) {
  const Workload work = workload_for(task);
  const std::int64_t items = element_count(work.items);
  LoopConfig config{.parts = work.shares && work.depth >= 256 ? 32 : 1};
  config.stride = static_cast<std::int64_t>(static_cast<double>(items) * work.depth / max_terms) + 1;
  // With no factor in common, the items reach every column and row.
  while (std::gcd(config.stride, items) != 1) ++config.stride;
  return generate(task, config);
}

}  // namespace kiln::cuda
