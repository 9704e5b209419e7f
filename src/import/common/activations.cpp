#include "import/common/activations.h"

#include <algorithm>

#include "import/common/arrange.h"

namespace kiln {
namespace {

template <Fn kFn>
Value function(Value x) {
  return apply(kFn, {x});
}

Value glu(Value x) {
  const std::vector<Value> halves = split_evenly(x, -1, 2);
  return halves[0] * apply(Fn::kSigmoid, {halves[1]});
}

struct Row {
  std::string_view name;
  Activation function;
};

constexpr Row kActivations[] = {
    {"celu", [](Value x) { return celu(x); }},
    {"elu", [](Value x) { return elu(x); }},
    {"exponential", function<Fn::kExp>},
    {"gelu", function<Fn::kGelu>},
    {"gelu_tanh", function<Fn::kGeluTanh>},
    {"glu", glu},
    {"hard_shrink", [](Value x) { return shrink(x, 0.5, 0); }},
    {"hard_sigmoid", [](Value x) { return hard_sigmoid(x, 1.0 / 6); }},
    {"hard_silu", function<Fn::kHardSwish>},
    {"hard_swish", function<Fn::kHardSwish>},
    {"hard_tanh", [](Value x) { return clamp(x, -1, 1); }},
    {"identity", [](Value x) { return x; }},
    {"leaky_relu", [](Value x) { return apply(Fn::kLeakyRelu, {x, 0.2}); }},
    {"linear", [](Value x) { return x; }},
    {"log_sigmoid", [](Value x) { return -apply(Fn::kSoftplus, {-x}); }},
    {"log_softmax", [](Value x) { return softmax(x, -1, true); }},
    {"mish", function<Fn::kMish>},
    {"relu", function<Fn::kRelu>},
    {"relu6", [](Value x) { return clamp(x, 0, 6); }},
    {"selu", [](Value x) { return selu(x); }},
    {"sigmoid", function<Fn::kSigmoid>},
    {"silu", function<Fn::kSwish>},
    {"soft_shrink", [](Value x) { return shrink(x, 0.5, 0.5); }},
    {"softmax", [](Value x) { return softmax(x, -1); }},
    {"softplus", function<Fn::kSoftplus>},
    {"softsign", softsign},
    {"sparse_plus", [](Value x) { return select(x <= -1, 0, select(x < 1, (x + 1) * (x + 1) * 0.25, x)); }},
    {"sparse_sigmoid", [](Value x) { return hard_sigmoid(x, 0.5); }},
    {"squareplus", [](Value x) { return (x + apply(Fn::kSqrt, {x * x + 4})) * 0.5; }},
    {"swish", function<Fn::kSwish>},
    {"tanh", function<Fn::kTanh>},
    {"tanh_shrink", [](Value x) { return x - apply(Fn::kTanh, {x}); }},
};

}  // namespace

Value elu(Value x, double alpha) { return select(x > 0, x, alpha * apply(Fn::kExpm1, {x})); }
Value celu(Value x, double alpha) { return select(x > 0, x, alpha * apply(Fn::kExpm1, {x / alpha})); }
Value selu(Value x, double alpha, double scale) { return scale * elu(x, alpha); }
Value hard_sigmoid(Value x, double slope, double offset) { return clamp(x * slope + offset, 0, 1); }
Value softsign(Value x) { return x / (apply(Fn::kAbs, {x}) + 1); }
Value thresholded_relu(Value x, double threshold) { return select(x > threshold, x, 0); }

Value shrink(Value x, double threshold, double bias) {
  return select(x < -threshold, x + bias, select(x > threshold, x - bias, 0));
}

Activation activation_named(std::string_view name) {
  const auto* row = std::ranges::find(kActivations, name, &Row::name);
  return row == std::end(kActivations) ? nullptr : row->function;
}

std::vector<std::string> activation_names() {
  std::vector<std::string> names;
  for (const Row& row : kActivations) names.emplace_back(row.name);
  return names;
}

}  // namespace kiln
