// Runs a graph on a back end, as an engine would.
#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <span>
#include <vector>

#include "plan/backend.h"
#include "tests/support/sample.h"

namespace kiln::test {

struct RunResult {
  std::vector<Tensor> outputs;
  std::optional<Fault> fault;
  PlanInfo plan;
};

// Simplifies `graph`, and specialises it to the shapes of `inputs`.
Graph specialised_for(const Graph& graph, std::span<const Tensor> inputs);

// Runs a program of the static graph `specialised` twice on one runner, with new buffers the second time, so that
// state left behind shows. The outputs start as NaNs, between guard bytes whose loss fails the test.
RunResult run_program(Backend& backend, const Program& program, const Graph& specialised,
                      std::span<const Tensor> inputs);

// Specialises, compiles and runs.
RunResult run_on(Backend& backend, const Graph& graph, std::span<const Tensor> inputs,
                 const CompileOptions& options = {});

// Whether the back end reports no fault and gives the reference evaluator's outputs. A failure lists the plan.
testing::AssertionResult matches_reference(Backend& backend, const Sample& sample, const CompileOptions& options,
                                           double tolerance);

}  // namespace kiln::test
