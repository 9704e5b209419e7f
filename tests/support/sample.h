// A graph with inputs to run it on, and a short way to write one.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "graph/builder.h"
#include "tests/support/random.h"

namespace kiln::test {

struct Sample {
  Graph graph;
  std::vector<Tensor> inputs;
};

// Each list has an entry per spatial axis, or one for all.
struct Filter {
  std::int64_t filters = 0;  // 0 for as many as the input has channels.
  Ints size = {1};
  Ints strides = {1};
  Ints dilations = {1};
  Ints before;  // Empty for "same" padding, which for a transposed convolution multiplies the size by the stride.
  Ints after;   // Empty for the same as `before`.
  std::int64_t groups = 1;  // kDepthwise for one per channel.
  bool variable = false;    // The weights and bias are inputs of the graph.
};

inline constexpr std::int64_t kDepthwise = 0;

class Sketch {
 public:
  explicit Sketch(std::uint64_t seed) : random(seed) {}
  Sketch(const Sketch&) = delete;  // Values point at its graph.
  Sketch& operator=(const Sketch&) = delete;

  Value input(Tensor tensor);
  Value input(const Shape& shape, DType dtype = DType::kFloat32);  // As Random::tensor.
  // Floats are multiples of 1/16, which float16 holds exactly, for primitives that round, compare or rank.
  Value exact_input(const Shape& shape, DType dtype, double low, double high);
  Value weights(const Shape& shape, double low, double high, DType dtype = DType::kFloat32);
  void output(Value value);

  // The weights keep the mean square of the activations as it is.
  Value conv(Value x, const Filter& filter);
  Value conv_transpose(Value x, const Filter& filter);
  Value dense(Value x, std::int64_t units);

  Sample finish() { return std::move(sample_); }
  Graph& graph() { return sample_.graph; }

  Random random;

 private:
  Value filtered(Value x, const Filter& filter, bool transposed);

  Sample sample_;
};

Value pool(op::Pool::Kind kind, Value x, const Filter& filter, bool ceil_mode = false);
// Along the axes from 1 on, unless `how` names others. Without scales, the sizes set them.
Value resize(Value x, const Ints& sizes, op::Resize how = {}, std::vector<double> scales = {});

// The body of a condition or a loop.
Subgraph subgraph(const std::vector<TensorType>& types,
                  const std::function<std::vector<Value>(std::vector<Value>)>& draw);

}  // namespace kiln::test
