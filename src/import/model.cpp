#include "kiln/model.h"

#include <utility>

#include "import/import.h"

namespace kiln {

Model import_model(const std::string& path, const ImportOptions& options) {
  ImportedModel imported = import_graph(path, options);
  return {std::move(imported.graph), std::move(imported.format)};
}

}  // namespace kiln
