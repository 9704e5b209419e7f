// Coarser groupings of a plan's steps. The planner offers those that are legal; the back end picks those that pay.
#pragma once

#include <functional>
#include <vector>

#include "plan/plan.h"

namespace kiln {

// A step that does the work of several. It runs where the first of them did.
struct Merge {
  std::vector<int> members;  // Indices of steps, rising.
  Step step;
};

using StepPredicate = std::function<bool(const Step&)>;

// Groups of convolutions that could be one with more output channels. Only steps that are `eligible` take part.
std::vector<Merge> offer_siblings(const StepPlan& plan, const StepPredicate& eligible);

// Every run of up to `max_length` convolutions and pools in which each reads the one before. The runs overlap.
std::vector<Merge> offer_chains(const StepPlan& plan, std::size_t max_length);

// The positions in `chains` of those that share no step and together gain the most.
std::vector<std::size_t> best_disjoint_chains(const std::vector<Merge>& chains, const std::vector<double>& gains);

// `merges` share no step. Returns, for each new step, the index that its first member had.
std::vector<int> apply_merges(StepPlan& plan, const std::vector<Merge>& merges);

}  // namespace kiln
