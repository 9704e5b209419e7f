#pragma once

#include <optional>
#include <string_view>

#include "import/common/model_file.h"

namespace kiln {

// For a file that people take for a model but Kiln cannot read: what it is, and which file to give instead.
std::optional<std::string_view> explain_look_alike(const ModelFile& file);

}  // namespace kiln
