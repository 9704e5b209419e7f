#include "cuda/tune/tuner.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <set>
#include <sstream>
#include <utility>

#include "cuda/generate/costs.h"
#include "cuda/runtime/disk_cache.h"
#include "cuda/tune/bench.h"
#include "cuda/tune/scratch.h"
#include "support/hash.h"
#include "support/parallel.h"

namespace kiln::cuda {
namespace {

struct Effort {
  double variants;  // For the whole plan; each costs a compile.
  std::size_t least_variants;
  std::size_t most_variants;  // Chains, whose costs are harder to guess, get half as many again.
  std::size_t settings;       // For each variant.
  std::size_t finalists;
  int chain_rounds;
};
constexpr std::array<Effort, 3> kEfforts{{{80, 2, 4, 4, 1, 1}, {240, 3, 6, 6, 4, 3}, {800, 8, 20, 10, 8, 6}}};

constexpr std::int64_t kReferenceTerms = 1 << 24;
constexpr double kTolerance = 1e-2;
constexpr double kStrictTolerance = 1e-4;
// A tactic is timed only if its guess is this close to the best guess.
constexpr double kMargin = 1.25;
constexpr double kMarginMicroseconds = 2;
// Until a chain has been timed, it is credited with this share of its guess.
constexpr double kChainOptimism = 0.8;

void log_line(const std::string& text) {
  static const bool enabled = std::getenv("KILN_LOG_TUNING") != nullptr;
  static const auto start = std::chrono::steady_clock::now();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  if (enabled) fmt::print(stderr, "{:6.2f} {}\n", elapsed.count(), text);
}

template <class... Args>
void log(fmt::format_string<Args...> format, Args&&... args) {
  log_line(fmt::format(format, std::forward<Args>(args)...));
}

struct Timing {
  std::size_t tactic = 0;
  double microseconds = 0;
};
using Ranking = std::vector<Timing>;  // Fastest first, and all checked.

std::string to_text(const Ranking& ranking) {
  std::string text;
  for (const Timing& timing : ranking) text += fmt::format("{} {}\n", timing.tactic, timing.microseconds);
  return text;
}

std::optional<Ranking> cached_ranking(const std::string& key) {
  const std::optional<std::string> text = read_cached(key);
  if (!text) return {};
  Ranking ranking;
  std::istringstream lines(*text);
  for (Timing timing; lines >> timing.tactic >> timing.microseconds;) ranking.push_back(timing);
  return ranking;
}

// A step of the base plan, or a chain of them.
struct Contest {
  const Step* step = nullptr;
  std::vector<int> members;
  std::vector<Tactic> tactics;
  std::size_t timed = 0;  // How many of them, from the first.
  std::string kernel;     // The first one's key, which tells equal layers.
  std::string key;        // Equal for contests with the same kernels, whose ranking is then shared.
};

class Tuner {
 public:
  Tuner(const KernelContext& context, const Graph& graph, Library& library, const CompileOptions& options)
      : context_(context),
        library_(library),
        progress_(options.progress),
        scratch_(options.memory_limit),
        effort_(kEfforts.at(std::clamp(options.effort, 1, 3) - 1)),
        base_(base_plan(context, graph)),
        chains_(offer_chains(base_, kMaxChainLength)) {
    for (const Step& step : base_.steps) contests_.push_back({&step});
    for (const Merge& chain : chains_) contests_.push_back({&chain.step, chain.members});
  }

  Tuned run() {
    log("{} steps, {} chains", base_.steps.size(), chains_.size());
    parallel_for(contests_.size(), 0, [&](std::size_t i) { list_tactics(contests_[i]); });
    share_out_variants();
    std::vector<const Contest*> singles;
    for (const Contest& contest : std::span(contests_).first(base_.steps.size())) singles.push_back(&contest);
    rank(singles);
    // Chains overlap, and are slow to compile. So only those that look best together are timed, and then again those
    // that look best in the light of that.
    for (int round = 0; round < effort_.chain_rounds; ++round) {
      std::vector<const Contest*> promising;
      for (const std::size_t index : best_disjoint_chains(chains_, chain_gains(true))) {
        promising.push_back(&contests_[base_.steps.size() + index]);
      }
      rank(promising);
    }

    Selection selection{.plan = base_};
    std::vector<const Contest*> finals;
    for (const std::size_t index : merge_best_chains(selection.plan, chains_, chain_gains(false)))
      finals.push_back(&contests_[index]);
    const Ranking picks = choose_in_plan(selection.plan, finals);
    for (std::size_t i = 0; i < finals.size(); ++i) selection.add(finals[i]->tactics[picks[i].tactic]);
    selection.concurrency = static_cast<Concurrency>(picks.back().tactic);
    log("done");
    return {std::move(selection), std::move(held_)};
  }

 private:
  Task task(const Step& step) const { return {context_, base_, step}; }
  const Ranking& ranking(const Contest& contest) const { return rankings_.at(contest.key); }

  Sampler& sampler() {
    if (!sampler_) sampler_.emplace(library_);
    return *sampler_;
  }

  std::vector<double> chain_gains(bool with_guesses) const {
    std::vector<double> gains;
    for (const Contest& chain : std::span(contests_).subspan(base_.steps.size())) {
      const auto known = rankings_.find(chain.key);
      double gain = -HUGE_VAL;
      if (known != rankings_.end() && !known->second.empty()) gain = -known->second.front().microseconds;
      if (known == rankings_.end() && with_guesses && !chain.tactics.empty())
        gain = -kChainOptimism * chain.tactics.front().cost;
      for (const int member : chain.members) gain += ranking(contests_[member]).front().microseconds;
      gains.push_back(gain);
    }
    return gains;
  }

  void list_tactics(Contest& contest) {
    contest.tactics = tactics_for(task(*contest.step));
    if (contest.tactics.empty()) return;
    const Kernel first = contest.tactics.front().generate();
    contest.kernel = first.launch.kernel;
    if (contest.members.empty()) scratch_.count_weights(first);
  }

  // The more time a layer and its twins take, the more variants it gets to try.
  void share_out_variants() {
    std::map<std::string, double> stakes;
    for (const Contest& contest : contests_) {
      if (!contest.tactics.empty()) stakes[contest.kernel] += contest.tactics.front().cost - kStepMicroseconds;
    }
    std::map<std::string, double> singles;
    for (const Contest& contest : std::span(contests_).first(base_.steps.size()))
      singles[contest.kernel] = stakes[contest.kernel];
    double total = 0;
    for (const auto& [kernel, stake] : singles) total += std::sqrt(stake);
    parallel_for(contests_.size(), 0, [&](std::size_t i) {
      if (contests_[i].tactics.empty()) return;
      const auto share = static_cast<std::size_t>(effort_.variants * std::sqrt(stakes.at(contests_[i].kernel)) / total);
      const bool is_chain = contests_[i].tactics.front().family.starts_with(kChainFamily);
      shortlist(contests_[i],
                std::clamp(share, effort_.least_variants, effort_.most_variants * (is_chain ? 3 : 2) / 2));
    });
  }

  void shortlist(Contest& contest, std::size_t variants) const {
    const std::vector<Tactic> all = std::exchange(contest.tactics, {});
    std::map<std::string, std::size_t> settings;
    for (const Tactic& tactic : all) {
      const bool is_full = !settings.contains(tactic.variant) && settings.size() == variants;
      if (is_full || tactic.cost > kMargin * all.front().cost + kMarginMicroseconds) continue;
      if (++settings[tactic.variant] <= effort_.settings) contest.tactics.push_back(tactic);
    }
    // The last on the list is what is left if all the others are rejected.
    const auto loop = std::ranges::find(all, kLoopFamily, &Tactic::family);
    contest.timed = contest.tactics.size();
    if (loop != all.end()) contest.tactics.push_back(*loop);
    const Launch first = contest.tactics.front().generate().launch;
    std::string key = fmt::format("{} {} {}", library_.device().info().name, effort_.finalists, first.kernel);
    for (const TensorMapSpec& map : first.maps) key += fmt::format(" {}", map.byte_strides[0]);
    for (const Tactic& tactic : contest.tactics) key += tactic.name();
    contest.key = digest(key);
  }

  // A step is checked against plain loops, and a chain against the winners among its members.
  std::vector<Kernel> reference_for(const Contest& contest) const {
    std::vector<Kernel> kernels;
    kernels.reserve(contest.step->stages.size());
    for (const int member : contest.members) {
      kernels.push_back(contests_[member].tactics[ranking(contests_[member]).front().tactic].generate());
    }
    for (std::size_t i = 0; contest.members.empty() && i < contest.step->stages.size(); ++i) {
      const Step part{
          .stages = {contest.step->stages[i]}, .reads = contest.step->reads, .writes = {contest.step->writes[i]}};
      kernels.push_back(last_resort(task(part), kReferenceTerms));
    }
    return kernels;
  }

  void rank(const std::vector<const Contest*>& contests) {
    std::vector<const Contest*> open;
    for (const Contest* entry : contests) {
      const Contest& contest = *entry;
      if (rankings_.contains(contest.key)) continue;
      // With one tactic and no main node there is nothing to choose, and nothing plainer to check against.
      const Stage& stage = contest.step->stages.front();
      const bool is_settled = contest.members.empty() && contest.timed == 1 &&
                              (!stage.main || base_.graph->node(*stage.main).is<op::TopK, op::NonMaxSuppression>());
      const Ranking guess{{0, contest.tactics[0].cost}};
      std::optional<Ranking> known = is_settled ? guess : cached_ranking(contest.key);
      if (!known && !scratch_.fits(base_, *contest.step, contest.members)) known = guess;
      rankings_[contest.key] = known.value_or(Ranking{});
      if (!known) open.push_back(&contest);
    }
    if (open.empty()) return;
    // Each contest's tactics, then its reference.
    std::vector<std::vector<Kernel>> kernels(open.size());
    parallel_for(open.size(), 0, [&](std::size_t i) {
      for (const Tactic& tactic : std::span(open[i]->tactics).first(open[i]->timed))
        kernels[i].push_back(tactic.generate());
      std::ranges::move(reference_for(*open[i]), std::back_inserter(kernels[i]));
    });
    std::vector<Kernel> all;
    for (const std::vector<Kernel>& some : kernels) all.insert(all.end(), some.begin(), some.end());
    log("compiling for {} contests", open.size());
    const auto modules = library_.load_modules(all, progress_);
    log("compiled {} kernels", std::set(modules.begin(), modules.end()).size());
    held_.insert(held_.end(), modules.begin(), modules.end());

    for (std::size_t i = 0; i < open.size(); ++i) {
      Ranking& result = rankings_[open[i]->key] = measure(*open[i], library_.load(kernels[i]));
      if (result.empty() && open[i]->members.empty()) result = {untimed_loop(*open[i])};
      write_cached(open[i]->key, to_text(result));
      if (progress_) progress_("timing kernels", i + 1, open.size());
    }
  }

  static Timing untimed_loop(const Contest& contest) {
    ensure(contest.tactics.size() > contest.timed, "no kernel for merged convolutions gave the right result");
    return {contest.timed, contest.tactics.back().cost};
  }

  Ranking measure(const Contest& contest, const std::vector<LoadedStep>& loaded) {
    const StepInfo info = describe(base_, *contest.step);
    log("{}: {} -> {}, {:.0f} MFLOP", info.name, info.operations, to_string(info.output), info.flops / 1e6);
    StepBench bench(sampler(), context_, base_, *contest.step, std::span(loaded).subspan(contest.timed));
    Ranking timings;
    for (std::size_t i = 0; i < contest.timed; ++i) {
      timings.push_back({i, bench.microseconds(loaded[i], contest.tactics.front().cost)});
    }
    std::ranges::sort(timings, {}, &Timing::microseconds);

    const bool is_strict = context_.precision == Precision::kStrictFp32 && info.output.dtype != DType::kFloat16;
    Ranking finalists;
    for (const Timing& timing : timings) {
      const Tactic& tactic = contest.tactics[timing.tactic];
      std::string verdict;
      if (finalists.size() < effort_.finalists) {
        const double error = bench.error(loaded[timing.tactic]);
        const bool is_right = error <= (is_strict ? kStrictTolerance : kTolerance);
        if (is_right) finalists.push_back(timing);
        verdict = fmt::format(", error {:.0e}{}", error, is_right ? "" : ", rejected");
      }
      log("  {:7.2f} us, guessed {:7.2f}: {}{}", timing.microseconds, tactic.cost, tactic.name(), verdict);
    }
    return finalists;
  }

  // A step's time also depends on its neighbours: on the cache, and on who leaves room for whom. Returns a pick for
  // each step, and then the concurrency.
  Ranking choose_in_plan(const StepPlan& plan, const std::vector<const Contest*>& finals) {
    std::string key = "plan";
    Ranking picks;
    std::map<std::string, std::vector<std::size_t>> twins;
    for (const Contest* contest : finals) {
      twins[contest->key].push_back(picks.size());
      picks.push_back(ranking(*contest).front());
      key += contest->key + to_text(ranking(*contest));
    }
    for (const std::vector<int>& waits : data_dependencies(plan)) key += to_string(Shape(waits.begin(), waits.end()));
    picks.push_back({static_cast<std::size_t>(Concurrency::kInSequence)});
    if (finals.size() < 2 || !scratch_.fits(plan, Concurrency::kInSequence)) return picks;
    const bool may_branch = scratch_.fits(plan, Concurrency::kBranches);
    if (!may_branch) key += "in sequence";
    if (std::optional<Ranking> cached = cached_ranking(key)) return *cached;

    std::vector<Kernel> kernels;
    std::vector<std::size_t> first_of;
    for (const Contest* contest : finals) {
      first_of.push_back(kernels.size());
      for (const Timing& timing : ranking(*contest)) kernels.push_back(contest->tactics[timing.tactic].generate());
    }
    const std::vector<LoadedStep> loaded = library_.load(kernels, progress_);
    std::vector<const LoadedStep*> steps;
    steps.reserve(first_of.size());
    for (const std::size_t first : first_of) steps.push_back(&loaded[first]);

    std::optional<PlanBench> bench;
    const auto time_with = [&](Concurrency concurrency) {
      return bench.emplace(sampler(), context_, plan, concurrency).microseconds(steps);
    };
    const double side_by_side = may_branch ? time_with(Concurrency::kBranches) : HUGE_VAL;
    double best = time_with(Concurrency::kInSequence);
    log("whole plan: {:.1f} us in sequence, {:.1f} with branches side by side", best, side_by_side);
    // Branches need more memory, so they have to gain something.
    if (side_by_side < 0.99 * best) {
      best = time_with(Concurrency::kBranches);
      picks.back().tactic = static_cast<std::size_t>(Concurrency::kBranches);
    }

    std::size_t done = 0;
    for (const auto& [contest_key, indices] : twins) {
      const Ranking& finalists = rankings_.at(contest_key);
      for (std::size_t place = 1; place < finalists.size() && best < kLongestRefinedPlan; ++place) {
        std::vector<const LoadedStep*> trial = steps;
        for (const std::size_t index : indices) trial[index] = &loaded[first_of[index] + place];
        const double time = bench->microseconds(trial);
        if (time > best * (1 - kLeastGain)) continue;
        best = time;
        steps = std::move(trial);
        for (const std::size_t index : indices) picks[index] = finalists[place];
      }
      if (progress_) progress_("timing the whole plan", ++done, twins.size());
    }
    log("whole plan: {:.1f} us after trying runners-up", best);
    write_cached(key, to_text(picks));
    return picks;
  }

  // In longer plans, steps are long enough not to mind their neighbours, and each trial is slow.
  static constexpr double kLongestRefinedPlan = 3000;
  static constexpr double kLeastGain = 5e-4;

  const KernelContext& context_;
  Library& library_;
  const ProgressCallback& progress_;
  ScratchLimit scratch_;
  const Effort effort_;
  const StepPlan base_;
  const std::vector<Merge> chains_;
  std::vector<Contest> contests_;  // The base plan's steps, then the chains.
  std::map<std::string, Ranking> rankings_;
  std::vector<std::shared_ptr<const Module>> held_;
  std::optional<Sampler> sampler_;
};

}  // namespace

Tuned select_by_timing(const KernelContext& context, const Graph& graph, Library& library,
                       const CompileOptions& options) {
  return Tuner(context, graph, library, options).run();
}

}  // namespace kiln::cuda
