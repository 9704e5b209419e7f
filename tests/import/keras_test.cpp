#include <fmt/format.h>
#include <hdf5.h>
#include <sys/inotify.h>
#include <zip.h>

#include <csignal>

#include "import/common/child_process.h"
#include "reference/evaluate.h"
#include "tests/import/files.h"
#include "tests/import/onnx_writer.h"

namespace kiln::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

const std::string kUnet = "tests/data/models/unet_keras2_h5/model.h5";
const std::string kLambda = "tests/data/models/mish_lambda_h5/model.h5";

// Fails the test if anything opens the file while this lives.
class Unopened {
 public:
  explicit Unopened(const std::string& path) { EXPECT_GE(inotify_add_watch(events_, path.c_str(), IN_OPEN), 0); }
  ~Unopened() {
    std::array<char, 1024> event{};
    EXPECT_LT(read(events_, event.data(), event.size()), 0) << "the other file was opened";
    close(events_);
  }

 private:
  int events_ = inotify_init1(IN_NONBLOCK);
};

class Keras : public testing::Test {
 protected:
  // A Sequential model of one layer, called "layer", with no weights.
  std::string save(std::string_view kind, std::string_view settings = "", std::string_view version = "2.15.0",
                   std::string_view shape = "[null, 2]") const {
    return scratch.write("model.json",
                         fmt::format(R"({{"class_name": "Sequential", "keras_version": "{}", "config": {{"layers": [
        {{"class_name": "InputLayer", "config": {{"name": "x", "batch_input_shape": {}}}}},
        {{"class_name": "{}", "config": {{{}"name": "layer"}}}}]}}}})",
                                     version, shape, kind, settings));
  }

  static Tensor run(const std::string& path, const ImportOptions& options = {}, const Shape& shape = {1, 2}) {
    return evaluate(import_graph(path, options).graph, std::vector{tensor_of({DType::kFloat32, shape}, {-1, 2})})[0];
  }

  // A copy of the U-Net in which `replace` has put something else in the place of one bias.
  std::string with_replaced_weight(const std::function<void(hid_t, const char*)>& replace) const {
    std::string path = scratch.write("changed.h5", read_file(kUnet));
    const hid_t file = H5Fopen(path.c_str(), H5F_ACC_RDWR, H5P_DEFAULT);
    EXPECT_GE(H5Ldelete(file, kBias, H5P_DEFAULT), 0);
    replace(file, kBias);
    H5Fclose(file);
    return path;
  }

  static void add_dataset(hid_t file, const char* name, hsize_t size, const char* storage) {
    const hid_t space = H5Screate_simple(1, &size, nullptr);
    const hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
    if (storage != nullptr) H5Pset_external(creation, storage, 0, size * sizeof(float));
    EXPECT_GE(H5Dclose(H5Dcreate2(file, name, H5T_NATIVE_FLOAT, space, H5P_DEFAULT, creation, H5P_DEFAULT)), 0);
    H5Pclose(creation);
    H5Sclose(space);
  }

  static constexpr const char* kBias = "/model_weights/bridge/bridge/bias:0";
  Scratch scratch;
};

TEST_F(Keras, ALambdaIsNeverGuessed) {
  EXPECT_THAT(refusal_of(kLambda), AllOf(HasSubstr("node \"lambda\" (Lambda)"), HasSubstr("never run"),
                                         HasSubstr("--layer 'lambda=FUNCTION'"), HasSubstr("\"lambda_1\"")));
  EXPECT_THAT(refusal_of(kLambda, {.layers = {"lambda*=mish", "lamda=relu"}}), HasSubstr("\"lamda\" matches no"));
  EXPECT_THAT(refusal_of(kLambda, {.layers = {"lambda*=mash"}}), HasSubstr("must be an ONNX file or one of"));
}

TEST_F(Keras, ACustomLayerOrActivationIsReplacedByAFunctionOrAnOnnxFile) {
  ::onnx::GraphProto graph;
  add_input(graph, "in", {kUnknown, 2});
  add_node(graph, "Mul", {"in", "in"}, {"out"});
  add_outputs(graph, {"out"});
  const std::string square = scratch.write("square.onnx", model_of(graph).SerializeAsString());

  EXPECT_THAT(refusal_of(save("Square")), HasSubstr("--layer 'Square=FILE.onnx'"));
  EXPECT_THAT(to_doubles(run(save("Square"), {.layers = {"Square=" + square}})), ElementsAre(1, 4));
  EXPECT_THAT(refusal_of(save("Square", "", "2.15.0", "[null, 3]"), {.layers = {"Square=" + square}}),
              HasSubstr("its replacement takes float32[?,2]"));
  const std::string custom = save("Activation", R"("activation": "my_gate", )");
  EXPECT_THAT(refusal_of(custom), HasSubstr("--layer 'my_gate="));
  EXPECT_THAT(to_doubles(run(custom, {.layers = {"my_gate=relu"}})), ElementsAre(0, 2));
}

TEST_F(Keras, BilinearUpsamplingFollowsTheVersion) {
  const auto upsampled = [&](std::string_view version) {
    const std::string path =
        save("UpSampling2D", R"("size": [1, 2], "interpolation": "bilinear", )", version, "[1, 1, 2, 1]");
    return to_doubles(run(path, {}, {1, 1, 2, 1}));
  };
  EXPECT_THAT(upsampled("2.2.4"), ElementsAre(-1, 0.5, 2, 2));
  EXPECT_THAT(upsampled("2.4.0"), ElementsAre(-1, -0.25, 1.25, 2));
}

TEST_F(Keras, RandomCropFollowsTheVersion) {
  const auto saved_by = [&](std::string_view version) {
    return save("RandomCrop", R"("height": 1, "width": 1, )", version, "[1, 1, 2, 1]");
  };
  EXPECT_THAT(to_doubles(run(saved_by("3.8.0"), {}, {1, 1, 2, 1})), ElementsAre(-1, 2));
  EXPECT_THAT(refusal_of(saved_by("3.7.0")), HasSubstr("CenterCrop"));
}

TEST_F(Keras, AMixedPrecisionOutputKeepsItsType) {
  EXPECT_EQ(run(save("ReLU", R"("dtype": {"class_name": "Policy", "config": {"name": "mixed_float16"}}, )")).dtype(),
            DType::kFloat16);
}

TEST_F(Keras, ReadsPythonsInfinity) {
  EXPECT_THAT(to_doubles(run(save("ReLU", R"("max_value": Infinity, "note": "NaN \" Inf", )"))), ElementsAre(0, 2));
}

TEST_F(Keras, StateIsRefused) {
  EXPECT_THAT(refusal_of(save("LSTM", R"("stateful": true, "units": 1, )", "2.15.0", "[1, 3, 2]")),
              HasSubstr("stateful"));
}

TEST_F(Keras, ArchitectureAndWeightsEachAskForTheOther) {
  EXPECT_THAT(refusal_of("tests/data/keras/nesting_keras2_json/model.json"), HasSubstr("--weights"));
  for (const char* weights : {"nesting_keras2_json/weights.h5", "nesting_keras3_json/model.weights.h5"}) {
    EXPECT_THAT(refusal_of(std::string("tests/data/keras/") + weights), HasSubstr("holds only weights"));
  }
  EXPECT_THAT(refusal_of("tests/data/keras/nesting_keras2_json/model.json", {.weights = kUnet}),
              HasSubstr("the weights are for"));
}

TEST_F(Keras, CutsAtAnyLayer) {
  const Graph graph = import_graph(kUnet, {.inputs = {"bridge"}, .outputs = {"D1"}}).graph;
  EXPECT_THAT(graph.shape(graph.inputs()[0].value), ElementsAre(kUnknown, 1, 2, 12));
  EXPECT_THAT(graph.shape(graph.outputs()[0].value), ElementsAre(kUnknown, 2, 4, 12));
}

TEST_F(Keras, Hdf5ReachesNoOtherFile) {
  const std::string other = scratch.write("other.h5", read_file(kUnet));
  const Unopened watch(other);
  const auto link = [&](hid_t file, const char* name) {
    H5Lcreate_external(other.c_str(), name, file, name, H5P_DEFAULT, H5P_DEFAULT);
  };
  EXPECT_THAT(refusal_of(with_replaced_weight(link)), HasSubstr("another file"));
  const auto link_through_alias = [&](hid_t file, const char* name) {
    H5Lcreate_external(other.c_str(), name, file, "/alias", H5P_DEFAULT, H5P_DEFAULT);
    H5Lcreate_soft("/alias", file, name, H5P_DEFAULT, H5P_DEFAULT);
  };
  EXPECT_THAT(refusal_of(with_replaced_weight(link_through_alias)), HasSubstr("damaged"));
  EXPECT_THAT(refusal_of(with_replaced_weight(
                  [&](hid_t file, const char* name) { add_dataset(file, name, 12, other.c_str()); })),
              HasSubstr("another file"));
  const auto link_on_the_way = [&](hid_t file, const char* /*name*/) {
    constexpr const char* kGroup = "/model_weights/bridge/bridge";
    H5Ldelete(file, kGroup, H5P_DEFAULT);
    link(file, kGroup);
  };
  EXPECT_THAT(refusal_of(with_replaced_weight(link_on_the_way)), HasSubstr("is missing"));
  const auto virtual_dataset = [&](hid_t file, const char* name) {
    const hsize_t size = 12;
    const hid_t space = H5Screate_simple(1, &size, nullptr);
    const hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_virtual(creation, space, other.c_str(), name, space);
    H5Dclose(H5Dcreate2(file, name, H5T_NATIVE_FLOAT, space, H5P_DEFAULT, creation, H5P_DEFAULT));
  };
  EXPECT_THAT(refusal_of(with_replaced_weight(virtual_dataset)), HasSubstr("another file"));
}

TEST_F(Keras, AnArchiveReachesNoOtherFile) {
  const std::string other = save("ReLU");
  const std::string architecture = read_file(other);
  const Unopened watch(other);
  const auto refusal_with = [&](const std::string& member, const std::string& content, zip_uint32_t kind) {
    const std::string path = scratch.write("inner/model.keras", "");
    zip_t* zip = zip_open(path.c_str(), ZIP_TRUNCATE, nullptr);
    zip_file_add(zip, member.c_str(), zip_source_buffer(zip, content.data(), content.size(), 0), 0);
    zip_file_set_external_attributes(zip, 0, 0, ZIP_OPSYS_UNIX, (kind | 0644) << 16);
    EXPECT_EQ(zip_close(zip), 0);
    return refusal_of(path);
  };
  for (const std::string& member : {std::string("../model.json"), std::string("../config.json"), other}) {
    EXPECT_THAT(refusal_with(member, architecture, S_IFREG), HasSubstr("no config.json"));
  }
  EXPECT_FALSE(std::filesystem::exists(scratch.path("config.json")));
  EXPECT_THAT(refusal_with("config.json", other, S_IFLNK), HasSubstr("not valid JSON"));
}

// The library steps through its heap of strings by each object's size, and so for ever if one is 0.
TEST_F(Keras, DamageThatLoopsTheHdf5LibraryIsRefused) {
  std::string bytes = read_file(kUnet);
  bytes.replace(bytes.find("GCOL") + 16, 16, 16, '\0');
  EXPECT_THAT(refusal_of(scratch.write("looping.h5", bytes)), HasSubstr("damaged"));
}

TEST(ChildProcess, ACrashIsAnError) {
  const ChildProcess child([](const Channel& parent) { std::raise(static_cast<int>(parent.number())); }, "it broke");
  child.channel().send(SIGSEGV);
  EXPECT_THAT([&] { child.channel().number(); }, testing::ThrowsMessage<Error>(HasSubstr("it broke")));
}

TEST_F(Keras, RefusesWhatIsPastALimit) {
  EXPECT_THAT(refusal_of(with_replaced_weight(
                  [](hid_t file, const char* name) { add_dataset(file, name, hsize_t{1} << 36, nullptr); })),
              HasSubstr("more data than the file holds"));
  EXPECT_THAT(refusal_of(scratch.write("deep.json", "{\"a\":" + std::string(100'000, '['))),
              HasSubstr("nests more than 256 deep"));
  std::string nested = R"({"class_name": "ReLU", "config": {}})";
  for (int i = 0; i < 40; ++i) nested = fmt::format(R"({{"class_name": "Sequential", "config": [{}]}})", nested);
  EXPECT_THAT(refusal_of(scratch.write("nested.json", nested)), HasSubstr("nest more than 32 deep"));
}

}  // namespace
}  // namespace kiln::test
