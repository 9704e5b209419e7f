// Identities of elementwise functions, and the ways in which frameworks spell activations.
#include <algorithm>
#include <numbers>

#include "rewrite/rules.h"

namespace kiln::rewrite {
namespace {

Pattern relu(const Pattern& p) { return call(Fn::kRelu, {p}); }
Pattern exp(const Pattern& p) { return call(Fn::kExp, {p}); }
Pattern tanh(const Pattern& p) { return call(Fn::kTanh, {p}); }
Pattern min(const Pattern& p, const Pattern& q) { return call(Fn::kMin, {p, q}); }
Pattern max(const Pattern& p, const Pattern& q) { return call(Fn::kMax, {p, q}); }
Pattern pow(const Pattern& p, const Pattern& q) { return call(Fn::kPow, {p, q}); }
Pattern below(const Pattern& p, const Pattern& q) { return call(Fn::kLess, {p, q}) || call(Fn::kLessEqual, {p, q}); }
Pattern choice(const Pattern& test, const Pattern& yes, const Pattern& no) {
  return call(Fn::kSelect, {test, yes, no});
}
Pattern over(const Pattern& p, double divisor) { return p / divisor || p * (1 / divisor); }

// p * q / divisor, wherever the division is done.
Pattern scaled_product(const Pattern& p, const Pattern& q, double divisor) {
  return over(p * q, divisor) || over(p, divisor) * q || p * over(q, divisor);
}

bool on_floats(const Match& m) { return is_float(m[x].dtype()); }

bool all_elements(Value constant, bool (*holds)(double)) {
  return std::ranges::all_of(to_doubles(*constant.constant()), holds);
}

// The first operand that can give way to a smaller value, as `smaller` finds one, because the others broadcast to the
// result's shape without it.
template <class Smaller>
std::optional<int> needlessly_large(const Match& m, Smaller smaller) {
  const std::vector<Value> operands = m.operands();
  for (int i = 0; i < std::ssize(operands); ++i) {
    const auto covers = [&](const Value& other) {
      return &other != &operands[i] && broadcasts_within(operands[i].shape(), other.shape());
    };
    if (std::ranges::any_of(operands, covers) && smaller(operands[i])) return i;
  }
  return std::nullopt;
}

bool repeats_a_number(Value value) {
  const Tensor* constant = value.constant();
  return constant && value.rank() > 0 && uniform_value(*constant);
}

bool is_static_broadcast(Value value) {
  return producer(value).is<op::Broadcast>() && known_ints({value.graph, producer(value).inputs[1]});
}

std::vector<Rule> identities() {
  return {
      // These two let the patterns below see numbers, and spare back ends a tensor.
      rule("repeated-number", node<op::Elementwise>())
          .when([](const Match& m) { return needlessly_large(m, repeats_a_number).has_value(); })
          .to([](const Match& m) {
            std::vector<Value> operands = m.operands();
            Value& repeated = operands[*needlessly_large(m, repeats_a_number)];
            Tensor number({repeated.dtype(), {}});
            std::ranges::copy(repeated.constant()->bytes().first(number.bytes().size()), number.bytes().begin());
            repeated = constant(m.graph(), number);
            return apply(m.root().op, operands);
          }),
      rule("implicit-broadcast", node<op::Elementwise>())
          .when([](const Match& m) { return needlessly_large(m, is_static_broadcast).has_value(); })
          .to([](const Match& m) {
            std::vector<Value> operands = m.operands();
            Value& spread = operands[*needlessly_large(m, is_static_broadcast)];
            spread.id = producer(spread).inputs[0];
            return apply(m.root().op, operands);
          }),

      rule("constant-last", node<op::Elementwise>(fixed(k), x))
          .when([](const Match& m) { return is_commutative(m.op<op::Elementwise>().fn) && !m.usage(m[x]).fixed; })
          .to([](const Match& m) { return apply(m.root().op, {m[x], m[k]}); }),

      rule("identity", x * 1 || x / 1 || x + 0 || x - 0 || pow(x, 1) || -(-x)).to(x),
      rule("negation", x * -1).to(Fn::kNeg, {x}),
      rule("negated-factor", -x * known(k) || -(x * known(k)).sole()).to([](const Match& m) { return m[x] * -m[k]; }),
      rule("square", pow(x, 2)).to(Fn::kMul, {x, x}),
      rule("square-root", pow(x, 0.5)).to(Fn::kSqrt, {x}),
      rule("reciprocal-root", 1 / call(Fn::kSqrt, {x}) || pow(x, -0.5)).to(Fn::kRsqrt, {x}),

      rule("decided-choice", choice(known(k), x, y))
          .when([](const Match& m) {
            return m[k].rank() == 0 && m[x].shape() == m[y].shape() && is_static(m[x].shape());
          })
          .to([](const Match& m) { return uniform_value(*m[k].constant()) == 1 ? m[x] : m[y]; }),

      rule("no-cast", node<op::Cast>(x)).when([](const Match& m) { return m[x].dtype() == m.result().dtype(); }).to(x),
      // Widening a float loses nothing, so the second cast sees the same number without it.
      rule("cast-of-widened", node<op::Cast>(node<op::Cast>(x).as(inner)))
          .when([](const Match& m) { return on_floats(m) && m[inner].dtype() > m[x].dtype(); })
          .to([](const Match& m) { return cast(m[x], m.result().dtype()); }),
  };
}

std::vector<Rule> activations() {
  const Pattern hard_sigmoid = min(relu(over(x, 6) + 0.5), 1);
  const Pattern gauss = 1 + call(Fn::kErf, {over(x, std::numbers::sqrt2)});
  const double root_2_by_pi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const double cubic = 0.044715;
  const Pattern cubic_term = cubic * (pow(x, 3) || x * x * x) || product(cubic * x, x, x);
  const Pattern near_gauss =
      1 + tanh(root_2_by_pi * (x + cubic_term) || product(root_2_by_pi, x, 1 + product(cubic, x, x)));

  return {
      rule("relu", max(x, 0) || call(Fn::kLeakyRelu, {x, 0}))
          .when([](const Match& m) { return m[x].dtype() != DType::kBool; })
          .to(Fn::kRelu, {x}),
      rule("relu-twice", relu(relu(x).as(inner))).to(inner),
      // Back ends look for a bounded relu in this one order.
      rule("bounded-relu", relu(min(x, known(k)).sole()))
          .when([](const Match& m) { return all_elements(m[k], [](double bound) { return bound >= 0; }); })
          .to([](const Match& m) { return apply(Fn::kMin, {apply(Fn::kRelu, {m[x]}), m[k]}); }),

      rule("leaky-relu", choice(below(x, 0), x * fixed(k), x) || choice(below(0, x), x, x * fixed(k)) ||
                             relu(x) - fixed(k) * relu(-x) || relu(x) + fixed(k) * min(x, 0) ||
                             relu(x) + scaled_product(fixed(k), x - call(Fn::kAbs, {x}), 2))
          .when(on_floats)
          .to(Fn::kLeakyRelu, {x, k}),
      rule("leaky-relu-negated", relu(x) + fixed(k) * relu(-x)).when(on_floats).to([](const Match& m) {
        return apply(Fn::kLeakyRelu, {m[x], -m[k]});
      }),
      // With a steeper slope, the maximum picks the other side.
      rule("leaky-relu-as-max", max(x, x * known(k)))
          .when([](const Match& m) {
            return on_floats(m) && all_elements(m[k], [](double slope) { return slope <= 1; });
          })
          .to(Fn::kLeakyRelu, {x, k}),

      rule("sigmoid", 1 / (1 + exp(-x))).to(Fn::kSigmoid, {x}),
      rule("softplus", call(Fn::kLog, {1 + exp(x)}) || call(Fn::kLog1p, {exp(x)})).to(Fn::kSoftplus, {x}),
      rule("mish", x * tanh(call(Fn::kSoftplus, {x}))).to(Fn::kMish, {x}),
      rule("swish", x * call(Fn::kSigmoid, {x}) || x / (1 + exp(-x))).to(Fn::kSwish, {x}),
      rule("hard-swish", x * hard_sigmoid || scaled_product(x, min(relu(x + 3), 6), 6))
          .when(on_floats)
          .to(Fn::kHardSwish, {x}),
      rule("gelu", scaled_product(x, gauss, 2)).to(Fn::kGelu, {x}),
      rule("gelu-tanh", scaled_product(x, near_gauss, 2)).to(Fn::kGeluTanh, {x}),
  };
}

}  // namespace

std::vector<Rule> algebra_rules() {
  std::vector<Rule> rules = identities();
  std::ranges::move(activations(), std::back_inserter(rules));
  return rules;
}

}  // namespace kiln::rewrite
