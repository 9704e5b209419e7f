// Stored models of each format, through the reference evaluator, against the framework's own answers.
#include <gmock/gmock.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "import/import.h"
#include "kiln/npy.h"
#include "reference/evaluate.h"
#include "support/files.h"
#include "tests/support/compare.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> case_folders() {
  std::set<std::string> folders;
  for (const char* root : {"tests/data/models", "tests/data/keras", "tests/data/darknet", "tests/data/tflite"}) {
    for (const auto& entry : fs::directory_iterator(root)) {
      if (fs::exists(entry.path() / "case.json")) folders.insert(entry.path());
    }
  }
  return {folders.begin(), folders.end()};
}

class StoredCase : public testing::TestWithParam<std::string> {};

TEST_P(StoredCase, MatchesTheFramework) {
  const fs::path folder = GetParam();
  const auto description = nlohmann::json::parse(read_file(folder / "case.json"));
  ImportOptions options;
  const auto read_ports = [&](const char* role, std::vector<std::string>& names) {
    std::vector<Tensor> tensors;
    for (const auto& port : description[role]) {
      names.push_back(port["name"]);
      tensors.push_back(read_npy(folder / port["file"]));
    }
    return tensors;
  };
  const std::vector<Tensor> inputs = read_ports("inputs", options.inputs);
  const std::vector<Tensor> want = read_ports("outputs", options.outputs);
  if (description.contains("weights")) options.weights = folder / description["weights"];
  if (description.contains("options")) options.layers = {description["options"][1]};

  const Graph graph = import_graph(folder / description["model"], options).graph;
  verify(graph);
  const std::vector<Tensor> got = evaluate(graph, inputs);
  for (std::size_t i = 0; i < want.size(); ++i) {
    if (description.contains("absolute")) {  // Steps of a quantised output.
      EXPECT_EQ(got[i].type(), want[i].type());
      EXPECT_THAT(to_doubles(got[i]),
                  testing::Pointwise(testing::DoubleNear(description["absolute"]), to_doubles(want[i])));
    } else {
      EXPECT_TRUE(test::is_close(got[i], want[i], description.value("tolerance", 1e-4))) << options.outputs[i];
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, StoredCase, testing::ValuesIn(case_folders()),
                         [](const auto& info) { return fs::path(info.param).filename().string(); });

}  // namespace
}  // namespace kiln
