// The rules, by family. The first one that matches a node fires.
#pragma once

#include <optional>
#include <vector>

#include "rewrite/pattern.h"

namespace kiln::rewrite {

std::vector<Rule> algebra_rules();    // Identities and activations.
std::vector<Rule> movement_rules();   // Reshape, Slice, Concat and the like.
std::vector<Rule> shape_rules();      // ShapeOf.
std::vector<Rule> window_rules();     // The canonical forms of Conv and Pool, and their padding.
std::vector<Rule> weight_rules();     // Arithmetic that moves into weights.
std::vector<Rule> condition_rules();  // If.

// What guards ask of a value.

std::optional<Ints> known_ints(Value value);
std::optional<Ints> known_operand(const Match& m, const Node& node, int operand);
int free_dimensions(Value value);
const Node& producer(Value value);

// Whether `small` can be broadcast against `large` without changing its shape, whatever the free sizes are.
bool broadcasts_within(const Shape& small, const Shape& large);

// Whether `value` is one number, or one for each position on the last axis of `against`.
bool is_per_channel(Value value, Value against);

}  // namespace kiln::rewrite
