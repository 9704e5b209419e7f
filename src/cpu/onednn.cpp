// Convolution, matrix multiplication and pooling in float32, on oneDNN. Activations stay channels last, so
// only weights are ever reordered. Unlike the reference, its relu, clamp and max pool drop a NaN.
#include <algorithm>
#include <limits>
#include <oneapi/dnnl/dnnl.hpp>

#include "cpu/kernel.h"
#include "graph/geometry.h"

namespace kiln::cpu {
namespace {

using dnnl::algorithm;
using Layout = dnnl::memory::desc;

constexpr auto kFloat = dnnl::memory::data_type::f32;
constexpr auto kInference = dnnl::prop_kind::forward_inference;
constexpr bool kMayFail = true;

// Never destroyed, since a program may outlive this file's statics.
const dnnl::engine& engine() {
  static const auto* const kEngine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *kEngine;
}

Layout dense(const Shape& shape) { return {shape, kFloat, dense_strides(shape)}; }

Shape with_rank(Shape shape, std::size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

// oneDNN lists the channels second, however they are stored.
Shape channels_second(Shape shape) {
  std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  return shape;
}

Layout image(const Shape& shape) { return {channels_second(shape), kFloat, channels_second(dense_strides(shape))}; }

Layout filters(const Shape& shape, std::int64_t groups) {
  Shape sizes = channels_second(shape);
  Ints strides = channels_second(dense_strides(shape));
  if (groups > 1) {
    sizes[0] /= groups;
    strides.insert(strides.begin(), sizes[0] * strides[0]);
    sizes.insert(sizes.begin(), groups);
  }
  return {sizes, kFloat, strides};
}

Ints gaps(Ints dilations) {
  for (std::int64_t& dilation : dilations) --dilation;
  return dilations;
}

// One execution of a primitive, and where each of its arguments is found.
class Call {
 public:
  struct Argument {
    enum class Place : std::uint8_t { kOperand, kResult, kScratch, kFixed };
    int id;
    Layout layout;
    Place place;
    std::size_t index = 0;  // For scratch memory, in bytes.
    const void* fixed = nullptr;
  };

  Call(dnnl::primitive primitive, std::vector<Argument> arguments)
      : primitive_(std::move(primitive)), arguments_(std::move(arguments)) {}

  void operator()(const Buffers& buffers) {
    if (!stream_) bind();
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      memories_[i].set_data_handle(const_cast<void*>(address(arguments_[i], buffers)));
    }
    // The C++ call would build a map of the arguments each time.
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(primitive_.get(), stream_.get(), static_cast<int>(bound_.size()), bound_.data()),
        "oneDNN could not run a step");
  }

 private:
  static const void* address(const Argument& argument, const Buffers& buffers) {
    using enum Argument::Place;
    if (argument.place == kOperand) return buffers.operands[argument.index];
    if (argument.place == kResult) return buffers.results[argument.index];
    return argument.place == kFixed ? argument.fixed : static_cast<std::byte*>(buffers.scratch) + argument.index;
  }

  // At the first run, so that each runner's copy has handles of its own.
  void bind() {
    stream_ = dnnl::stream(engine());
    for (const Argument& argument : arguments_) {
      bound_.push_back({argument.id, memories_.emplace_back(argument.layout, engine(), nullptr).get()});
    }
  }

  dnnl::primitive primitive_;
  std::vector<Argument> arguments_;
  dnnl::stream stream_;
  std::vector<dnnl::memory> memories_;
  std::vector<dnnl_exec_arg_t> bound_;
};

using Place = Call::Argument::Place;

dnnl::primitive_attr own_scratch() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attributes;
}

struct Activation {
  Fn fn;
  algorithm kind;
  float alpha = 0;
  float beta = 0;
};

constexpr std::array<Activation, 8> kActivations = {{
    {Fn::kRelu, algorithm::eltwise_relu},
    {Fn::kSigmoid, algorithm::eltwise_logistic},
    {Fn::kTanh, algorithm::eltwise_tanh},
    {Fn::kMish, algorithm::eltwise_mish},
    {Fn::kSwish, algorithm::eltwise_swish, 1},
    {Fn::kHardSwish, algorithm::eltwise_hardswish, 1.0F / 6, 0.5F},
    {Fn::kGelu, algorithm::eltwise_gelu_erf},
    {Fn::kGeluTanh, algorithm::eltwise_gelu_tanh},
}};

// A function of two operands, as oneDNN takes it with a tensor and with the scalar `s`.
std::pair<algorithm, Activation> binary_forms(Fn fn, float s) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  switch (fn) {
    case Fn::kAdd:
      return {algorithm::binary_add, {fn, algorithm::eltwise_linear, 1, s}};
    case Fn::kSub:
      return {algorithm::binary_sub, {fn, algorithm::eltwise_linear, 1, -s}};
    case Fn::kMul:
      return {algorithm::binary_mul, {fn, algorithm::eltwise_linear, s, 0}};
    case Fn::kDiv:
      return {algorithm::binary_div, {fn, algorithm::eltwise_linear, 1 / s, 0}};
    case Fn::kMin:
      return {algorithm::binary_min, {fn, algorithm::eltwise_clip, -kInfinity, s}};
    case Fn::kMax:
      return {algorithm::binary_max, {fn, algorithm::eltwise_clip, s, kInfinity}};
    case Fn::kLeakyRelu:
      return {algorithm::undef, {fn, algorithm::eltwise_relu, s}};
    default:
      bug("not a post-op");
  }
}

class Builder {
 public:
  Builder(const Group& group, const Context& context) : group_(group), node_(group.head()), context_(context) {}

  template <class Other>
  std::optional<Kernel> build(const Other& /*op*/) {
    return std::nullopt;
  }

  std::optional<Kernel> build(const op::Conv& conv) {
    return convolution<dnnl::convolution_forward>(algorithm::convolution_direct, conv.window, conv.groups);
  }

  std::optional<Kernel> build(const op::ConvTranspose& conv) {
    return convolution<dnnl::deconvolution_forward>(algorithm::deconvolution_direct, conv.window, conv.groups);
  }

  std::optional<Kernel> build(const op::MatMul& /*matmul*/) {
    const std::size_t rank = result().size();
    if (rank > DNNL_MAX_NDIMS) return std::nullopt;
    return finish(dnnl::matmul::primitive_desc(engine(), read(DNNL_ARG_SRC, 0, dense(with_rank(shape(0), rank))),
                                               read(DNNL_ARG_WEIGHTS, 1, dense(with_rank(shape(1), rank))),
                                               dense(result()), own_scratch(), kMayFail));
  }

  std::optional<Kernel> build(const op::Pool& pool) {
    using enum op::Pool::Kind;
    Window window = explicit_window(pool.window, shape(0));
    if (window.rank() > 3) return std::nullopt;
    // ceil_mode's last window hangs over the padding, and those cells must not be counted.
    for (int axis = 0; axis < window.rank(); ++axis) {
      const std::int64_t reach = (result()[axis + 1] - 1) * window.strides[axis] + window.span(axis);
      const std::int64_t after = reach - window.before[axis] - shape(0)[axis + 1];
      if (after > window.after[axis] && pool.kind == kMeanCountingPadding) return std::nullopt;
      window.after[axis] = std::max(window.after[axis], after);
    }
    const algorithm kind = pool.kind == kMax    ? algorithm::pooling_max
                           : pool.kind == kMean ? algorithm::pooling_avg_exclude_padding
                                                : algorithm::pooling_avg_include_padding;
    return finish(dnnl::pooling_forward::primitive_desc(
        engine(), kInference, kind, read(DNNL_ARG_SRC, 0, image(shape(0))), image(result()), window.strides,
        window.size, gaps(window.dilations), window.before, window.after, own_scratch(), kMayFail));
  }

 private:
  const Shape& shape(int operand) const { return context_.graph.shape(node_.inputs[operand]); }
  const Shape& result() const { return context_.graph.shape(node_.output()); }

  Call::Argument operand(int id, ValueId value, const Layout& layout) {
    kernel_.operands.push_back(value);
    return {id, layout, Place::kOperand, kernel_.operands.size() - 1};
  }

  Layout read(int id, int input, const Layout& layout) {
    return arguments_.emplace_back(operand(id, node_.inputs[input], layout)).layout;
  }

  Call::Argument scratch(int id, const Layout& layout) {
    const std::size_t offset = kernel_.scratch_bytes;
    kernel_.scratch_bytes += round_up(static_cast<std::int64_t>(layout.get_size()), 256);
    return {id, layout, Place::kScratch, offset};
  }

  // oneDNN's own reference code is far slower than Kiln's.
  static bool is_fast(const dnnl::primitive_desc& plan) {
    return plan && std::string_view(plan.impl_info_str()).find("ref") == std::string_view::npos;
  }

  std::optional<Kernel> finish(const dnnl::primitive_desc& plan) {
    if (!is_fast(plan)) return std::nullopt;
    arguments_.push_back({DNNL_ARG_DST, plan.dst_desc(0), Place::kResult});
    arguments_.push_back(scratch(DNNL_ARG_SCRATCHPAD, plan.scratchpad_desc()));
    calls_.emplace_back(dnnl::primitive(plan), std::move(arguments_));
    kernel_.tactic = std::string("oneDNN ") + plan.impl_info_str();
    kernel_.run = [calls = std::move(calls_)](const Buffers& buffers) mutable {
      for (Call& call : calls) call(buffers);
    };
    return std::move(kernel_);
  }

  dnnl::post_ops post_ops() {
    dnnl::post_ops chain;
    const auto is = [](const PostOp& post, Fn fn) { return post.fn == fn && !post.reads_tensor(); };
    for (std::span rest = group_.post_ops; !rest.empty(); rest = rest.subspan(1)) {
      const PostOp& post = rest[0];
      if (rest.size() > 1 && (is(post, Fn::kRelu) || is(post, Fn::kMax)) && is(rest[1], Fn::kMin) &&
          post.scalar <= rest[1].scalar) {
        chain.append_eltwise(algorithm::eltwise_clip, post.scalar, rest[1].scalar);
        rest = rest.subspan(1);
      } else if (post.reads_tensor()) {
        const bool whole = post.operand == PostOp::Operand::kPerElement;
        const Layout layout = image(whole ? result() : with_rank({result().back()}, result().size()));
        arguments_.push_back(operand(DNNL_ARG_ATTR_MULTIPLE_POST_OP(chain.len()) | DNNL_ARG_SRC_1, post.value, layout));
        chain.append_binary(binary_forms(post.fn, 1).first, layout);
      } else {
        const Activation form = post.operand == PostOp::Operand::kScalar
                                    ? binary_forms(post.fn, post.scalar).second
                                    : *std::ranges::find(kActivations, post.fn, &Activation::fn);
        chain.append_eltwise(form.kind, form.alpha, form.beta);
      }
    }
    return chain;
  }

  // Constants are reordered now, and other weights in each run.
  void add_weights(const Layout& given, const Layout& wanted) {
    const Tensor* constant = constant_weights(context_.graph, node_);
    if (!constant) {
      const dnnl::reorder::primitive_desc plan(engine(), given, engine(), wanted, own_scratch());
      Call::Argument packed = scratch(DNNL_ARG_TO, wanted);
      calls_.emplace_back(dnnl::reorder(plan), std::vector{operand(DNNL_ARG_FROM, node_.inputs[1], given), packed,
                                                           scratch(DNNL_ARG_SCRATCHPAD, plan.scratchpad_desc())});
      packed.id = DNNL_ARG_WEIGHTS;
      arguments_.push_back(packed);
      return;
    }
    const std::vector<std::uint8_t> layout = Layout(wanted).get_blob();
    kernel_.weights = context_.weights.get(*constant, {layout.begin(), layout.end()}, [&](Tensor source) {
      Tensor packed({DType::kUInt8, {static_cast<std::int64_t>(wanted.get_size())}});
      dnnl::memory from(given, engine(), source.data());
      dnnl::memory to(wanted, engine(), packed.data());
      dnnl::reorder(from, to).execute(dnnl::stream(engine()), from, to);
      return packed;
    });
    arguments_.push_back({DNNL_ARG_WEIGHTS, wanted, Place::kFixed, 0, kernel_.weights->packed.data()});
  }

  template <class Primitive>
  std::optional<Kernel> convolution(algorithm kind, const Window& written, std::int64_t groups) {
    const Window window = explicit_window(written, shape(0));
    if (window.rank() > 3) return std::nullopt;
    // With few channels a post-op leaves most of each vector idle, and a loop over the result is quicker.
    if (result().back() < 4 && !group_.post_ops.empty()) return std::nullopt;
    const Layout weights = filters(shape(1), groups);
    dnnl::primitive_attr attributes = own_scratch();
    attributes.set_post_ops(post_ops());
    const Layout source = read(DNNL_ARG_SRC, 0, image(shape(0)));
    const typename Primitive::primitive_desc plan(
        engine(), kInference, kind, source, Layout(weights.get_dims(), kFloat, dnnl::memory::format_tag::any),
        read(DNNL_ARG_BIAS, 2, dense(shape(2))), image(result()), window.strides, gaps(window.dilations), window.before,
        window.after, attributes, kMayFail);
    if (is_fast(plan)) add_weights(weights, plan.weights_desc());
    return finish(plan);
  }

  const Group& group_;
  const Node& node_;
  const Context& context_;
  Kernel kernel_;
  std::vector<Call::Argument> arguments_;
  std::vector<Call> calls_;
};

}  // namespace

std::optional<Kernel> onednn_kernel(const Group& group, const Context& context) {
  const auto suits = [&](ValueId value) {
    const TensorType& type = context.graph.type(value);
    return type.dtype == DType::kFloat32 && element_count(type.shape) > 0;
  };
  if (!std::ranges::all_of(group.head().inputs, suits)) return std::nullopt;
  return std::visit([&](const auto& op) { return Builder(group, context).build(op); }, group.head().op);
}

}  // namespace kiln::cpu
