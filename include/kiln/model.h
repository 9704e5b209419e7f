#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "kiln/options.h"
#include "kiln/tensor.h"

namespace kiln {

class Graph;

// An input or an output. Free dimensions are kUnknown.
struct PortInfo {
  std::string name;
  TensorType type;
  std::vector<std::string> dimension_names;  // Empty, or one per axis with "" for none.
};

struct ModelInfo {
  std::string format;  // "ONNX, opset 13"
  std::vector<PortInfo> inputs;
  std::vector<PortInfo> outputs;
  std::size_t parameters = 0;                     // The elements of its floating-point constants.
  std::map<std::string, std::size_t> primitives;  // How many nodes of each kind it has.
};

// A network and its weights, for no particular device or shape. Immutable; copies share it.
class Model {
 public:
  Model(Graph graph, std::string format);

  const ModelInfo& info() const { return info_; }
  const Graph& graph() const { return *graph_; }

 private:
  std::shared_ptr<const Graph> graph_;
  ModelInfo info_;
};

// Reads a framework's model file. This alone needs the importers' library, kiln_import.
Model import_model(const std::string& path, const ImportOptions& options = {});

}  // namespace kiln
