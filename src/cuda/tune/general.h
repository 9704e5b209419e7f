// Kernels that take their sizes as arguments, so that a new shape costs planning and no compile.
#pragma once

#include <map>
#include <set>
#include <string>

#include "cuda/runtime/library.h"
#include "cuda/tune/selection.h"

namespace kiln::cuda {

class GeneralKernels {
 public:
  // Picks up the list that save() wrote, if `saved` has one.
  GeneralKernels(Library& library, const SectionReader* saved);

  // Compiles enough for graphs like this one at any size.
  void prepare(const KernelContext& context, const Graph& graph, const ProgressCallback& progress);
  // For each step, the cheapest kernel at hand, or else the cheapest of all, which is then compiled and kept.
  Selection select(const KernelContext& context, const Graph& graph, const ProgressCallback& progress);

  // Returns the keys of the kernels, for the library to write.
  std::vector<std::string> save(SectionWriter& writer) const;

 private:
  struct Entry {
    std::string variant;
    std::shared_ptr<const Module> module;  // Null while it is only in the engine file.
  };

  void keep(std::span<const Kernel> kernels, const std::vector<std::string>& variants,
            const ProgressCallback& progress);

  Library& library_;
  std::map<std::string, Entry> kernels_;
  std::set<std::string> variants_;
};

}  // namespace kiln::cuda
