#include "import/common/activations.h"
#include "import/keras/call.h"

namespace kiln::keras {
namespace {

Object relu(Call& in) {
  const Value x = in.input();
  const double slope = in["negative_slope"].real(0);
  const double threshold = in["threshold"].real(0);
  Value y = x;
  if (threshold != 0) {
    y = select(x > threshold, x, (x - threshold) * slope);
  } else {
    y = slope == 0 ? apply(Fn::kRelu, {x}) : apply(Fn::kLeakyRelu, {x, slope});
  }
  return in["max_value"].is_none() ? y : minimum(y, in["max_value"].real());
}

Object softmax_layer(Call& in) {
  Value x = in.input();
  const std::optional<Value> mask = in.arguments().at(1).is_none() ? in.mask() : in.tensor(in.arguments().at(1));
  if (mask) x = select(cast(*mask, DType::kBool), x, x - 1e9);
  const Ints axes = in["axis"].is_none() ? Ints{-1} : in["axis"].integers();
  const Value y = axes.size() == 1 ? softmax(x, axes[0]) : apply(Fn::kExp, {x - log_sum_exp(x, axes)});
  return mask && in.context().is_keras3 ? y * cast(*mask, y.dtype()) : y;
}

}  // namespace

Rules activation_layers() {
  return {
      {"Activation", [](Call& in) { return in.activate(in.input()); }, Mask::kPassed},
      {"ELU", [](Call& in) { return elu(in.input(), in["alpha"].real(1)); }, Mask::kPassed},
      {"LeakyReLU", [](Call& in) { return apply(Fn::kLeakyRelu, {in.input(), in["negative_slope alpha"].real(0.3)}); },
       Mask::kPassed},
      {"PReLU", [](Call& in) { return apply(Fn::kLeakyRelu, {in.input(), in.weight()}); }, Mask::kPassed,
       weight_count<1>},
      {"ReLU", relu, Mask::kPassed},
      {"Softmax", softmax_layer, Mask::kPassed},
      {"ThresholdedReLU", [](Call& in) { return thresholded_relu(in.input(), in["theta"].real(1)); }, Mask::kPassed},
  };
}

}  // namespace kiln::keras
