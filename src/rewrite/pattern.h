// The language of rewrite rules:
//
//   rule("swish", x * sigmoid(x)).to([](const Match& m) { return apply(Fn::kSwish, {m[x]}); })
//
// A variable matches any value, and the same one wherever it is repeated. A number matches a scalar constant.
// Commutative functions match in either order.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/builder.h"

namespace kiln::rewrite {

struct Var {
  int slot;
};

inline constexpr Var x{0}, y{1}, w{2}, b{3}, k{4};  // For operands.
inline constexpr Var inner{5}, middle{6};           // For the nodes that `as` names.
inline constexpr int kVariables = 7;

struct Term;

class Pattern {
 public:
  Pattern(Var variable);   // NOLINT(google-explicit-constructor)
  Pattern(double number);  // NOLINT(google-explicit-constructor)
  explicit Pattern(Term term);

  Pattern as(Var name) const;
  Pattern sole() const;  // Nothing else reads the value, so that replacing its reader removes it.

  const Term& term() const { return *term_; }

 private:
  std::shared_ptr<const Term> term_;
};

struct Term {
  enum class Kind : std::uint8_t { kAnything, kConstant, kFixed, kNumber, kNode, kEither };

  Kind kind = Kind::kAnything;
  std::optional<Var> name;
  bool sole = false;
  double number = 0;
  std::size_t primitive = 0;  // An index into Op.
  std::optional<Fn> fn;
  std::vector<Pattern> parts;  // A node's first operands, or the alternatives.
};

Pattern known(Var name);  // A constant whose elements can be read.
Pattern fixed(Var name);  // A constant, or an expression of constants that will be folded: weights, typically.
Pattern call(Fn fn, std::vector<Pattern> operands);

// Operands that are left out match anything.
template <class Primitive, class... Operands>
Pattern node(const Operands&... operands) {
  return Pattern({.kind = Term::Kind::kNode, .primitive = Op(Primitive{}).index(), .parts = {Pattern(operands)...}});
}

Pattern operator||(const Pattern& first, const Pattern& second);  // Either.
Pattern operator-(const Pattern& operand);
Pattern operator+(const Pattern& left, const Pattern& right);
Pattern operator-(const Pattern& left, const Pattern& right);
Pattern operator*(const Pattern& left, const Pattern& right);
Pattern operator/(const Pattern& left, const Pattern& right);
Pattern product(const Pattern& p, const Pattern& q, const Pattern& r);  // However it is bracketed.

// What the driver knows of each value.
struct Usage {
  int uses = 0;  // A ShapeOf is not a use, and nor is a dead node.
  bool fixed = false;
};

// A node that fits a pattern. A replacement is built in the same graph.
class Match {
 public:
  Match(Graph& graph, const std::vector<Usage>& usage, const Node& root) : graph_(graph), usage_(usage), root_(root) {}

  Value operator[](Var name) const { return {&graph_, *bound_[name.slot]}; }
  const Node& node(Var name) const { return graph_.producer((*this)[name].id); }
  template <class Primitive>
  const Primitive& op(Var name) const {
    return std::get<Primitive>(node(name).op);
  }

  Graph& graph() const { return graph_; }
  const Node& root() const { return root_; }
  template <class Primitive>
  const Primitive& op() const {
    return std::get<Primitive>(root_.op);
  }
  Value result() const { return {&graph_, root_.output()}; }
  std::vector<Value> operands() const;
  const Usage& usage(Value value) const { return usage_[value.id]; }

  // The node that the replacement is named after: `inner` if that is a convolution, or else the root.
  const Node& principal() const;

 private:
  friend class Matcher;

  Graph& graph_;
  const std::vector<Usage>& usage_;
  const Node& root_;
  std::array<std::optional<ValueId>, kVariables> bound_;
};

// One value for each of the root's results.
struct Replacement {
  Replacement(Value value) : values{value} {}                            // NOLINT(google-explicit-constructor)
  Replacement(std::vector<Value> values) : values(std::move(values)) {}  // NOLINT(google-explicit-constructor)

  std::vector<Value> values;
};

struct Rule {
  std::string_view name;
  Pattern pattern;
  std::function<bool(const Match&)> guard;
  std::function<Replacement(const Match&)> replacement;

  Rule when(std::function<bool(const Match&)> condition) const { return {name, pattern, std::move(condition), {}}; }
  Rule to(std::function<Replacement(const Match&)> build) const { return {name, pattern, guard, std::move(build)}; }
  Rule to(Var value) const;
  Rule to(Fn fn, std::vector<Var> operands) const;

  // Binds `match` in the first way that satisfies the pattern and the guard.
  bool matches(Match& match) const;
};

inline Rule rule(std::string_view name, const Pattern& pattern) { return {name, pattern, {}, {}}; }

bool is_commutative(Fn fn);

}  // namespace kiln::rewrite
