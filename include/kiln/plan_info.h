// What a back end tells about its device and its plans.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "kiln/tensor.h"

namespace kiln {

struct DeviceInfo {
  std::string kind;    // "cpu" or "cuda"
  std::string name;    // "NVIDIA H100 80GB HBM3"
  std::string target;  // Saved programs and sections are valid only where this is the same.
  bool uses_host_memory = false;
  // Nominal rates for StepInfo's floor; 0 if not known.
  double fp16_flops_per_second = 0;
  double bytes_per_second = 0;
  std::size_t memory_bytes = 0;  // Of a device with memory of its own; 0 if not known.
};

struct StepInfo {
  std::string name;        // The origin of its main node.
  std::string operations;  // "conv+mish+add"
  std::string tactic;
  std::string device;  // "cpu" or "cuda"
  TensorType output;   // As stored.
  double flops = 0;
  double bytes = 0;  // The least that it reads and writes.
};

struct PlanInfo {
  std::vector<StepInfo> steps;
  std::size_t arena_bytes = 0;  // For each runner.
  std::size_t weight_bytes = 0;
};

}  // namespace kiln
