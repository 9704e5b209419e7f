#include "reference/routine.h"

#include "reference/formula.h"
#include "reference/routines.h"

namespace kiln::reference {
namespace {

Routine pointwise(const Op& op, const Signature& signature) {
  Formula formula(signature.result().shape);
  std::vector<Formula::Term> terms(signature.operands.size());
  for (int i = 0; i < std::ssize(terms); ++i) terms[i] = formula.operand(i, signature.operands[i].type());
  formula.apply(op, terms);
  return formula.routine();
}

}  // namespace

Routine prepare(const Op& op, const Signature& signature) {
  if (element_count(signature.result().shape) == 0) return {.run = [](const Buffers&, std::int64_t, std::int64_t) {}};
  if (is_pointwise(op)) return pointwise(op, signature);
  return std::visit(
      [&](const auto& primitive) -> Routine {
        if constexpr (requires { routine_for(primitive, signature); }) {
          return routine_for(primitive, signature);
        } else {
          bug("this primitive has no routine");
        }
      },
      op);
}

}  // namespace kiln::reference
