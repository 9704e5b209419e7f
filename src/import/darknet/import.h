// Darknet: a .cfg file, with its weights in a second file.
#pragma once

#include <string>
#include <vector>

#include "import/common/model_file.h"
#include "import/import.h"

namespace kiln::darknet {

bool is_config(const ModelFile& file);
ImportedModel import_config(const ModelFile& file, const ImportOptions& options);
std::vector<std::string> supported_sections();

}  // namespace kiln::darknet
