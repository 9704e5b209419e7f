// Builds one kernel's source and its arguments together.
//
// A source is a struct `Step` of constants and small functions, handed to a template from kernels/. Its functions take
// the arguments as `p`. Nothing in it names a node or a buffer, so that equal layers share one kernel.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <vector>

#include "cuda/generate/context.h"

namespace kiln::cuda {

std::string_view stored_name(DType dtype);    // The C++ type in memory.
std::string_view computed_name(DType dtype);  // The C++ type in registers.

class KernelWriter {
 public:
  KernelWriter(const KernelContext& context, const StepPlan& plan, const Step& step);

  const KernelContext& context() const { return context_; }
  const StepPlan& plan() const { return plan_; }
  const Graph& graph() const { return *plan_.graph; }

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    append(fmt::format(format, std::forward<Args>(args)...));
  }
  // Starts a block with this head.
  template <class... Args>
  void open(fmt::format_string<Args...> format, Args&&... args) {
    append(fmt::format(format, std::forward<Args>(args)...) + " {");
    blocks_.push_back(++block_count_);
  }
  void close(std::string_view after = "");
  // Declares a constant variable, and returns its name.
  template <class... Args>
  std::string let(std::string_view type, fmt::format_string<Args...> format, Args&&... args) {
    std::string name = fresh();
    append(fmt::format("const {} {} = {};", type, name, fmt::format(format, std::forward<Args>(args)...)));
    return name;
  }
  std::string fresh();
  void constants(std::initializer_list<std::pair<std::string_view, std::int64_t>> values);  // static constexpr int

  // Identifies the innermost open block, so that a variable's user can ask whether it is still in scope.
  int block() const { return blocks_.back(); }
  bool is_open(int block) const;

  // Whatever comes from a shape or a scalar constant must pass through these. It becomes a literal in a tuned kernel
  // and an argument in a general one.
  std::string size(std::int64_t value);
  std::string number(const Tensor& scalar);
  std::string number(double value);

  std::string argument(std::int64_t value);  // Never a literal.
  std::string pointer(const View& view);
  std::string pointer(WeightSource weights, std::string_view type);
  void add_tensor_map(const TensorMapSpec& map);  // p.map

  struct Entry {
    std::string_view header;    // In kernels/.
    std::string_view function;  // Its template.
    int threads = 0;
    int blocks_per_multiprocessor = 1;
  };
  // The caller goes on to set the launch's grid, cluster and shared memory.
  Kernel finish(const Entry& entry);

 private:
  void append(const std::string& text);
  std::string bits(std::uint64_t value, std::string_view type);

  const KernelContext& context_;
  const StepPlan& plan_;
  bool needs_wide_index_;
  Kernel kernel_;
  std::string body_;
  std::vector<int> blocks_{0};
  int block_count_ = 0;
  int variable_count_ = 0;
};

}  // namespace kiln::cuda
