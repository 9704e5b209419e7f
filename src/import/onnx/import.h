#pragma once

#include "import/common/model_file.h"
#include "import/import.h"

namespace kiln::onnx {

bool is_model(const ModelFile& file);
ImportedModel import_model(const ModelFile& file, const ImportOptions& options);

std::string support_table();  // Markdown: the operators and their limits.

}  // namespace kiln::onnx
