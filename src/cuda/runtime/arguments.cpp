#include "cuda/runtime/arguments.h"

#include <algorithm>
#include <bit>

namespace kiln::cuda {
namespace {

// More would push what the running step needs out of L2.
constexpr std::size_t kMaxPrefetchBytes = 16 << 20;
constexpr std::size_t kUsualWords = 96;

struct StepHeader {
  CUdeviceptr fault;
  CUdeviceptr later_weights;
  std::uint32_t later_weight_bytes;
  std::uint32_t runs_backwards;
};

CUtensorMap encode(const TensorMapSpec& spec, CUdeviceptr address) {
  using Element = TensorMapSpec::Element;
  // TFLOAT32 rounds as it copies, where the tensor cores would truncate.
  const CUtensorMapDataType type = spec.element == Element::kFloat16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                   : spec.element == Element::kTf32  ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                                                                     : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  const std::uint32_t row_bytes = spec.box[0] * (spec.element == Element::kFloat16 ? 2 : 4);
  const CUtensorMapSwizzle swizzle = !spec.swizzled     ? CU_TENSOR_MAP_SWIZZLE_NONE
                                     : row_bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : row_bytes == 64  ? CU_TENSOR_MAP_SWIZZLE_64B
                                                        : CU_TENSOR_MAP_SWIZZLE_32B;
  void* const start = reinterpret_cast<void*>(address);
  CUtensorMap map;
  if (spec.im2col) {
    KILN_CUDA(cuTensorMapEncodeIm2col, &map, type, 4, start, spec.sizes.data(), spec.byte_strides.data(),
              spec.lower_corner.data(), spec.upper_corner.data(), spec.box[0], spec.box[1], spec.steps.data(),
              CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
              CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  } else {
    KILN_CUDA(cuTensorMapEncodeTiled, &map, type, 4, start, spec.sizes.data(), spec.byte_strides.data(),
              spec.box.data(), spec.steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
              CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  return map;
}

template <class T>
void append(std::vector<std::uint64_t>& words, const T& value) {
  const auto parts = std::bit_cast<std::array<std::uint64_t, sizeof(T) / sizeof(std::uint64_t)>>(value);
  words.insert(words.end(), parts.begin(), parts.end());
}

}  // namespace

std::vector<std::uint64_t> encode_arguments(const LoadedStep& step, std::span<const CUdeviceptr> buffers,
                                            CUdeviceptr fault, const Weights* later, bool backwards) {
  const auto resolve = [&](const Address& address) {
    const bool is_buffer = address.space == Address::Space::kBuffer;
    return (is_buffer ? buffers[address.index] : address_of(step.weights[address.index]->memory.get())) +
           address.offset;
  };
  std::vector<std::uint64_t> words;
  words.reserve(kUsualWords);
  for (const TensorMapSpec& map : step.launch.maps) append(words, encode(map, resolve(map.address)));
  StepHeader header{.fault = fault, .runs_backwards = backwards ? 1U : 0U};
  if (later != nullptr) {
    header.later_weights = address_of(later->memory.get());
    header.later_weight_bytes = std::min(later->bytes, kMaxPrefetchBytes) / 16 * 16;
  }
  append(words, header);
  for (const Address& pointer : step.launch.pointers) words.push_back(resolve(pointer));
  words.insert(words.end(), step.launch.numbers.begin(), step.launch.numbers.end());
  words.resize(round_up(std::ssize(words), 8));  // A tensor map pads the struct to 64 bytes.
  return words;
}

std::vector<int> buffers_of(const Launch& launch) {
  std::vector<int> buffers;
  buffers.reserve(launch.maps.size() + launch.pointers.size());
  for (const TensorMapSpec& map : launch.maps) buffers.push_back(map.address.index);
  for (const Address& pointer : launch.pointers) {
    if (pointer.space == Address::Space::kBuffer) buffers.push_back(pointer.index);
  }
  return buffers;
}

}  // namespace kiln::cuda
