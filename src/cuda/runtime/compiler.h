// NVRTC, loaded on first use. It needs no GPU, and a built engine does not need it.
#pragma once

#include <string>

#include "cuda/generate/kernel.h"
#include "cuda/runtime/compile_pool.h"

namespace kiln::cuda {

enum class CodeForm : std::uint8_t {
  kCubin,
  kPtx,  // Runs on any later GPU too, which lets one card test the code for older ones.
};

// From the disk cache if it is there; else by `pool`, or without one in this process. May be called from many threads.
std::string compile_kernel(const std::string& source, const Target& target, CodeForm form = CodeForm::kCubin,
                           CompilePool* pool = nullptr);

// The calls to compile_kernel so far, for tests of what must work without NVRTC.
std::size_t kernels_requested();

}  // namespace kiln::cuda
