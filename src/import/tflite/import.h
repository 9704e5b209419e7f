// TensorFlow Lite: float, float16 and quantised models.
#pragma once

#include <string>

#include "import/common/model_file.h"
#include "import/import.h"

namespace kiln::tflite {

bool is_model(const ModelFile& file);
ImportedModel import_model(const ModelFile& file, const ImportOptions& options);
std::string support_table();  // For docs/operators.md.

}  // namespace kiln::tflite
