// SavedModels and frozen GraphDefs, binary or text.
#pragma once

#include <string>

#include "import/common/model_file.h"
#include "import/import.h"

namespace kiln::tensorflow {

bool is_saved_model(const ModelFile& file);  // The folder, or the saved_model.pb in it.
bool is_graph_def(const ModelFile& file);

ImportedModel import_saved_model(const ModelFile& file, const ImportOptions& options);
ImportedModel import_graph_def(const ModelFile& file, const ImportOptions& options);

std::string support_table();  // Markdown: the operators and their limits.

}  // namespace kiln::tensorflow
