// What TensorFlow Lite's answers in tests/data/tflite leave out: cuts, and files that are refused.
#include <gmock/gmock.h>

#include "import/import.h"
#include "tests/import/files.h"
#include "tests/support/random.h"

namespace kiln {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::string model(const std::string& name) { return "tests/data/tflite/" + name + "/model.tflite"; }

Graph imported(std::string_view bytes) { return import_graph(test::Scratch().write("model.tflite", bytes)).graph; }

TEST(TensorFlowLite, KeepsAQuantisedModelsTypesAndFreeSizes) {
  const Graph graph = import_graph(model("int8")).graph;
  EXPECT_EQ(graph.type(graph.inputs()[0].value), (TensorType{DType::kInt8, {kUnknown, 12, 10, 3}}));
  const std::string scores = graph.outputs()[0].name;
  const Graph cut = import_graph(model("int8"), {.inputs = {scores}, .outputs = {scores}}).graph;
  EXPECT_EQ(cut.type(cut.inputs()[0].value).dtype, DType::kInt8);
}

TEST(TensorFlowLite, ListsEveryUnsupportedOperator) {
  EXPECT_THAT([] { import_graph("tests/data/tflite/unsupported.tflite"); },
              ThrowsMessage<Error>(AllOf(HasSubstr("SEGMENT_SUM"), HasSubstr("UNIQUE"))));
}

TEST(TensorFlowLite, RefusesAFileThatIsCutShort) {
  const std::string bytes = read_file(model("float32"));
  EXPECT_THAT([&] { imported(bytes.substr(0, bytes.size() / 2)); }, ThrowsMessage<Error>(HasSubstr("cut short")));
}

TEST(TensorFlowLite, GivesADamagedFileAnErrorOrASoundGraph) {
  test::Random random(1);
  int refused = 0;
  for (const char* name : {"int8", "free_size", "arithmetic", "movement", "control_flow", "ssd_fast"}) {
    const std::string whole = read_file(model(name));
    for (int trial = 0; trial < 100; ++trial) {
      std::string bytes = whole;
      bytes[random.between(2, std::ssize(bytes) / 4 - 1) * 4] = static_cast<char>(random.between(-2, 9));
      try {
        verify(imported(bytes));
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 100);
}

}  // namespace
}  // namespace kiln
