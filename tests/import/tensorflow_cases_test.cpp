// TensorFlow's own answers, written by tests/data/tensorflow/generate.py, against the reference evaluator and an
// engine.
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "graph/graph.h"
#include "kiln/kiln.h"
#include "reference/evaluate.h"
#include "support/files.h"
#include "tests/support/compare.h"

namespace kiln {
namespace {

using Names = std::vector<std::string>;

const std::string kFolder = "tests/data/tensorflow/";

const nlohmann::json& cases() {
  static const auto all = nlohmann::json::parse(read_file(kFolder + "cases.json"));
  return all;
}

// An entry is a name, a type, a shape and an offset.
std::vector<Tensor> read_tensors(const nlohmann::json& entries, Names& names) {
  const InputFile elements(kFolder + "tensors.bin");
  std::vector<Tensor> tensors;
  for (const auto& entry : entries) {
    names.push_back(entry[0]);
    DType dtype = DType::kBool;
    while (name_of(dtype) != entry[1].get<std::string>()) dtype = static_cast<DType>(static_cast<int>(dtype) + 1);
    elements.read(entry[3], tensors.emplace_back(TensorType{dtype, entry[2].get<Shape>()}).bytes());
  }
  return tensors;
}

class TensorFlowCase : public testing::TestWithParam<std::size_t> {};

TEST_P(TensorFlowCase, MatchesTensorFlow) {
  const nlohmann::json& stated = cases()[GetParam()];
  ImportOptions options{.pins = stated.value("pins", Names()),
                        .signature = stated.value("signature", ""),
                        .tags = stated.value("tags", Names())};
  const std::vector<Tensor> inputs = read_tensors(stated["inputs"], options.inputs);
  const std::vector<Tensor> want = read_tensors(stated["outputs"], options.outputs);
  Shapes shapes;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    shapes[options.inputs[i]] = inputs[i].shape();
    // Other shapes stay unsaid, so that no free size can be fixed to make the import work.
    if (inputs[i].shape().empty()) options.shapes[options.inputs[i]] = {};
  }

  const Model model = import_model(kFolder + stated["model"].get<std::string>(), options);
  verify(model.graph());
  const std::vector<Tensor> evaluated = evaluate(model.graph(), inputs);
  std::vector<Tensor> run;
  Context(Engine::build(model, {.precision = Precision::kStrictFp32, .profiles = {{.opt = shapes}}, .effort = 0},
                        {.threads = 1, .note = [](std::string_view) {}}))
      .run(inputs, run);
  for (std::size_t i = 0; i < want.size(); ++i) {
    EXPECT_TRUE(test::is_close(evaluated[i], want[i])) << options.outputs[i] << ", evaluated";
    EXPECT_TRUE(test::is_close(run[i], want[i])) << options.outputs[i] << ", run";
  }
}

INSTANTIATE_TEST_SUITE_P(All, TensorFlowCase, testing::Range<std::size_t>(0, cases().size()),
                         [](const auto& info) { return cases()[info.param]["name"].template get<std::string>(); });

}  // namespace
}  // namespace kiln
