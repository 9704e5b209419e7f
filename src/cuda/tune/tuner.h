#pragma once

#include "cuda/runtime/library.h"
#include "cuda/tune/selection.h"

namespace kiln::cuda {

struct Tuned {
  Selection selection;
  std::vector<std::shared_ptr<const Module>> held;  // Keeps what tuning loaded from being loaded again.
};

// Times the cost model's favourites for each distinct step and chain, checks the winners against plainer kernels, and
// then tries the runners-up inside the whole plan. Results are cached on disk. KILN_LOG_TUNING=1 prints them all.
Tuned select_by_timing(const KernelContext& context, const Graph& graph, Library& library,
                       const CompileOptions& options);

}  // namespace kiln::cuda
