// What generation hands to the runtime. Generation is pure: it needs neither a GPU nor a compiler.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace kiln::cuda {

// The GPU that kernels are made for. The defaults are an H100's.
struct Target {
  int arch = 90;  // The compute capability, times ten.
  int multiprocessors = 132;
  int shared_bytes_per_block = 232448;
  int shared_bytes_per_multiprocessor = 233472;
  int driver_major = 0;  // The newest CUDA whose code its driver loads; 0 if not known.

  // Volta has tensor cores too, but lacks the instructions through which Kiln uses them.
  bool uses_tensor_cores() const { return arch >= 75; }
  bool is_hopper() const { return arch == 90; }
  bool overlaps_launches() const { return arch >= 90; }
};

struct Address {
  enum class Space : std::uint8_t { kBuffer, kWeights };
  Space space = Space::kBuffer;
  int index = 0;            // Of a buffer in the plan, or in Launch::weights.
  std::int64_t offset = 0;  // In bytes.
};

// An NHWC image as the tensor copy engine reads it. Lists start with the fastest axis.
struct TensorMapSpec {
  enum class Element : std::uint8_t { kFloat16, kFloat32, kTf32 };
  Address address;
  Element element{};
  std::array<std::uint64_t, 4> sizes{};
  std::array<std::uint64_t, 3> byte_strides{};
  std::array<std::uint32_t, 4> box{};  // For im2col, channels and pixels only.
  bool im2col = false;
  bool swizzled = true;  // Over the box's rows.
  std::array<int, 2> lower_corner{};
  std::array<int, 2> upper_corner{};
  std::array<std::uint32_t, 4> steps{1, 1, 1, 1};
};

// Everything that a launch needs but memory. Engine files store this.
struct Launch {
  std::string kernel;  // The key of its source.
  std::array<std::uint32_t, 3> grid{1, 1, 1};
  std::uint32_t threads = 0;
  std::uint32_t cluster = 1;  // Along z.
  std::uint32_t shared_bytes = 0;
  std::vector<TensorMapSpec> maps;
  std::vector<Address> pointers;
  std::vector<std::int64_t> numbers;
  std::vector<std::string> weights;  // Keys.
};

// Constants in the form that a kernel reads. Equal keys mean equal bytes.
struct WeightSource {
  std::string key;
  std::size_t bytes = 0;
  std::function<void(std::span<std::byte>)> pack;  // Into zeroed memory.
};

struct Kernel {
  std::string source;
  Launch launch;
  std::vector<WeightSource> weights;
};

// One way of running a step.
struct Tactic {
  std::string family;         // Which of the templates in kernels/, and in which mode.
  std::string variant;        // What is compiled in. A step's tactics of one variant share a source.
  std::string settings;       // What is chosen at launch.
  double cost = 0;            // The cost model's guess, in microseconds.
  bool fits_any_size = true;  // As a general kernel; false if it needs the last axis to be a multiple of something.
  std::function<Kernel()> generate;

  std::string name() const { return settings.empty() ? variant : variant + ' ' + settings; }
};

inline constexpr const char* kEntryPoint = "kiln_step";

// A digest of a source and of the headers that it may include.
std::string key_of_source(const std::string& source);

}  // namespace kiln::cuda
