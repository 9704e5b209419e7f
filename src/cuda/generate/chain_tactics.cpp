#include "cuda/generate/tactics.h"
namespace kiln::cuda {
std::vector<Tactic> chain_tactics(const Task&) { return {}; }
}  // namespace kiln::cuda
