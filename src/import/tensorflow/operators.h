// The tables from TensorFlow's operators to primitives, a file for each family.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "import/tensorflow/call.h"

namespace kiln::tensorflow {

enum class Role : std::uint8_t {
  kComputes,
  kFeeds,   // Its outputs are inputs of the model.
  kWrites,  // It changes the variable that is its first input.
};

struct Operator {
  std::string_view types;  // One or more, separated by spaces.
  Results (*convert)(Call&);
  std::string_view outputs;  // If it has several that are not one list: their names, which functions refer to.
  std::string_view limits;   // For the support page.
  Role role = Role::kComputes;
};

std::span<const Operator> math_operators();
std::span<const Operator> array_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> window_operators();
std::span<const Operator> network_operators();
std::span<const Operator> image_operators();
std::span<const Operator> control_operators();
std::span<const Operator> list_operators();
std::span<const Operator> state_operators();

const Operator* find_operator(std::string_view type);
Role role_of(std::string_view type);
int output_position(std::string_view type, std::string_view output);
int named_output_count(std::string_view type);

// Throws the Error for an operator that is in no table.
[[noreturn]] void refuse_operator(std::string_view type);

// The result of the arithmetic that dropout does on random numbers. Empty for any other call.
std::optional<Item> follow_randomness(const Call& call);

}  // namespace kiln::tensorflow
