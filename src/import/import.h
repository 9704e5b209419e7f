#pragma once

#include <string>

#include "graph/graph.h"
#include "kiln/options.h"

namespace kiln {

struct ImportedModel {
  Graph graph;
  std::string format;  // "ONNX, opset 13"
};

// Recognises the format from the content. Throws Error, naming the file and every node that is not supported.
ImportedModel import_graph(const std::string& path, const ImportOptions& options = {});

}  // namespace kiln
