#include "cuda/generate/tactics.h"

#include <algorithm>

namespace kiln::cuda {

std::vector<Tactic> tactics_for(const Task& task) {
  std::vector<Tactic> all;
  for (const auto family : {gemm_tactics, chain_tactics, loop_tactics, selection_tactics}) {
    std::ranges::move(family(task), std::back_inserter(all));
  }
  std::ranges::stable_sort(all, {}, &Tactic::cost);
  return all;
}

}  // namespace kiln::cuda
