#pragma once

#include "import/common/model_file.h"
#include "import/import.h"

namespace kiln::keras {

bool is_hdf5(const ModelFile& file);
bool is_archive(const ModelFile& file);  // A .keras file, or the folder that one unpacks to.
bool is_json(const ModelFile& file);     // An architecture, whose weights are in another file.

ImportedModel import_hdf5(const ModelFile& file, const ImportOptions& options);
ImportedModel import_archive(const ModelFile& file, const ImportOptions& options);
ImportedModel import_json(const ModelFile& file, const ImportOptions& options);

std::string support_table();  // Markdown: the layers and functions, and their limits.

}  // namespace kiln::keras
