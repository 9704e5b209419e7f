// What a graph's structure tells of its inputs and outputs, where no signature states them.
#include <algorithm>

#include "import/common/limits.h"
#include "import/common/problems.h"
#include "import/tensorflow/model.h"
#include "import/tensorflow/operators.h"

namespace kiln::tensorflow {
namespace {

constexpr std::size_t kMostOutputs = 32;

bool is_one_of(std::string_view type, std::initializer_list<std::string_view> types) {
  return std::ranges::find(types, type) != types.end();
}

bool is_for_training(const Operation& operation) {
  return operation.type.find("Apply") != std::string::npos || operation.type.ends_with("Summary") ||
         operation.name.starts_with("gradients");
}

bool gives_a_result(const Operations& graph, const Operation& operation) {
  const Operation* source = graph.producer(graph.before_identities(operation.name));
  // Each condition has markers for its branches, and each loop an Exit for its counter.
  if (source == nullptr || is_one_of(source->type, {"Switch", "RefSwitch"}) || operation.type == "Exit") return false;
  if (operation.name.ends_with("/pred_id") || operation.name.ends_with("/control_dependency")) return false;
  return role_of(operation.type) == Role::kComputes && !is_for_training(operation) &&
         !is_one_of(operation.type, {"NoOp", "Assert", "SaveV2", "PrintV2", "MergeV2Checkpoints"});
}

std::int64_t result_count(const Operation& operation) {
  if (operation.type == "IdentityN") return std::ssize(operation.inputs);
  if (operation.type == "Unpack") return operation.attributes.integer("num");
  if (operation.type.starts_with("Split")) return operation.attributes.integer("num_split");
  if (operation.type == "Merge" || operation.type.starts_with("FusedBatchNorm")) return 1;
  int listed = 0;
  while (operation.type.ends_with("PartitionedCall") && operation.attributes.type("Tout", listed) &&
         listed < kMaxParts) {
    ++listed;
  }
  return std::max({listed, named_output_count(operation.type), 1});
}

}  // namespace

std::vector<std::string> output_candidates(const Operations& graph) {
  const std::vector<Operation>& all = graph.all();
  std::vector<std::vector<std::size_t>> readers(all.size());
  std::vector<bool> is_used(all.size());
  std::vector<bool> is_fed(all.size());
  std::vector<std::size_t> pending;
  for (std::size_t i = 0; i < all.size(); ++i) {
    for (const std::string& input : all[i].inputs) {
      const Operation* producer = graph.producer(input);
      if (producer == nullptr) continue;
      readers[producer - all.data()].push_back(i);
      if (!is_for_training(all[i])) is_used[producer - all.data()] = true;
    }
    for (const std::string& name : all[i].controls) {
      if (const Operation* first = graph.named(name)) is_used[first - all.data()] = true;
    }
    if (const Operation* value = graph.producer(all[i].written)) is_used[value - all.data()] = true;
    if (role_of(all[i].type) == Role::kFeeds || all[i].type == "PlaceholderWithDefault") pending.push_back(i);
  }
  const bool has_inputs = !pending.empty();
  while (!pending.empty()) {
    const std::size_t next = pending.back();
    pending.pop_back();
    for (const std::size_t reader : readers[next]) {
      if (!is_fed[reader]) pending.push_back(reader);
      is_fed[reader] = true;
    }
  }
  std::vector<std::string> tensors;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (is_used[i] || (has_inputs && !is_fed[i]) || !gives_a_result(graph, all[i])) continue;
    const std::int64_t count = std::min<std::int64_t>(result_count(all[i]), kMostOutputs + 1);
    for (int k = 0; k < count; ++k) tensors.push_back(TensorName(all[i].name, k).text());
  }
  return tensors;
}

std::vector<Terminal> find_outputs(const Operations& graph) {
  std::vector<std::string> names = output_candidates(graph);
  require(!names.empty(), "no node looks like an output; name one with --outputs");
  std::vector<Terminal> outputs;
  for (std::string& name : names) {
    outputs.push_back({name, name});
    name = quote(name);
  }
  if (outputs.size() > kMostOutputs || std::ranges::any_of(graph.all(), is_for_training)) {
    throw Error("it is not clear which tensors are the outputs; choose with --outputs, perhaps from " + joined(names));
  }
  return outputs;
}

std::optional<int> rank_from_readers(const Operations& graph, const std::string& tensor) {
  const bool has_dropout = std::ranges::count(graph.all(), "RandomUniform", &Operation::type) > 0;
  for (const Operation& reader : graph.all()) {
    const auto reads = [&](std::size_t i) {
      return i < reader.inputs.size() && graph.before_identities(reader.inputs[i]) == tensor;
    };
    if (is_one_of(reader.type, {"Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool", "ResizeBilinear"}) &&
        reads(0)) {
      return 4;
    }
    if (reader.type == "MatMul" && reads(0)) return 2;
    if (is_one_of(reader.type, {"RealDiv", "Sub"}) && reads(1) && has_dropout) return 0;  // A keep probability.
    if (reader.type == "Switch" && reads(1)) return 0;
  }
  return std::nullopt;
}

}  // namespace kiln::tensorflow
