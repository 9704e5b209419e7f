#include "rewrite/pattern.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace kiln::rewrite {
namespace {

// Models round irrational numbers to their element type, and sometimes to seven digits before that.
bool is_number(const Tensor& tensor, double number) {
  if (!tensor.shape().empty()) return false;
  const double value = *uniform_value(tensor);
  const bool exact = number * 2 == std::round(number * 2);
  const double tolerance = exact ? 0 : tensor.dtype() == DType::kFloat16 ? 5e-4 : 1e-6;
  return std::abs(value - number) <= tolerance * std::abs(number);
}

}  // namespace

// Backtracks over alternatives and operand orders. Its depth is the pattern's size.
class Matcher {
 public:
  // The terms still to be matched, as a list on the stack.
  struct Goal {
    const Term& term;
    ValueId value;
    const Goal* next;
  };

  Matcher(const Rule& rule, Match& match) : rule_(rule), match_(match) {}

  bool solve(const Goal* goal) {
    if (goal == nullptr) return !rule_.guard || rule_.guard(match_);
    const Term& term = goal->term;
    if (term.sole && match_.usage_[goal->value].uses > 1) return false;
    if (!term.name) return solve_term(*goal);
    std::optional<ValueId>& bound = match_.bound_[term.name->slot];
    if (bound) return *bound == goal->value && solve_term(*goal);
    bound = goal->value;
    if (solve_term(*goal)) return true;
    bound.reset();
    return false;
  }

 private:
  bool solve_term(const Goal& goal) {
    const auto constant = [&] { return match_.graph_.constant(goal.value); };
    switch (goal.term.kind) {
      case Term::Kind::kAnything:
        return solve(goal.next);
      case Term::Kind::kConstant:
        return constant() && solve(goal.next);
      case Term::Kind::kFixed:
        return match_.usage_[goal.value].fixed && solve(goal.next);
      case Term::Kind::kNumber:
        return constant() && is_number(*constant(), goal.term.number) && solve(goal.next);
      case Term::Kind::kNode:
        return solve_node(goal);
      case Term::Kind::kEither:
        return std::ranges::any_of(goal.term.parts, [&](const Pattern& alternative) {
          const Goal choice{alternative.term(), goal.value, goal.next};
          return solve(&choice);
        });
    }
    bug("unknown term");
  }

  bool solve_node(const Goal& goal) {
    const Term& term = goal.term;
    const Node& node = match_.graph_.producer(goal.value);
    if (node.op.index() != term.primitive || (term.fn && !node.is(*term.fn))) return false;
    // Merging two nodes would drop the precision of one.
    if (node.precision != match_.root_.precision || term.parts.size() > node.inputs.size()) return false;
    if (solve_operands(term.parts, node.inputs, goal.next)) return true;
    return term.fn && is_commutative(*term.fn) &&
           solve_operands(term.parts, std::array{node.inputs[1], node.inputs[0]}, goal.next);
  }

  bool solve_operands(std::span<const Pattern> parts, std::span<const ValueId> values, const Goal* next) {
    if (parts.empty()) return solve(next);
    const Goal last{parts.back().term(), values[parts.size() - 1], next};
    return solve_operands(parts.first(parts.size() - 1), values, &last);
  }

  const Rule& rule_;
  Match& match_;
};

Pattern::Pattern(Var variable) : Pattern(Term{.name = variable}) {}
Pattern::Pattern(double number) : Pattern(Term{.kind = Term::Kind::kNumber, .number = number}) {}
Pattern::Pattern(Term term) : term_(std::make_shared<const Term>(std::move(term))) {}

Pattern Pattern::as(Var name) const {
  Term named = *term_;
  named.name = name;
  return Pattern(named);
}

Pattern Pattern::sole() const {
  Term unshared = *term_;
  unshared.sole = true;
  return Pattern(unshared);
}

Pattern known(Var name) { return Pattern({.kind = Term::Kind::kConstant, .name = name}); }
Pattern fixed(Var name) { return Pattern({.kind = Term::Kind::kFixed, .name = name}); }

Pattern call(Fn fn, std::vector<Pattern> operands) {
  Term term = node<op::Elementwise>().term();
  term.fn = fn;
  term.parts = std::move(operands);
  return Pattern(term);
}

Pattern operator||(const Pattern& first, const Pattern& second) {
  return Pattern({.kind = Term::Kind::kEither, .parts = {first, second}});
}

Pattern operator-(const Pattern& operand) { return call(Fn::kNeg, {operand}); }
Pattern operator+(const Pattern& left, const Pattern& right) { return call(Fn::kAdd, {left, right}); }
Pattern operator-(const Pattern& left, const Pattern& right) { return call(Fn::kSub, {left, right}); }
Pattern operator*(const Pattern& left, const Pattern& right) { return call(Fn::kMul, {left, right}); }
Pattern operator/(const Pattern& left, const Pattern& right) { return call(Fn::kDiv, {left, right}); }

Pattern product(const Pattern& p, const Pattern& q, const Pattern& r) { return p * q * r || p * r * q || q * r * p; }

std::vector<Value> Match::operands() const {
  std::vector<Value> values;
  values.reserve(root_.inputs.size());
  for (const ValueId input : root_.inputs) values.push_back({&graph_, input});
  return values;
}

const Node& Match::principal() const {
  if (!bound_[inner.slot] || !node(inner).is<op::Conv, op::ConvTranspose>()) return root_;
  return node(inner);
}

Rule Rule::to(Var value) const {
  return to([value](const Match& m) { return m[value]; });
}

Rule Rule::to(Fn fn, std::vector<Var> operands) const {
  return to([fn, operands = std::move(operands)](const Match& m) {
    std::vector<Operand> values;
    values.reserve(operands.size());
    for (const Var operand : operands) values.emplace_back(m[operand]);
    return apply(fn, values);
  });
}

bool Rule::matches(Match& match) const {
  const Matcher::Goal root{pattern.term(), match.root().output(), nullptr};
  return Matcher(*this, match).solve(&root);
}

bool is_commutative(Fn fn) {
  static constexpr std::array kCommutative = {Fn::kAdd,    Fn::kMul,   Fn::kMin,    Fn::kMax,
                                              Fn::kBitAnd, Fn::kBitOr, Fn::kBitXor, Fn::kEqual};
  return std::ranges::find(kCommutative, fn) != kCommutative.end();
}

}  // namespace kiln::rewrite
