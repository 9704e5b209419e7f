// The canonical forms of convolutions and pools, and the padding and cropping that they can do themselves.
#include <algorithm>
#include <cmath>

#include "graph/geometry.h"
#include "rewrite/rules.h"

namespace kiln::rewrite {
namespace {

constexpr std::int64_t kMaxMergedPadding = 1 << 16;

template <class AnyOp>
auto& window_of(AnyOp& op) {
  if (auto* conv = std::get_if<op::Conv>(&op)) return conv->window;
  if (auto* pool = std::get_if<op::Pool>(&op)) return pool->window;
  return std::get<op::ConvTranspose>(op).window;
}

const Window& window(const Match& m) { return window_of(m.root().op); }

Op with_window(Op op, const Window& window) {
  window_of(op) = window;
  return op;
}

// With a stride of 1, "same" pads by the same amount at every size.
bool same_padding_is_known(const Match& m) {
  const Window& same = window(m);
  for (int axis = 0; axis < same.rank(); ++axis) {
    if (m[x].dim(axis + 1) == kUnknown && same.strides[axis] != 1) return false;
  }
  return same.padding != Window::Padding::kExplicit;
}

Value with_explicit_padding(const Match& m) {
  Shape shape = m[x].shape();
  std::ranges::replace(shape, kUnknown, 1);
  Op op = with_window(m.root().op, explicit_window(window(m), shape));
  if (auto* pool = std::get_if<op::Pool>(&op)) pool->ceil_mode = false;  // "Same" leaves no partial window.
  return apply(op, m.operands());
}

Value in_two_dimensions(const Match& m) {
  Window wide = window(m);
  for (Ints* list : {&wide.size, &wide.strides, &wide.dilations}) list->insert(list->begin(), 1);
  for (Ints* list : {&wide.before, &wide.after}) list->insert(list->begin(), 0);
  std::vector<Value> operands = m.operands();
  for (Value& operand : operands) {
    if (operand.rank() == 3) operand = unsqueeze(operand, {1});
  }
  return squeeze(apply(with_window(m.root().op, wide), operands), {1});
}

// A row of x is a pixel. Rows of a matrix become images of one pixel, as they are after a global pool.
Value as_convolution(const Match& m) {
  const std::int64_t depth = m[w].dim(-2);
  const std::int64_t filters = m[w].dim(-1);
  const Value weights = reshape(transpose(reshape(m[w], {depth, filters}), {1, 0}), {filters, 1, 1, depth});
  const auto convolve = [&](Value image) { return conv(image, weights, std::nullopt, Window::unit({1, 1})); };
  const auto with_channels = [&](std::int64_t channels) {
    return concat({slice(shape_of(m[x]), 0, 0, -1), ints(m.graph(), {channels})}, 0);
  };
  if (m[x].rank() == 4) return convolve(m[x]);
  const Value rows = m[x].dim(-1) == depth ? m[x] : reshape(m[x], with_channels(depth));
  if (rows.rank() > 4) return reshape(convolve(reshape(rows, {1, 1, -1, depth})), with_channels(filters));
  const Ints added = rows.rank() == 2 ? Ints{1, 2} : Ints{1};
  return squeeze(convolve(unsqueeze(rows, added)), added);
}

// The root's window with the amounts of the Pad `inner` added, if that fills with a number and only grows the image.
std::optional<Window> window_over_pad(const Match& m) {
  const auto before = known_operand(m, m.node(inner), 1);
  const auto after = known_operand(m, m.node(inner), 2);
  Window merged = window(m);
  if (!before || !after || merged.padding != Window::Padding::kExplicit) return std::nullopt;
  if (m.op<op::Pad>(inner).mode != op::Pad::Mode::kConstant) return std::nullopt;
  for (const auto& [amounts, total] : {std::pair(&*before, &merged.before), std::pair(&*after, &merged.after)}) {
    if (amounts->front() != 0 || amounts->back() != 0) return std::nullopt;
    for (int axis = 0; axis < merged.rank(); ++axis) {
      (*total)[axis] += (*amounts)[axis + 1];
      if ((*amounts)[axis + 1] < 0 || (*total)[axis] > kMaxMergedPadding) return std::nullopt;
    }
  }
  return merged;
}

double fill_of_pad(const Match& m) {
  const Tensor* fill = m.graph().constant(m.node(inner).inputs[3]);
  return fill ? *uniform_value(*fill) : NAN;
}

bool is_unpadded(const Window& window) {
  const auto is_zero = [](std::int64_t amount) { return amount == 0; };
  return std::ranges::all_of(window.before, is_zero) && std::ranges::all_of(window.after, is_zero);
}

// Whether the pool can take the Pad's amounts and still have a cell of the image under every window.
bool pool_can_pad(const Match& m) {
  const std::optional<Window> merged = window_over_pad(m);
  if (!merged || m.op<op::Pool>().ceil_mode) return false;
  for (int axis = 0; axis < merged->rank(); ++axis) {
    if (merged->dilations[axis] != 1 || m[x].dim(axis + 1) == 0) return false;
    if (std::max(merged->before[axis], merged->after[axis]) >= merged->size[axis]) return false;
  }
  return true;
}

// The window of the ConvTranspose `inner`, cropped as the root crops its result.
std::optional<Window> window_under_slice(const Match& m) {
  const Ints& axes = m.op<op::Slice>().axes;
  const auto starts = known_operand(m, m.root(), 1);
  const auto ends = known_operand(m, m.root(), 2);
  if (!starts || !ends || known_operand(m, m.root(), 3) != Ints(axes.size(), 1)) return std::nullopt;
  Window cropped = m.op<op::ConvTranspose>(inner).window;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t extent = m[inner].dim(axes[i]);
    if (axes[i] == 0 || axes[i] > cropped.rank() || extent == kUnknown || extent > kMaxMergedPadding)
      return std::nullopt;
    const SliceRange range = slice_range(extent, (*starts)[i], (*ends)[i], 1);
    cropped.before[axes[i] - 1] += range.start;
    cropped.after[axes[i] - 1] += extent - range.start - range.count;
  }
  return cropped;
}

// With a stride of 1, a transposed convolution is a plain one with the filter turned round.
std::optional<Window> forward_window(const Match& m) {
  Window forward = window(m);
  for (int axis = 0; axis < forward.rank(); ++axis) {
    if (forward.strides[axis] != 1) return std::nullopt;
    for (std::int64_t* amount : {&forward.before[axis], &forward.after[axis]}) {
      *amount = forward.span(axis) - 1 - *amount;
      if (*amount < 0 || *amount > kMaxMergedPadding) return std::nullopt;
    }
  }
  return forward;
}

Value as_forward_convolution(const Match& m) {
  Value turned = m[w];
  for (int axis = 1; axis < turned.rank() - 1; ++axis) turned = slice(turned, axis, -1, INT64_MIN, -1);
  return apply(op::Conv{*forward_window(m), m.op<op::ConvTranspose>().groups}, {m[x], turned, m[b]});
}

constexpr std::int64_t kWidestPlainMaximum = 5;

Window centred_square(std::int64_t size) {
  Window square = Window::unit({size, size});
  square.before = square.after = {size / 2, size / 2};
  return square;
}

bool is_wide_sliding_maximum(const Match& m) {
  const Window& wide = window(m);
  const std::int64_t size = wide.size[0];
  const Window square = centred_square(size);
  return m.op<op::Pool>().kind == op::Pool::Kind::kMax && size > kWidestPlainMaximum && size < 32 && size % 2 == 1 &&
         wide.size == square.size && wide.strides == square.strides && wide.dilations == square.dilations &&
         wide.before == square.before && wide.after == square.after;
}

Value as_cascade(const Match& m) {
  Value result = m[x];
  for (std::int64_t reach = window(m).size[0] - 1; reach > 0; reach -= kWidestPlainMaximum - 1) {
    result = apply(op::Pool{op::Pool::Kind::kMax, centred_square(std::min(reach + 1, kWidestPlainMaximum))}, {result});
  }
  return result;
}

}  // namespace

std::vector<Rule> window_rules() {
  using Kind = op::Pool::Kind;
  const Pattern padded = node<op::Pad>(x).as(inner);
  const auto pool_with_padding = [](Kind kind) {
    return [kind](const Match& m) { return apply(op::Pool{kind, *window_over_pad(m)}, {m[x]}); };
  };
  const Pattern rectified = call(Fn::kRelu, {y}).as(x);

  return {
      rule("explicit-padding", node<op::Conv>(x) || node<op::Pool>(x))
          .when(same_padding_is_known)
          .to(with_explicit_padding),

      // Convolution supplies its own zeros, so only a zero fill can move into it.
      rule("pad-into-conv", node<op::Conv>(padded, w, b))
          .when([](const Match& m) { return fill_of_pad(m) == 0 && window_over_pad(m); })
          .to([](const Match& m) { return apply(with_window(m.root().op, *window_over_pad(m)), {m[x], m[w], m[b]}); }),

      // A pool's padding never wins a maximum. Nor does a zero beside the results of a relu, or minus infinity.
      rule("zeros-into-max-pool", node<op::Pool>(node<op::Pad>(rectified).as(inner)))
          .when([](const Match& m) {
            return m.op<op::Pool>().kind == Kind::kMax && fill_of_pad(m) == 0 && pool_can_pad(m);
          })
          .to(pool_with_padding(Kind::kMax)),
      rule("pad-into-max-pool", node<op::Pool>(padded))
          .when([](const Match& m) {
            return m.op<op::Pool>().kind == Kind::kMax && fill_of_pad(m) == -INFINITY && pool_can_pad(m);
          })
          .to(pool_with_padding(Kind::kMax)),

      // The Pad's zeros are counted, so any padding of the pool's own has to be too.
      rule("zeros-into-mean-pool", node<op::Pool>(padded))
          .when([](const Match& m) {
            const Kind kind = m.op<op::Pool>().kind;
            const bool counts_all =
                kind == Kind::kMeanCountingPadding || (kind == Kind::kMean && is_unpadded(window(m)));
            return counts_all && fill_of_pad(m) == 0 && pool_can_pad(m);
          })
          .to(pool_with_padding(Kind::kMeanCountingPadding)),

      rule("crop-into-conv-transpose", node<op::Slice>(node<op::ConvTranspose>(x, w, b).as(inner).sole()))
          .when([](const Match& m) { return window_under_slice(m).has_value(); })
          .to([](const Match& m) {
            return apply(with_window(m.node(inner).op, *window_under_slice(m)), {m[x], m[w], m[b]});
          }),

      rule("transposed-without-stride", node<op::ConvTranspose>(x, fixed(w), b))
          .when([](const Match& m) { return forward_window(m).has_value(); })
          .to(as_forward_convolution),
      // A maximum of maxima reads far fewer cells, and the pools of a pyramid (5, 9, 13) then share their steps.
      rule("wide-max-pool-as-cascade", node<op::Pool>(x)).when(is_wide_sliding_maximum).to(as_cascade),

      rule("window-of-one-axis", node<op::Conv>() || node<op::ConvTranspose>() || node<op::Pool>())
          .when([](const Match& m) { return window(m).rank() == 1; })
          .to(in_two_dimensions),

      // A product of two constants is folded instead.
      rule("matmul-as-conv", node<op::MatMul>(x, fixed(w)))
          .when([](const Match& m) {
            const std::int64_t count = element_count(m[w].shape());
            const bool one_matrix = count > 0 && count == m[w].dim(-2) * m[w].dim(-1) && m[w].rank() <= m[x].rank();
            return is_float(m[w].dtype()) && one_matrix && !m.usage(m.result()).fixed;
          })
          .to(as_convolution),
  };
}

}  // namespace kiln::rewrite
