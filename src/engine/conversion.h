#pragma once

#include "kiln/model.h"

namespace kiln {

// `given` in the element type of `input`, by the rules of arrange_inputs. Shares the elements if it has that type.
Tensor with_input_type(const PortInfo& input, const Tensor& given);

}  // namespace kiln
