#include "import/common/normalisation.h"
#include "import/keras/call.h"

namespace kiln::keras {
namespace {

Object dense(Call& in) {
  const Value product = matmul(in.real_input(), in.weight());
  return in.activate(affine(product, {}, in.bias()));
}

// Only the signs of the larger weights count. Without a threshold, their mean size gives one, and the scale too.
Object ternary_dense(Call& in) {
  const Value kernel = in.weight();
  const Value sizes = apply(Fn::kAbs, {kernel});
  const Value scale = in["threshold"].is_none() ? mean(sizes, {0, 1}) : scalar_like(kernel, 1);
  const Value ternary = select(sizes > scale * in["threshold"].real(0.5), apply(Fn::kSign, {kernel}) * scale, 0);
  const Value product = matmul(in.real_input(), ternary);
  return in.activate(affine(product, {}, in.bias()));
}

// The bias covers the result's axes from the first of bias_axes on, with size 1 for those that it skips.
Object einsum_dense(Call& in) {
  const std::string equation = in["equation"].text();
  Value y = einsum(equation, {in.real_input(), in.weight()});
  if (in["bias_axes"].is_none()) return in.activate(y);
  Value bias = in.weight();
  if (equation.ends_with("...")) {
    const std::string result = equation.substr(equation.rfind('>') + 1);
    const auto first = static_cast<std::int64_t>(result.find_first_of(in["bias_axes"].text()));
    require(first >= 0, "bias_axes are not among the result's axes");
    bias = unsqueeze(bias, axis_range(bias.rank(), y.rank() - first));
  }
  return in.activate(y + bias);
}

Object embedding(Call& in) {
  const Value tokens = is_float(in.input().dtype()) ? cast(in.input(), DType::kInt32) : in.input();
  Signal result{gather(in.weight(), tokens, 0)};
  if (in["mask_zero"].flag()) result.mask = logical_not(equal(tokens, 0));
  return result;
}

Object reversible_embedding(Call& in) {
  if (!in.argument(1, "reverse").flag()) return embedding(in);
  const Value table = in.weight();
  const Value logits = matmul(in.input(), in["tie_weights"].flag(true) ? swap_last_axes(table) : in.weight());
  const double cap = in["logit_soft_cap"].real(0);
  return cap == 0 ? logits : apply(Fn::kTanh, {logits / cap}) * cap;
}

Object masking(Call& in) {
  const Value x = in.input();
  const Value kept = logical_not(all_of(equal(x, in["mask_value"].real(0)), {-1}));
  return Signal{x * cast(kept, x.dtype()), squeeze(kept, {-1})};
}

Object unchanged(Call& in) { return in.inputs(); }

Object random_in_training(Call& in) {
  if (in["rate stddev drop_path_rate"].real(1) != 0) in.refuse_training();
  return in.input();
}

Object time_distributed(Call& in) {
  const Value x = in.input();
  const Layer& inner = in.layer().sublayers[0];
  check_layer(in.context(), inner);
  Signal steps{merge_axes(x, 0, 2)};
  if (in.mask() && in.mask()->rank() > 2) steps.mask = merge_axes(*in.mask(), 0, 2);
  const Object keywords{Object::Data(Object::Dict{{"training", Object(in.is_training())}})};
  Signal result =
      Call(in.context(), in.graph(), inner, Object(Object::Data(Object::List{steps})), keywords).run().at(0);
  result.value = split_axis(result.value, 0, {sizes_of(x, 0, 2)});
  if (result.mask) {
    result.mask = split_axis(*result.mask, 0, {sizes_of(x, 0, 2)});
  } else if (in.mask()) {
    result.mask = any_of(*in.mask(), axis_range(2, in.mask()->rank()), false);
  }
  return result;
}

// Also serves SpectralNormalization, since training has already normalised the wrapped layer's kernel.
Object sublayers_in_turn(Call& in) {
  Object signals = in.arguments();
  for (const Layer& inner : in.layer().sublayers) {
    check_layer(in.context(), inner);
    signals = Object(Object::Data(Object::List{Call(in.context(), in.graph(), inner, signals).run().at(0)}));
  }
  return signals;
}

}  // namespace

Rules core_layers() {
  return {
      {"Dense", dense, Mask::kPassed, weights_and_bias<1>},
      {"TernaryDense", ternary_dense, Mask::kPassed, weights_and_bias<1>, "Before `quantize()`."},
      {"EinsumDense", einsum_dense, Mask::kOwn,
       [](const Object& config) { return WeightGroups{{"", config["bias_axes"].is_none() ? 1 : 2}}; }},
      {"Embedding", embedding, Mask::kOwn, weight_count<1>},
      {"ReversibleEmbedding", reversible_embedding, Mask::kOwn,
       [](const Object& config) { return WeightGroups{{"", config["tie_weights"].flag(true) ? 1 : 2}}; }},
      {"Masking", masking},
      {"ActivityRegularization Identity InputLayer", unchanged, Mask::kPassed},
      {"AlphaDropout Dropout GaussianDropout GaussianNoise SpatialDropout1D SpatialDropout2D SpatialDropout3D",
       random_in_training, Mask::kPassed, nullptr, "In Keras 2, not when called with `training=True`."},
      {"Pipeline", sublayers_in_turn},
      {"TimeDistributed", time_distributed},
      {"SpectralNormalization", sublayers_in_turn, Mask::kOwn,
       [](const Object& /*config*/) { return WeightGroups{{"", 0, 1}}; }},

      // Those of keras.applications.
      {"StochasticDepth", random_in_training, Mask::kOwn, nullptr, "In Keras 2, not when called with `training=True`."},
      {"LayerScale",
       [](Call& in) {
         require(in.layer().config->has("projection_dim"), "this is not the LayerScale of keras.applications");
         return in.input() * in.weight();
       },
       Mask::kOwn, weight_count<1>},
      {"CustomScaleLayer",
       [](Call& in) {
         const std::vector<Value> inputs = in.inputs();
         require(inputs.size() == 2, "this is not the CustomScaleLayer of keras.applications");
         return inputs[0] + inputs[1] * in["scale"].real();
       }},
  };
}

}  // namespace kiln::keras
