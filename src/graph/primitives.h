// The primitives that every framework's operators are written in.
//
// Each lists its operands, in order. Whatever can depend on an input's size is an operand, not an attribute, so that
// specialising turns it into a constant. Axes are never negative. Images are channels last.
//
// `fields` names the attributes for the printer and the engine file. An engine stores kName, kVersion and the numbers
// of enumerators: a change of meaning raises kVersion, and enumerations grow at the end only.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <variant>

#include "graph/elements.h"
#include "graph/functions.h"
#include "kiln/tensor.h"

namespace kiln {

class Graph;
using Subgraph = std::shared_ptr<const Graph>;  // Closed: what it uses from outside is passed as an input.

// How a filter or a pool moves over the spatial axes. Every list has an entry per spatial axis.
struct Window {
  // With "same", `before` and `after` are zeros and the amounts follow from the input's size. The odd cell goes
  // after (upper) or before (lower).
  enum class Padding : std::uint8_t { kExplicit, kSameUpper, kSameLower };

  Ints size;
  Ints strides;
  Ints dilations;
  Ints before;
  Ints after;
  Padding padding = Padding::kExplicit;

  static Window unit(Ints size);  // Strides and dilations of 1, no padding.
  int rank() const { return static_cast<int>(size.size()); }
  std::int64_t span(int axis) const { return (size[axis] - 1) * dilations[axis] + 1; }

  void fields(auto&& f) {
    f("size", size), f("strides", strides), f("dilations", dilations);
    f("before", before), f("after", after), f("padding", padding);
  }
};

namespace op {

#define KILN_PRIMITIVE(name, version)             \
  static constexpr std::string_view kName = name; \
  static constexpr int kVersion = version

// (): an input of the graph.
struct Input {
  KILN_PRIMITIVE("input", 1);
  void fields(auto&& /*f*/) {}
};

// ()
struct Constant {
  KILN_PRIMITIVE("constant", 1);
  Tensor value;
  void fields(auto&& f) { f("value", value); }
};

// (operands...), broadcast against each other as in NumPy. float16 is computed in float32 and rounded.
struct Elementwise {
  KILN_PRIMITIVE("elementwise", 1);
  Fn fn{};
  void fields(auto&& f) { f("fn", fn); }
};

// (x). Float to integer truncates and saturates, with NaN as 0; integer to integer wraps; to bool is x != 0.
struct Cast {
  KILN_PRIMITIVE("cast", 1);
  DType to{};
  void fields(auto&& f) { f("to", to); }
};

// (x) -> int64[rank]
struct ShapeOf {
  KILN_PRIMITIVE("shape_of", 1);
  void fields(auto&& /*f*/) {}
};

// (x, shape: int64[n]). One entry may be -1; 0 means 0.
struct Reshape {
  KILN_PRIMITIVE("reshape", 1);
  void fields(auto&& /*f*/) {}
};

// (x, shape: int64[n]). The result has the NumPy broadcast of x's shape and `shape`.
struct Broadcast {
  KILN_PRIMITIVE("broadcast", 1);
  void fields(auto&& /*f*/) {}
};

// (x). Axis i of the result is axis permutation[i] of x.
struct Transpose {
  KILN_PRIMITIVE("transpose", 1);
  Ints permutation;
  void fields(auto&& f) { f("permutation", permutation); }
};

// (x, starts, ends, steps: int64[axes]), each as Python's x[start:end:step].
struct Slice {
  KILN_PRIMITIVE("slice", 1);
  Ints axes;
  void fields(auto&& f) { f("axes", axes); }
};

// (parts...)
struct Concat {
  KILN_PRIMITIVE("concat", 1);
  int axis = 0;
  void fields(auto&& f) { f("axis", axis); }
};

// (x, before, after: int64[rank], fill: scalar). The modes are numpy.pad's. A negative amount crops.
struct Pad {
  KILN_PRIMITIVE("pad", 1);
  enum class Mode : std::uint8_t { kConstant, kReflect, kSymmetric, kEdge, kWrap };
  Mode mode = Mode::kConstant;
  void fields(auto&& f) { f("mode", mode); }
};

// (shape: int64[n]) -> int64. Each element is its own index along `axis`.
struct Iota {
  KILN_PRIMITIVE("iota", 1);
  int axis = 0;
  void fields(auto&& f) { f("axis", axis); }
};

// In the next three, indices have any integer type. A negative one counts from the end; one out of range is an error.

// (x, indices) -> x.shape[:axis] + indices.shape + x.shape[axis+1:]
struct Gather {
  KILN_PRIMITIVE("gather", 1);
  int axis = 0;
  void fields(auto&& f) { f("axis", axis); }
};

// (x, indices: [..., k]) -> indices.shape[:-1] + x.shape[k:]. Each row of `indices` picks from the first k axes.
struct GatherNd {
  KILN_PRIMITIVE("gather_nd", 1);
  void fields(auto&& /*f*/) {}
};

// (x, indices: [..., k], updates: as GatherNd's result) -> x with the updates applied in order.
struct ScatterNd {
  KILN_PRIMITIVE("scatter_nd", 1);
  enum class Combine : std::uint8_t { kReplace, kAdd, kMul, kMin, kMax };
  Combine combine = Combine::kReplace;
  void fields(auto&& f) { f("combine", combine); }
};

// (x: [N, spatial..., C], weights: [O, size..., C / groups], bias: [O]) -> [N, spatial..., O]
struct Conv {
  KILN_PRIMITIVE("conv", 1);
  Window window;
  std::int64_t groups = 1;
  void fields(auto&& f) { window.fields(f), f("groups", groups); }
};

// Operands as for Conv. Input cell i and tap r add to output cell i * stride + r * dilation - before.
// The output's size is (input - 1) * stride + span - before - after. Padding is explicit, and may be negative, which
// adds cells that hold only the bias.
struct ConvTranspose {
  KILN_PRIMITIVE("conv_transpose", 1);
  Window window;
  std::int64_t groups = 1;
  void fields(auto&& f) { window.fields(f), f("groups", groups); }
};

// (x: [N, spatial..., C]). Padding never wins a maximum.
struct Pool {
  KILN_PRIMITIVE("pool", 1);
  enum class Kind : std::uint8_t { kMax, kMean, kMeanCountingPadding };
  Kind kind = Kind::kMax;
  Window window;
  // Adds a last, partial window if it starts before the padding. Its cells past the padding are never counted.
  bool ceil_mode = false;
  void fields(auto&& f) { f("kind", kind), window.fields(f), f("ceil_mode", ceil_mode); }
};

// (x, sizes: int64[axes], scales: float32[axes]). A scale of 0 stands for output size / input size.
struct Resize {
  KILN_PRIMITIVE("resize", 1);
  enum class Filter : std::uint8_t { kNearest, kLinear, kCubic };
  // Where output cell o lies in the input: ONNX's coordinate_transformation_mode.
  enum class Grid : std::uint8_t {
    kAsymmetric,
    kHalfPixel,
    kPytorchHalfPixel,
    kAlignCorners,
    kHalfPixelSymmetric,
    kTfHalfPixelForNearest,
  };
  enum class Rounding : std::uint8_t { kFloor, kCeil, kHalfDown, kHalfUp };
  Ints axes;
  Filter filter = Filter::kNearest;
  Grid grid = Grid::kAsymmetric;
  Rounding rounding = Rounding::kFloor;
  float cubic_coefficient = -0.75F;
  bool exclude_outside = false;  // Taps past the edge get no weight, rather than the edge's value.
  void fields(auto&& f) {
    f("axes", axes), f("filter", filter), f("grid", grid), f("rounding", rounding);
    f("cubic_coefficient", cubic_coefficient), f("exclude_outside", exclude_outside);
  }
};

// (a: [..., M, K], b: [..., K, N]) -> [..., M, N]. Leading axes broadcast.
struct MatMul {
  KILN_PRIMITIVE("matmul", 1);
  void fields(auto&& /*f*/) {}
};

// (x). The axes, in rising order, stay with size 1. The arg kinds take one axis, and give the first index as int64.
struct Reduce {
  KILN_PRIMITIVE("reduce", 1);
  enum class Kind : std::uint8_t { kSum, kMean, kProduct, kMin, kMax, kArgMin, kArgMax };
  Kind kind = Kind::kSum;
  Ints axes;
  void fields(auto&& f) { f("kind", kind), f("axes", axes); }
};

// (x)
struct Softmax {
  KILN_PRIMITIVE("softmax", 1);
  int axis = 0;
  bool logarithm = false;
  void fields(auto&& f) { f("axis", axis), f("logarithm", logarithm); }
};

// (x): the running sum or product along an axis.
struct Cumulate {
  KILN_PRIMITIVE("cumulate", 1);
  int axis = 0;
  bool product = false;
  bool exclusive = false;
  bool reverse = false;
  void fields(auto&& f) { f("axis", axis), f("product", product), f("exclusive", exclusive), f("reverse", reverse); }
};

// (x, k: int64 scalar) -> (values, indices: int64), sorted along the last axis. The lower index wins a tie.
struct TopK {
  KILN_PRIMITIVE("top_k", 1);
  bool largest = true;
  void fields(auto&& f) { f("largest", largest); }
};

// (boxes: [B, 1 or classes, n, 4], scores: [B, classes, n], limit: int64 scalar, iou_threshold, score_threshold)
//   -> int64[B, classes, min(limit, n)]: the boxes kept for each class, best first, then -1.
// A box is two opposite corners. It is a candidate if its score is above score_threshold, and is dropped if its
// overlap with a kept box is above iou_threshold. The lower index wins a tie.
struct NonMaxSuppression {
  KILN_PRIMITIVE("non_max_suppression", 1);
  void fields(auto&& /*f*/) {}
};

// (x) -> int64[count, rank]: where x is not zero, in row-major order.
struct NonZero {
  KILN_PRIMITIVE("non_zero", 1);
  void fields(auto&& /*f*/) {}
};

// (x, scale, zero_point), broadcast -> saturate(round_even(x / scale) + zero_point), of zero_point's type.
struct Quantize {
  KILN_PRIMITIVE("quantize", 1);
  void fields(auto&& /*f*/) {}
};

// (x, scale, zero_point), broadcast -> (x - zero_point) * scale, of scale's type.
struct Dequantize {
  KILN_PRIMITIVE("dequantize", 1);
  void fields(auto&& /*f*/) {}
};

// (condition: bool scalar, arguments...). Both branches take the arguments. Their results agree in type and rank.
struct If {
  KILN_PRIMITIVE("if", 1);
  Subgraph then_branch;
  Subgraph else_branch;
  void fields(auto&& f) { f("then", then_branch), f("else", else_branch); }
};

// (limit: int64 scalar, condition: bool scalar, carried..., invariants...) -> (carried..., stacked...)
// body: (iteration: int64 scalar, carried..., invariants...) -> (condition, carried..., rows...)
// Each row output is stacked along a new first axis.
struct Loop {
  KILN_PRIMITIVE("loop", 1);
  Subgraph body;
  int carried = 0;
  void fields(auto&& f) { f("body", body), f("carried", carried); }
};

#undef KILN_PRIMITIVE

}  // namespace op

using Op =
    std::variant<op::Input, op::Constant, op::Elementwise, op::Cast, op::ShapeOf, op::Reshape, op::Broadcast,
                 op::Transpose, op::Slice, op::Concat, op::Pad, op::Iota, op::Gather, op::GatherNd, op::ScatterNd,
                 op::Conv, op::ConvTranspose, op::Pool, op::Resize, op::MatMul, op::Reduce, op::Softmax, op::Cumulate,
                 op::TopK, op::NonMaxSuppression, op::NonZero, op::Quantize, op::Dequantize, op::If, op::Loop>;

std::string_view name_of(const Op& op);  // An Elementwise goes by its function's name.

}  // namespace kiln
