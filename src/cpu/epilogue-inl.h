// Applies a convolution's post-ops to vectors of its result, and stores them.
// Highway includes this file once for each instruction set.
#if defined(KILN_CPU_EPILOGUE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_CPU_EPILOGUE_INL_H
#undef KILN_CPU_EPILOGUE_INL_H
#else
#define KILN_CPU_EPILOGUE_INL_H
#endif

#include <vector>

#include "cpu/kernel.h"
#include "cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::HWY_NAMESPACE {

class Epilogue {
 public:
  // Appends the tensors that the post-ops read to `operands`.
  Epilogue(const Group& group, const Graph& graph, std::vector<ValueId>& operands)
      : post_ops_(group.post_ops), first_operand_(operands.size()), channels_(graph.shape(group.results()[0]).back()) {
    for (const PostOp& post : post_ops_) {
      if (post.reads_tensor()) operands.push_back(post.value);
    }
  }

  // values[i] holds the channels from `channel` on of pixel pixels[i].
  HWY_INLINE void finish(const Buffers& buffers, Vector* HWY_RESTRICT values, const std::int64_t* HWY_RESTRICT pixels,
                         int count, std::int64_t channel) const {
    const std::int64_t channels = channels_;
    const std::int64_t lanes = channels - channel;
    const void* const* operand = buffers.operands + first_operand_;
    for (const PostOp& post : post_ops_) {
      const float* tensor = post.reads_tensor() ? static_cast<const float*>(*operand++) + channel : nullptr;
      with_function(post.fn, [&](auto function) HWY_ATTR {
        if (post.operand == PostOp::Operand::kPerElement) {
          for (int i = 0; i < count; ++i) values[i] = function(values[i], load(tensor + pixels[i] * channels, lanes));
        } else {
          const Vector other = tensor ? load(tensor, lanes) : all(post.scalar);
          for (int i = 0; i < count; ++i) values[i] = function(values[i], other);
        }
      });
    }
    float* const result = static_cast<float*>(buffers.results[0]) + channel;
    for (int i = 0; i < count; ++i) store(values[i], result + pixels[i] * channels, lanes);
  }

 private:
  std::vector<PostOp> post_ops_;
  std::size_t first_operand_;
  std::int64_t channels_;
};

}  // namespace kiln::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
