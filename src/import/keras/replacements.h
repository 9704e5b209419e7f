// --layer PATTERN=REPLACEMENT: what the user says that a Lambda, custom layer or custom activation computes.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "import/common/activations.h"
#include "import/keras/layer.h"

namespace kiln::keras {

struct Replacement {
  std::string pattern;
  Activation function = nullptr;
  std::shared_ptr<const Graph> graph;  // From an ONNX file, if there is no function.

  std::vector<Value> apply(const std::vector<Value>& inputs) const;
};

class Replacements {
 public:
  explicit Replacements(const std::vector<std::string>& options);

  // The first whose pattern matches. A layer matches by its name or its class.
  const Replacement* find(const std::string& name) const;
  const Replacement* find(const Layer& layer) const;

  // Throws Error for a pattern that matches nothing in `model` that could be replaced.
  void check_used(const Layer& model) const;

  static std::string hint(const std::string& pattern);
  static std::string hint(const Layer& layer);

 private:
  std::vector<Replacement> rows_;
};

}  // namespace kiln::keras
