// Arithmetic that moves into a convolution's weights and bias. Batch normalisation is a scale and a shift.
#include <algorithm>
#include <cmath>

#include "rewrite/axis_order.h"
#include "rewrite/rules.h"

namespace kiln::rewrite {
namespace {

// A scale within this factor of 1 keeps weights, and an unscaled input, in the range of float16.
constexpr double kMaxInputScale = 256;

template <class Predicate>
bool all_magnitudes(Value constant, Predicate holds) {
  return std::ranges::all_of(to_doubles(*constant.constant()), [&](double value) { return holds(std::abs(value)); });
}

// An infinity in the weights would turn results into NaN that were only infinite.
bool is_finite_per_channel(const Match& m) {
  const bool divides = m.root().is(Fn::kDiv);
  return is_float(m[k].dtype()) && is_per_channel(m[k], m[inner]) &&
         all_magnitudes(m[k], [&](double size) { return std::isfinite(size) && (size > 0 || !divides); });
}

Value per_bias(const Match& m) { return reshape(m[k], {-1}); }

Value per_filter(const Match& m) {
  Shape shape(m[w].rank(), 1);
  shape.front() = -1;
  return reshape(m[k], shape);
}

Value convolve(const Match& m, Value weights, Value bias) { return apply(m.node(inner).op, {m[x], weights, bias}); }

bool is_mild_input_scale(const Match& m) {
  const bool lines_up = m.op<op::Conv>().groups == 1 || m[k].rank() == 0;
  return is_float(m[k].dtype()) && is_per_channel(m[k], m[x]) && lines_up &&
         all_magnitudes(m[k], [](double size) { return size >= 1 / kMaxInputScale && size <= kMaxInputScale; });
}

// Whether the root is a dense layer over the whole of each transposed x.
bool reads_flattened_transpose(const Match& m) {
  const Shape& shape = m[x].shape();
  if (m[x].rank() < 2 || m.op<op::Transpose>(inner).permutation.front() != 0 || m.op<op::Conv>().groups != 1)
    return false;
  const std::int64_t depth = element_count({shape.begin() + 1, shape.end()});
  return depth > 0 && m[w].shape() == Shape{m[w].dim(0), 1, 1, depth} &&
         m[middle].shape() == Shape{m[middle].dim(0), 1, 1, depth};
}

Value with_permuted_weights(const Match& m) {
  const Ints back = inverse(m.op<op::Transpose>(inner).permutation);
  Shape unflattened = m[inner].shape();
  unflattened.front() = m[w].dim(0);
  const Value weights = reshape(transpose(reshape(m[w], unflattened), back), m[w].shape());
  return apply(m.root().op, {reshape(m[x], {-1, 1, 1, m[w].dim(-1)}), weights, m[b]});
}

}  // namespace

std::vector<Rule> weight_rules() {
  const Pattern convolution =
      (node<op::Conv>(x, fixed(w), fixed(b)) || node<op::ConvTranspose>(x, fixed(w), fixed(b))).as(inner).sole();
  const Pattern cropped = node<op::Slice>(convolution).as(middle).sole();

  return {
      rule("scale-into-conv", convolution * known(k)).when(is_finite_per_channel).to([](const Match& m) {
        return convolve(m, m[w] * per_filter(m), m[b] * per_bias(m));
      }),
      rule("divisor-into-conv", convolution / known(k)).when(is_finite_per_channel).to([](const Match& m) {
        return convolve(m, m[w] / per_filter(m), m[b] / per_bias(m));
      }),
      rule("shift-into-conv", convolution + known(k)).when(is_finite_per_channel).to([](const Match& m) {
        return convolve(m, m[w], m[b] + per_bias(m));
      }),
      rule("subtrahend-into-conv", convolution - known(k)).when(is_finite_per_channel).to([](const Match& m) {
        return convolve(m, m[w], m[b] - per_bias(m));
      }),
      rule("negation-into-conv", -convolution).to([](const Match& m) { return convolve(m, -m[w], -m[b]); }),

      // A crop that depends on a free size is only merged by specialise(), which must find the weights finished.
      rule("affine-before-crop", cropped * known(k) || cropped / known(k) || cropped + known(k) || cropped - known(k))
          .when([](const Match& m) {
            const Ints& axes = m.op<op::Slice>(middle).axes;
            return std::ranges::count(axes, m[inner].rank() - 1) == 0 && is_finite_per_channel(m);
          })
          .to([](const Match& m) {
            std::vector<Value> operands = {apply(m.root().op, {m[inner], m[k]})};
            for (const int i : {1, 2, 3}) operands.push_back({&m.graph(), m.node(middle).inputs[i]});
            return apply(m.node(middle).op, operands);
          }),

      // A shift of the input stays outside: padding must not see it, and an uncentred input would cost precision.
      rule("input-scale-into-conv", node<op::Conv>((x * known(k) || x / known(k)).as(middle).sole(), fixed(w), b))
          .when(is_mild_input_scale)
          .to([](const Match& m) { return apply(m.root().op, {m[x], apply(m.node(middle).op, {m[w], m[k]}), m[b]}); }),

      // A channels-first model flattens in another order than the image is stored in.
      rule("flatten-order-into-conv",
           node<op::Conv>(node<op::Reshape>(node<op::Transpose>(x).as(inner)).as(middle), fixed(w), b))
          .when(reads_flattened_transpose)
          .to(with_permuted_weights),
  };
}

}  // namespace kiln::rewrite
