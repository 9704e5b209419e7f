#include "cuda/runtime/architectures.h"

#include <fmt/format.h>

#include <array>

#include "kiln/error.h"

namespace kiln::cuda {
namespace {

// Raise it when saved launches or packed weights change their meaning. Older plans are then discarded.
constexpr int kPlanVersion = 1;

constexpr int kKiB = 1024;
constexpr std::array<Target, 11> kTypicalCards{{
    {60, 56, 48 * kKiB, 64 * kKiB},      // P100
    {61, 28, 48 * kKiB, 96 * kKiB},      // GTX 1080 Ti
    {70, 80, 96 * kKiB, 96 * kKiB},      // V100
    {75, 40, 64 * kKiB, 64 * kKiB},      // T4
    {80, 108, 163 * kKiB, 164 * kKiB},   // A100
    {86, 72, 99 * kKiB, 100 * kKiB},     // A10
    {89, 58, 99 * kKiB, 100 * kKiB},     // L4
    {90, 132, 227 * kKiB, 228 * kKiB},   // H100
    {100, 148, 227 * kKiB, 228 * kKiB},  // B200
    {103, 148, 227 * kKiB, 228 * kKiB},  // B300
    {120, 84, 99 * kKiB, 100 * kKiB},    // RTX 5080
}};

}  // namespace

Target typical_target(std::string_view name) {
  std::string known;
  for (const Target& card : kTypicalCards) {
    const std::string own = fmt::format("sm_{}", card.arch);
    if (own == name) return card;
    known += (known.empty() ? "" : ", ") + own;
  }
  throw Error(fmt::format("\"{}\" is not a target: use one of {}", name, known));
}

std::string plan_target(int arch) { return fmt::format("sm_{} v{}", arch, kPlanVersion); }

}  // namespace kiln::cuda
