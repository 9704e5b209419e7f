#pragma once

#include <optional>
#include <string>

#include "import/common/model_file.h"

namespace kiln::keras {

// A member of a zip file, or a file of a folder. Nothing is ever unpacked to disk. Empty if there is none of that name.
std::optional<std::string> read_member(const ModelFile& archive, const std::string& name);

}  // namespace kiln::keras
