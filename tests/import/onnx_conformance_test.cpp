// The tests that come with the onnx package, through the reference evaluator. A case may be refused, but never wrong.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <map>
#include <ranges>
#include <set>

#include "import/common/problems.h"
#include "import/import.h"
#include "import/onnx/model.h"
#include "reference/evaluate.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

std::vector<Tensor> read_tensors(const fs::path& folder, const std::string& role) {
  std::vector<Tensor> tensors;
  for (fs::path file; fs::exists(file = folder / (role + "_" + std::to_string(tensors.size()) + ".pb"));) {
    tensors.push_back(onnx::read_tensor(file));
  }
  return tensors;
}

// ONNX's own tolerance is 1e-3 relative and 1e-7 absolute. Sums that cancel need the latter scaled by the largest
// value.
std::string mismatch(const Tensor& got, const Tensor& want) {
  if (got.type() != want.type()) return to_string(got.type()) + ", expected " + to_string(want.type());
  const std::vector<double> a = to_doubles(got);
  const std::vector<double> b = to_doubles(want);
  double largest = 1;
  for (const double value : b) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  const double absolute = (want.dtype() == DType::kFloat16 ? 1e-3 : 1e-6) * largest;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const bool close =
        is_float(want.dtype()) && std::isfinite(b[i]) && std::abs(a[i] - b[i]) <= absolute + 1e-3 * std::abs(b[i]);
    if (close || a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    return "element " + std::to_string(i) + " is " + std::to_string(a[i]) + ", expected " + std::to_string(b[i]);
  }
  return "";
}

enum class Verdict : std::uint8_t { kRight, kRefused, kOtherTypes };

Verdict judge(const fs::path& folder) {
  const onnx::Model model = onnx::read_model(folder / "model.onnx");
  const SourceGraph& source = model.graph.source;
  const auto is_refused = [](const SourceInput& port) { return !port.refusal.empty(); };
  if (std::ranges::any_of(source.inputs, is_refused) ||
      std::ranges::any_of(source.annotations | std::views::take(source.outputs.size()), is_refused)) {
    return Verdict::kOtherTypes;
  }
  Graph graph;
  try {
    graph = import_graph(folder / "model.onnx").graph;
  } catch (const Error& error) {
    if (std::getenv("KILN_SHOW_REFUSALS") != nullptr) std::cout << error.what() << '\n';
    return Verdict::kRefused;
  }
  verify(graph);
  const std::vector<Tensor> want = read_tensors(folder / "test_data_set_0", "output");
  std::vector<Tensor> got;
  EXPECT_NO_THROW(got = evaluate(graph, read_tensors(folder / "test_data_set_0", "input"))) << folder.filename();
  EXPECT_EQ(got.size(), want.size()) << folder.filename();
  for (std::size_t i = 0; i < std::min(got.size(), want.size()); ++i) {
    EXPECT_EQ(mismatch(got[i], want[i]), "") << folder.filename() << ", output " << i;
  }
  return Verdict::kRight;
}

std::set<fs::path> cases_in(const std::string& suite) {
  const char* package = std::getenv("KILN_ONNX_DIR");
  if (package == nullptr) throw Error("KILN_ONNX_DIR is not set; run the tests with ./dev test");
  const fs::directory_iterator folders(fs::path(package) / "backend/test/data" / suite);
  return {begin(folders), end(folders)};
}

TEST(OnnxConformance, NodeTestsOfAtLeast170OperatorsPass) {
  std::map<std::string, bool> passes;  // All of an operator's own cases, in the types that Kiln has.
  std::map<Verdict, int> counts;
  for (const fs::path& folder : cases_in("node")) {
    const Verdict verdict = judge(folder);
    ++counts[verdict];
    const std::vector<onnx::NodeDef> nodes = onnx::read_model(folder / "model.onnx").graph.nodes;
    if (verdict == Verdict::kOtherTypes || nodes.size() != 1 || !nodes[0].domain.empty()) continue;
    passes.try_emplace(nodes[0].type, true).first->second &= verdict == Verdict::kRight;
  }
  std::vector<std::string> partial;
  for (const auto& [name, all] : passes) {
    if (!all) partial.push_back(name);
  }
  std::cout << counts[Verdict::kRight] << " cases run, " << counts[Verdict::kRefused] << " refused, "
            << counts[Verdict::kOtherTypes] << " with inputs or outputs of other types\n"
            << passes.size() - partial.size() << " operators pass all their cases; these do not: " << joined(partial)
            << '\n';
  EXPECT_GE(passes.size() - partial.size(), 170);
}

TEST(OnnxConformance, ModelsFromPyTorchAndOfSequencesAreNeverWrong) {
  int right = 0;
  for (const char* suite : {"pytorch-converted", "pytorch-operator", "simple"}) {
    for (const fs::path& folder : cases_in(suite)) right += judge(folder) == Verdict::kRight ? 1 : 0;
  }
  EXPECT_GE(right, 125);
}

}  // namespace
}  // namespace kiln
