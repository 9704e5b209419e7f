#include <algorithm>
#include <cctype>

#include "import/common/arithmetic.h"
#include "import/common/arrange.h"
#include "import/common/problems.h"

namespace kiln {
namespace {

// A value with a label for each axis. The axes of an ellipsis get the codes 1, 2, ..., counted from its end.
struct Term {
  Value value;
  std::string labels;
};

bool has(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

std::string labels_where(std::string labels, const auto& keep) {
  std::erase_if(labels, [&](char label) { return !keep(label); });
  return labels;
}

std::string expand(std::string subscripts, std::int64_t ellipsis_rank) {
  const std::size_t dots = subscripts.find("...");
  if (dots != std::string::npos) subscripts.erase(dots, 3);
  require(std::ranges::all_of(subscripts, [](unsigned char c) { return std::isalpha(c) != 0; }),
          "the equation is malformed");
  for (char code = 1; dots != std::string::npos && code <= ellipsis_rank; ++code) subscripts.insert(dots, 1, code);
  return subscripts;
}

Value arranged(const Term& term, const std::string& order) {
  if (term.labels == order) return term.value;
  Ints permutation;
  for (const char label : order) permutation.push_back(static_cast<std::int64_t>(term.labels.find(label)));
  return transpose(term.value, permutation);
}

// Takes the diagonal along repeated labels, and sums along labels that are not `needed`.
Term reduced(Term term, std::string_view needed) {
  for (std::int64_t axis = term.value.rank() - 1; axis >= 0; --axis) {
    const auto first = static_cast<std::int64_t>(term.labels.find(term.labels[axis]));
    if (first == axis && has(needed, term.labels[axis])) continue;
    const Value shape = shape_of(term.value);
    if (first != axis) term.value = select(equal(iota(shape, first), iota(shape, axis)), term.value, 0);
    term.value = sum(term.value, {axis}, false);
    term.labels.erase(axis, 1);
  }
  return term;
}

Term contract(Term a, Term b, const std::string& needed) {
  a = reduced(a, needed + b.labels);
  b = reduced(b, needed + a.labels);
  const std::string batch = labels_where(a.labels, [&](char c) { return has(b.labels, c) && has(needed, c); });
  const std::string inner = labels_where(a.labels, [&](char c) { return !has(needed, c); });
  const std::string rows = labels_where(a.labels, [&](char c) { return !has(b.labels, c); });
  const std::string columns = labels_where(b.labels, [&](char c) { return !has(a.labels, c); });
  const Value left = arranged(a, batch + rows + inner);
  const Value right = arranged(b, batch + inner + columns);
  const std::int64_t first = std::ssize(batch);
  const std::int64_t rows_end = first + std::ssize(rows);
  const std::int64_t inner_end = first + std::ssize(inner);
  const Value product = matmul(merge_axes(merge_axes(left, rows_end, left.rank()), first, rows_end),
                               merge_axes(merge_axes(right, inner_end, right.rank()), first, inner_end));
  return {reshape_to(product, {sizes_of(product, 0, first), sizes_of(left, first, rows_end),
                               sizes_of(right, inner_end, right.rank())}),
          batch + rows + columns};
}

}  // namespace

Value einsum(std::string_view equation, const std::vector<Value>& operands) {
  std::string text(equation);
  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  const std::string inputs = text.substr(0, arrow) + ',';
  require(std::ranges::count(inputs, ',') == std::ssize(operands), "the equation must have a term for each input");

  std::vector<Term> terms;
  std::string all;
  std::int64_t ellipsis_rank = 0;
  for (std::size_t start = 0; start < inputs.size(); start = inputs.find(',', start) + 1) {
    const std::string subscripts = inputs.substr(start, inputs.find(',', start) - start);
    const Value value = operands[terms.size()];
    const std::int64_t unnamed = value.rank() - std::ssize(expand(subscripts, 0));
    ellipsis_rank = std::max(ellipsis_rank, unnamed);
    terms.push_back({value, expand(subscripts, unnamed)});
    require(std::ssize(terms.back().labels) == value.rank(), "a term of the equation does not match its input's rank");
    all += terms.back().labels;
  }
  std::string implied = labels_where(all, [&](char c) { return c >= 'A' && std::ranges::count(all, c) == 1; });
  std::ranges::sort(implied);
  const std::string wanted =
      expand(arrow == std::string::npos ? "..." + implied : text.substr(arrow + 2), ellipsis_rank);
  require(std::ranges::all_of(wanted, [&](char c) { return has(all, c); }),
          "the equation's result has an unknown label");

  Term result = terms[0];
  for (std::size_t i = 1; i < terms.size(); ++i) {
    std::string needed = wanted;
    for (std::size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].labels;
    result = contract(result, terms[i], needed);
  }
  return arranged(reduced(result, wanted), wanted);
}

}  // namespace kiln
