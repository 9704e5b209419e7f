// Recognising files, and what is said about those that are no models.
#include <cstdlib>

#include "import/support_page.h"
#include "tests/import/files.h"
#include "tests/support/random.h"

namespace kiln::test {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;

const std::vector<std::string> kModels = {"tests/data/models/unet_opset9_onnx/model.onnx",
                                          "tests/data/models/unet_keras2_h5/model.h5",
                                          "tests/data/models/multi_io_keras3_keras/model.keras"};

TEST(Formats, AreRecognisedByContent) {
  const Scratch scratch;
  EXPECT_EQ(import_graph(scratch.write("a.h5", read_file(kModels[0]))).format, "ONNX, opset 9");
  EXPECT_EQ(import_graph(scratch.write("b.keras", read_file(kModels[1]))).format, "Keras 2.4.0 .h5");
  EXPECT_EQ(import_graph(scratch.write("c", read_file(kModels[2]))).format, "Keras 3.15.1 .keras");
}

TEST(Formats, MissingEmptyAndForeignFilesAreNamed) {
  const Scratch scratch;
  EXPECT_THAT(refusal_of(scratch.path("absent.onnx")), HasSubstr("No such file"));
  EXPECT_THAT(refusal_of(scratch.write("empty.onnx", "")), HasSubstr("empty"));
  EXPECT_THAT(refusal_of(scratch.write("photo.onnx", "\xFF\xD8\xFF\xE0 JFIF")), HasSubstr("not a model in a format"));
  EXPECT_THAT(refusal_of(scratch.write("settings.json", "{\"a\": 1}")), HasSubstr("not the architecture"));
}

TEST(Formats, TruncatedFilesAreRefusedWithoutOtherOutput) {
  const Scratch scratch;
  testing::internal::CaptureStderr();
  for (const std::string& model : kModels) {
    const std::string whole = read_file(model);
    for (const std::size_t size : {std::size_t{20}, whole.size() / 2, whole.size() - 1}) {
      EXPECT_THAT(refusal_of(scratch.write("cut", whole.substr(0, size))), HasSubstr("truncated")) << model;
    }
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST(Formats, DamagedFilesAreImportedOrRefused) {
  const Scratch scratch;
  Random random(1);
  int refused = 0;
  for (const std::string& model : {kModels[0], "tests/data/keras/nesting_keras2_json/model.json"s}) {
    const std::string whole = read_file(model);
    for (int trial = 0; trial < 200; ++trial) {
      std::string damaged = whole;
      damaged[random.between(0, 5000)] = static_cast<char>(random.between(0, 127));
      refused += refusal_of(scratch.write("damaged", damaged)).starts_with('(') ? 0 : 1;
    }
  }
  EXPECT_GT(refused, 200);
}

TEST(Formats, LookAlikesSayWhatToGiveInstead) {
  const Scratch scratch;
  const std::vector<std::array<std::string, 3>> cases = {
      {"model.onnx", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"},
      {"model.h5", "\n\n<!DOCTYPE html><html>", "web page"},
      {"model.engine", "ftrt\0\0\0\0"s, "TensorRT plan"},
      {"model.bin", "\x08\x01\x10\x01\x1A", "UFF"},
      {"model.pt", "\x80\x02\x8A\x0Al", "torch.onnx.export"},
      {"model.pth", "PK\x03\x04 archive/data.pkl", "torch.onnx.export"},
      {"model.safetensors", "\x10\0\0\0\0\0\0\0{\"a\":"s, "safetensors"},
      {"model.etlt", "\x05\0\0\0Input\x9C\xE1"s, "TAO"},
      {"model.tlt", "\x9C\xE1\x77", "TAO"},
  };
  for (const auto& [name, content, advice] : cases)
    EXPECT_THAT(refusal_of(scratch.write(name, content)), HasSubstr(advice));
}

TEST(Formats, OptionsThatDoNotApplyAreRefused) {
  EXPECT_THAT(refusal_of(kModels[0], {.weights = kModels[1]}), HasSubstr("--weights"));
  EXPECT_THAT(refusal_of(kModels[0], {.layers = {"a=relu"}}), HasSubstr("--layer"));
}

TEST(Formats, TheSupportPageFollowsTheTables) {
  const std::string page = "docs/operators.md";
  if (std::getenv("KILN_UPDATE_DOCS") != nullptr) write_atomically(page, support_page());
  EXPECT_TRUE(read_file(page) == support_page()) << "rewrite it with: KILN_UPDATE_DOCS=1 ./dev test -R import";
}

}  // namespace
}  // namespace kiln::test
