#include "cuda/generate/epilogue.h"

#include <algorithm>

#include "plan/fusion.h"

namespace kiln::cuda {

std::vector<ValueId> side_operands(const StepPlan& plan, const Stage& stage, int width) {
  const Graph& graph = *plan.graph;
  std::vector<ValueId> derived{graph.node(*stage.main).output()};
  std::vector<ValueId> sides;
  const auto is_in = [](const std::vector<ValueId>& list, ValueId value) {
    return std::ranges::count(list, value) > 0;
  };
  for (const NodeId id : stage.nodes) {
    const Node& node = graph.node(id);
    if (std::ranges::none_of(node.inputs, [&](ValueId operand) { return is_in(derived, operand); })) continue;
    derived.push_back(node.output());
    for (const ValueId operand : node.inputs) {
      const auto& view = plan.views[operand];
      if (view && !is_in(derived, operand) && !is_in(sides, operand) &&
          graph.shape(operand) == graph.shape(node.output()) &&
          is_vectorisable(*view, plan.stored_type(*view), width)) {
        sides.push_back(operand);
      }
    }
  }
  return sides;
}

void write_fetch(KernelWriter& out, const Stage& stage, const std::vector<ValueId>& sides, int width) {
  const StepPlan& plan = out.plan();
  out.open("struct Side");
  for (std::size_t i = 0; i < sides.size(); ++i) {
    out.line("Pack<{}, {}> operand{};", stored_name(plan.stored_type(plan.view(sides[i]))), width, i);
  }
  out.close(";");
  out.open("static Side fetch(const Params& p, const Cell& at)");
  Emitter emitter(out, stage);
  std::string loads;
  for (const ValueId side : sides)
    loads += emitter.load(plan.view(side), out.graph().shape(side), cell_position(), width) + ", ";
  out.line("return {{{}}};", loads);
  out.close();
}

void open_finish(KernelWriter& out, std::string_view name) {
  out.open("static auto {}(const Params& p, const Cell& at, const auto& sums, const Side& side, Watch& watch)", name);
}

std::string write_finish(KernelWriter& out, const Step& step, const Stage& stage, const std::vector<ValueId>& sides,
                         const Position& at, int width) {
  const StepPlan& plan = out.plan();
  const Node& main = out.graph().node(*stage.main);
  const ValueId result = stage.results[0];
  const auto is_half = [&](ValueId value) { return plan.stored_type(plan.view(value)) == DType::kFloat16; };
  Emitter emitter(out, stage);
  std::string pack = "sums";
  // A maximum of float16 values comes as float16, and needs no rounding.
  if (!main.is<op::Pool>() || result != main.output() || !is_half(main.inputs[0]) || !is_half(result)) {
    emitter.bind(main.output(), at, {out.let("auto", "widen(sums)"), width});
    for (std::size_t i = 0; i < sides.size(); ++i) {
      emitter.bind(sides[i], at, {out.let("auto", "widen(side.operand{})", i), width});
    }
    pack = emitter.encode(result, plan.view(result), at, width);
  }
  const auto write = std::ranges::find(step.writes, result, &Write::value);
  if (write != step.writes.end()) {
    out.open("if (at.exists)");
    emitter.store(*write, at, pack, width);
    out.close();
  }
  return pack;
}

}  // namespace kiln::cuda
