// For tests of whole engines on the GPU.
#pragma once

#include "tests/engine/fixtures.h"
#include "tests/gpu/fixture.h"

namespace kiln::test {

inline RuntimeOptions on_gpu(std::string* notes = nullptr) {
  return {.device = {Device::Kind::kCuda}, .note = [notes](std::string_view note) {
            if (notes != nullptr) *notes += note;
          }};
}

inline std::vector<Tensor> run(Context& context, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> outputs;
  context.run(inputs, outputs);
  return outputs;
}

}  // namespace kiln::test
