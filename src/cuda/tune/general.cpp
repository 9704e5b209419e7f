#include "cuda/tune/general.h"

#include <algorithm>
#include <sstream>

namespace kiln::cuda {
namespace {

// A line for each kernel: its key, a space, and its variant.
const std::string kSection = "general";

}  // namespace

GeneralKernels::GeneralKernels(Library& library, const SectionReader* saved) : library_(library) {
  const std::optional<std::size_t> size = saved != nullptr ? saved->size(kSection) : std::nullopt;
  if (!size) return;
  std::string text(*size, '\0');
  saved->read(kSection, std::as_writable_bytes(std::span(text)));
  std::istringstream lines(text);
  for (std::string key, variant; std::getline(lines, key, ' ') && std::getline(lines, variant);) {
    kernels_[key].variant = variant;
    variants_.insert(variant);
  }
}

void GeneralKernels::keep(std::span<const Kernel> kernels, const std::vector<std::string>& variants,
                          const ProgressCallback& progress) {
  const auto modules = library_.load_modules(kernels, progress);
  for (std::size_t i = 0; i < kernels.size(); ++i) kernels_[kernels[i].launch.kernel] = {variants[i], modules[i]};
  variants_.insert(variants.begin(), variants.end());
}

void GeneralKernels::prepare(const KernelContext& context, const Graph& graph, const ProgressCallback& progress) {
  std::vector<Kernel> kernels;
  std::vector<std::string> variants;
  const StepPlan plan = base_plan(context, graph);
  for (const Step& step : plan.steps) {
    const std::vector<Tactic> tactics = tactics_for({context, plan, step});
    for (const Tactic* tactic :
         std::set{&tactics.front(), &*std::ranges::find(tactics, true, &Tactic::fits_any_size)}) {
      kernels.push_back(tactic->generate());
      variants.push_back(tactic->variant);
    }
  }
  keep(kernels, variants, progress);
}

Selection GeneralKernels::select(const KernelContext& context, const Graph& graph, const ProgressCallback& progress) {
  std::vector<std::string> variants;
  Selection selection = cuda::select(context, graph, [&](const std::vector<Tactic>& tactics) -> const Tactic& {
    std::set<std::string_view> tried;
    const auto at_hand = std::ranges::find_if(tactics, [&](const Tactic& tactic) {
      return variants_.contains(tactic.variant) && tried.insert(tactic.variant).second &&
             kernels_.contains(tactic.generate().launch.kernel);
    });
    const Tactic& choice = at_hand != tactics.end() ? *at_hand : tactics.front();
    variants.push_back(choice.variant);
    return choice;
  });
  keep(selection.kernels, variants, progress);
  return selection;
}

std::vector<std::string> GeneralKernels::save(SectionWriter& writer) const {
  std::string text;
  std::vector<std::string> keys;
  for (const auto& [key, entry] : kernels_) {
    text += key + ' ' + entry.variant + '\n';
    keys.push_back(key);
  }
  writer.write(kSection, std::as_bytes(std::span(text)));
  return keys;
}

}  // namespace kiln::cuda
