// Small files that ask for far too much. Each must be settled within a gigabyte.
#include <fmt/format.h>
#include <sys/resource.h>

#include <fstream>

#include "reference/evaluate.h"
#include "tests/import/files.h"
#include "tests/import/onnx_writer.h"

namespace kiln::test {
namespace {

using ::onnx::TensorProto;
using testing::HasSubstr;

class Limits : public testing::Test {
 protected:
  Limits() {
    rlim_t pages = 0;
    std::ifstream usage("/proc/self/statm");
    for (int field = 0; field < 6; ++field) usage >> pages;  // The sixth counts data.
    getrlimit(RLIMIT_DATA, &before_);
    const rlimit cap{pages * getpagesize() + (rlim_t{1} << 30), before_.rlim_max};
    EXPECT_EQ(setrlimit(RLIMIT_DATA, &cap), 0);
    add_input(graph, "x", {1});
    add_outputs(graph, {"y"});
  }
  ~Limits() override { setrlimit(RLIMIT_DATA, &before_); }

  std::string refusal(const ::onnx::ModelProto& model) const {
    return refusal_of(scratch.write("model.onnx", model.SerializeAsString()));
  }

  static void set_ints(TensorProto& tensor, const std::string& name, const Ints& values) {
    tensor.set_name(name);
    tensor.set_data_type(TensorProto::INT64);
    tensor.add_dims(std::ssize(values));
    tensor.mutable_int64_data()->Add(values.begin(), values.end());
  }

  // 28 functions, each of which calls the next twice.
  std::string refusal_of_doubling(const std::string& leaf) {
    add_node(graph, "f0", {"x"}, {"y"}).set_domain("local");
    ::onnx::ModelProto model = model_of(graph);
    for (int level = 0; level <= 28; ++level) {
      ::onnx::FunctionProto& function = *model.add_functions();
      function.set_domain("local");
      function.set_name(fmt::format("f{}", level));
      function.add_input("in");
      function.add_output("out");
      for (const char* half : {"a", "b"}) {
        const bool is_last = level == 28;
        add_node(function, is_last ? leaf : fmt::format("f{}", level + 1), {"in"}, {half})
            .set_domain(is_last ? "" : "local");
      }
      add_node(function, "Add", {"a", "b"}, {"out"});
    }
    return refusal(model);
  }

  // The size of a split comes from a large constant, through `steps` nodes of one type.
  std::string refusal_of_computed_size(const std::string& type, int steps) {
    set_ints(*graph.add_initializer(), "shape", {4096, 4096});
    add_node(graph, "ConstantOfShape", {"shape"}, {"0"});
    for (int i = 0; i < steps; ++i) add_node(graph, type, Names(2, std::to_string(i)), {std::to_string(i + 1)});
    add_node(graph, "ReduceMax", {std::to_string(steps)}, {"most"}, {{"keepdims", 0}});
    add_node(graph, "Cast", {"most"}, {"size"}, {{"to", TensorProto::INT64}});
    add_node(graph, "SplitToSequence", {"x", "size"}, {"y"});
    return refusal(model_of(graph));
  }

  Scratch scratch;
  ::onnx::GraphProto graph;

 private:
  rlimit before_{};
};

TEST_F(Limits, NodesInAFile) {
  for (int i = 0; i <= 1'000'000; ++i) graph.add_node();
  const std::string path = scratch.write("model.onnx", model_of(graph).SerializeAsString());
  ::onnx::GraphProto().Swap(&graph);
  EXPECT_THAT(refusal_of(path), HasSubstr("the limit is 1000000"));
}

TEST_F(Limits, NodesOnceExpanded) { EXPECT_THAT(refusal_of_doubling("Neg"), HasSubstr("more than 1000000 nodes")); }

TEST_F(Limits, UnsupportedNodes) {
  EXPECT_THAT(refusal_of_doubling("Frobnicate"), testing::ContainsRegex("at least [0-9]+ nodes cannot be imported"));
}

TEST_F(Limits, StepsOfASetting) { EXPECT_THAT(refusal_of_computed_size("Add", 400), HasSubstr("must be a constant")); }

TEST_F(Limits, ProductsInASetting) {
  EXPECT_THAT(refusal_of_computed_size("MatMul", 1), HasSubstr("must be a constant"));
}

TEST_F(Limits, SparseTensors) {
  for (int i = 0; i < 200; ++i) {
    ::onnx::SparseTensorProto& tensor = *graph.add_sparse_initializer();
    tensor.add_dims(1 << 22);
    set_ints(*tensor.mutable_values(), std::to_string(i), {1});
    set_ints(*tensor.mutable_indices(), "", {0});
  }
  EXPECT_THAT(refusal(model_of(graph)), HasSubstr("sparse tensors are too large"));
}

TEST_F(Limits, ValuesInAnArchitecture) {
  std::string text = "{\"a\": [";
  for (int i = 0; i < 10'000'000; ++i) text += "0,";
  EXPECT_THAT(refusal_of(scratch.write("model.json", text + "0]}")), HasSubstr("more than 10000000 values"));
}

TEST_F(Limits, RepeatsInATensorFlowConstant) {
  const auto import_list = [&](std::int64_t rows) {
    const std::string text = fmt::format(
        "node {{ name: 'y' op: 'Const' attr {{ key: 'value' value {{ tensor {{ dtype: DT_FLOAT float_val: [1, 2] "
        "tensor_shape {{ dim {{ size: {} }} dim {{ size: 2 }} }} }} }} }} }}",
        rows);
    return import_graph(scratch.write("model.pbtxt", text), {.outputs = {"y"}}).graph;
  };
  const Graph huge = import_list(1 << 30);
  EXPECT_EQ(huge.shape(huge.outputs()[0].value), (Shape{1 << 30, 2}));
  std::vector<double> expected(10'000, 2);
  expected[0] = 1;
  EXPECT_EQ(to_doubles(evaluate(import_list(5'000), {})[0]), expected);
}

}  // namespace
}  // namespace kiln::test
