#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kiln/engine.h"
#include "kiln/inputs.h"

namespace kiln {

struct Comparison {
  std::string name;
  double relative_l2 = 0;    // Infinite if the shapes differ, or NaNs or infinities do.
  double worst_element = 0;  // The largest difference, over the largest expected magnitude.
  bool passed = false;
};

struct VerifyOptions {
  // The relative L2 error allowed; a single element may be four times as far out. The default is 1e-4 for the CPU and
  // strict FP32, and 1.5e-2 for TF32 and FP16.
  std::optional<double> tolerance;
  // Answers to compare with. If empty, the reference evaluator gives them.
  NamedTensors expected;
};

struct Verification {
  double tolerance = 0;
  std::vector<Comparison> outputs;  // Of the engine's own plan, unchanged.
  bool passed = false;
  // After a failure against the reference: the first step that is out of tolerance in a second, diagnostic plan, which
  // keeps every step's result.
  std::optional<Comparison> first_divergence;
};

Verification verify(const Engine& engine, std::span<const Tensor> inputs, const VerifyOptions& options = {});

}  // namespace kiln
