#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "kiln/model.h"

namespace kiln {

// The name may be empty where there is one port.
using NamedTensors = std::map<std::string, Tensor>;

// The order of the axes of the four-dimensional arrays that a caller gives.
enum class InputLayout : std::uint8_t { kAsModel, kNchw, kNhwc };

// The position of the port with this name. Throws Error, listing the ports, if there is none. `role` is "input" or
// "output".
std::size_t find_port(const std::vector<PortInfo>& ports, const std::string& name, std::string_view role);

// Checks `given`, and returns it in the order, types and layout of `ports`. Floats convert to other floats, and numbers
// to integers if no value changes. Anything else is refused.
std::vector<Tensor> arrange_inputs(const std::vector<PortInfo>& ports, const NamedTensors& given,
                                   InputLayout layout = InputLayout::kAsModel);

// Floats in 0..1, bytes over their whole range, and wider integers, which are often indices, 0 or 1.
Tensor random_tensor(const TensorType& type, std::uint64_t seed);

}  // namespace kiln
