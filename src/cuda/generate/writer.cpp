#include "cuda/generate/writer.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "cuda/generate/headers.h"
#include "support/hash.h"

namespace kiln::cuda {
namespace {

// Leaves room for the overhang of tiles and padding.
constexpr std::int64_t kMaxNarrowIndex = (std::int64_t{1} << 31) - (1 << 24);

bool needs_wide_index(const StepPlan& plan, const Step& step) {
  const auto is_large = [&](ValueId value) {
    const auto& view = plan.views[value];
    return (view ? plan.buffers[view->buffer].elements : element_count(plan.graph->shape(value))) > kMaxNarrowIndex;
  };
  for (const Stage& stage : step.stages) {
    for (const NodeId id : stage.nodes) {
      const Node& node = plan.graph->node(id);
      if (std::ranges::any_of(node.inputs, is_large) || std::ranges::any_of(node.outputs, is_large)) return true;
    }
  }
  return std::ranges::any_of(step.reads, is_large) || std::ranges::any_of(step.writes, [&](const Write& write) {
           return plan.buffers[write.view.buffer].elements > kMaxNarrowIndex;
         });
}

}  // namespace

std::string key_of_source(const std::string& source) {
  static const std::string headers = [] {
    std::string all;
    for (const EmbeddedFile& file : kernel_headers()) all += file.text;
    return digest(all);
  }();
  return digest(headers + source);
}

std::string_view stored_name(DType dtype) {
  static constexpr std::array<std::string_view, 12> kNames{
      "bool", "signed char", "short", "int", "i64", "unsigned char", "u16", "u32", "u64", "half", "float", "double"};
  return kNames.at(static_cast<std::size_t>(dtype));
}

std::string_view computed_name(DType dtype) { return stored_name(dtype == DType::kFloat16 ? DType::kFloat32 : dtype); }

KernelWriter::KernelWriter(const KernelContext& context, const StepPlan& plan, const Step& step)
    : context_(context), plan_(plan), needs_wide_index_(needs_wide_index(plan, step)) {}

void KernelWriter::append(const std::string& text) { body_.append(2 * blocks_.size(), ' ').append(text) += '\n'; }

void KernelWriter::close(std::string_view after) {
  blocks_.pop_back();
  line("}}{}", after);
}

std::string KernelWriter::fresh() { return fmt::format("v{}", variable_count_++); }

void KernelWriter::constants(std::initializer_list<std::pair<std::string_view, std::int64_t>> values) {
  for (const auto& [name, value] : values) line("static constexpr int {} = {};", name, value);
}

bool KernelWriter::is_open(int block) const { return std::ranges::binary_search(blocks_, block); }

std::string KernelWriter::argument(std::int64_t value) {
  kernel_.launch.numbers.push_back(value);
  return fmt::format("p.numbers[{}]", kernel_.launch.numbers.size() - 1);
}

std::string KernelWriter::size(std::int64_t value) {
  return fmt::format("Index({})", context_.general ? argument(value) : std::to_string(value));
}

std::string KernelWriter::bits(std::uint64_t value, std::string_view type) {
  return fmt::format("from_bits<{}>({})", type,
                     context_.general ? argument(std::bit_cast<std::int64_t>(value)) : fmt::format("{:#x}ULL", value));
}

std::string KernelWriter::number(const Tensor& scalar) {
  const Tensor wide = scalar.dtype() == DType::kFloat16 ? converted(scalar, DType::kFloat32) : scalar;
  std::uint64_t value = 0;
  std::memcpy(&value, wide.data(), size_of(wide.dtype()));
  return bits(value, stored_name(wide.dtype()));
}

std::string KernelWriter::number(double value) { return bits(std::bit_cast<std::uint64_t>(value), "double"); }

std::string KernelWriter::pointer(const View& view) {
  kernel_.launch.pointers.push_back(address_of(plan_, view));
  return fmt::format("global<{}>(p.pointers[{}])", stored_name(plan_.stored_type(view)),
                     kernel_.launch.pointers.size() - 1);
}

std::string KernelWriter::pointer(WeightSource weights, std::string_view type) {
  Launch& launch = kernel_.launch;
  launch.pointers.push_back({Address::Space::kWeights, static_cast<int>(launch.weights.size())});
  launch.weights.push_back(weights.key);
  kernel_.weights.push_back(std::move(weights));
  return fmt::format("global<const {}>(p.pointers[{}])", type, launch.pointers.size() - 1);
}

void KernelWriter::add_tensor_map(const TensorMapSpec& map) { kernel_.launch.maps.push_back(map); }

Kernel KernelWriter::finish(const Entry& entry) {
  Launch& launch = kernel_.launch;
  // C++ has no empty arrays.
  if (launch.numbers.empty()) launch.numbers.push_back(0);
  kernel_.source = fmt::format(
      R"(using Index = {index};
#include "cuda/kernels/{header}"
using namespace kiln;
using namespace kiln::device;

struct Params {{
  {map}StepHeader header;
  void* pointers[{pointers}];
  i64 numbers[{numbers}];
}};

struct Step {{
{body}}};

#if __CUDA_ARCH__ < 700
#undef __grid_constant__
#define __grid_constant__
#endif
extern "C" __global__ void __launch_bounds__({threads}, {blocks}) {name}(const __grid_constant__ Params p) {{
  {function}<Step>(p);
}}
)",
      fmt::arg("index", needs_wide_index_ ? "long long" : "int"), fmt::arg("header", entry.header),
      fmt::arg("map", launch.maps.empty() ? "" : "TensorMap map;\n  "), fmt::arg("pointers", launch.pointers.size()),
      fmt::arg("numbers", launch.numbers.size()), fmt::arg("body", body_), fmt::arg("threads", entry.threads),
      fmt::arg("blocks", entry.blocks_per_multiprocessor), fmt::arg("name", kEntryPoint),
      fmt::arg("function", entry.function));
  launch.kernel = key_of_source(kernel_.source);
  launch.threads = entry.threads;
  return std::move(kernel_);
}

}  // namespace kiln::cuda
