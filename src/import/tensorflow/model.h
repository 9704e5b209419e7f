// A TensorFlow graph as a whole: where it begins and ends, and its conversion.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "import/tensorflow/call.h"
#include "kiln/options.h"

namespace kiln::tensorflow {

// An input or output: the name that its user knows it by, and the tensor that it is.
struct Terminal {
  std::string name;
  std::string tensor;
  std::optional<Shape> shape;
};

struct Model {
  explicit Model(std::shared_ptr<const pb::Graph> graph);

  std::shared_ptr<const pb::Graph> graph;
  Operations operations;
  Library library;
  Converter::SavedValue saved_value;
  // Those of a signature, if there is one.
  std::vector<Terminal> inputs;
  std::vector<Terminal> outputs;
};

// The tensors that depend on an input and that nothing reads. Throws Error, listing them, if that is ambiguous.
std::vector<Terminal> find_outputs(const Operations& graph);
std::vector<std::string> output_candidates(const Operations& graph);

// The rank that the readers of a tensor imply, if they do.
std::optional<int> rank_from_readers(const Operations& graph, const std::string& tensor);

Graph convert_model(Model& model, const ImportOptions& options);

}  // namespace kiln::tensorflow
