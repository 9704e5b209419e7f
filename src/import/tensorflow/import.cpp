#include "import/tensorflow/import.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "import/common/problems.h"
#include "import/tensorflow/checkpoint.h"
#include "import/tensorflow/model.h"
#include "import/tensorflow/tensorflow_schema.pb.h"

namespace kiln::tensorflow {
namespace {

// The first word of a text protobuf, past any comments.
std::string_view first_field(std::string_view text) {
  while (text.starts_with('#')) {
    text.remove_prefix(std::min(text.size(), text.find('\n')));
    text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t\r\n")));
  }
  return text.substr(0, text.find_first_of(" \t\r\n:{<"));
}

bool is_text_graph(const ModelFile& file) {
  const std::string_view field = first_field(file.text());
  return field == "node" || field == "library" || field == "versions";
}

bool is_text_saved_model(const ModelFile& file) {
  const std::string_view field = first_field(file.text());
  return field == "saved_model_schema_version" || field == "meta_graphs";
}

// Field 1, a node, which starts with its own fields 1 and 2: a name and an operator.
bool is_binary_graph(std::string_view head) {
  const auto length_after = [&](char tag) -> std::optional<std::size_t> {
    if (!head.starts_with(tag)) return std::nullopt;
    std::size_t length = 0;
    for (std::size_t i = 1; i < std::min<std::size_t>(head.size(), 6); ++i) {
      length |= static_cast<std::size_t>(head[i] & 0x7F) << (7 * (i - 1));
      if ((head[i] & 0x80) != 0) continue;
      head.remove_prefix(i + 1);
      return length;
    }
    return std::nullopt;
  };
  const auto name = length_after('\x0A') ? length_after('\x0A') : std::nullopt;
  if (!name || *name >= head.size()) return false;
  head.remove_prefix(*name);
  return length_after('\x12').has_value();
}

std::optional<std::string> message_in(const std::string& folder) {
  for (const char* name : {"/saved_model.pb", "/saved_model.pbtxt"}) {
    std::error_code ignored;
    if (std::filesystem::exists(folder + name, ignored)) return folder + name;
  }
  return std::nullopt;
}

const pb::MetaGraph& choose_graph(const pb::SavedModel& model, const std::vector<std::string>& tags) {
  require(!model.meta_graphs().empty(), "the SavedModel holds no graph");
  if (tags.empty() && model.meta_graphs_size() == 1) return model.meta_graphs(0);
  const auto wanted = tags.empty() ? std::set<std::string>{"serve"} : std::set(tags.begin(), tags.end());
  std::vector<std::string> offered;
  for (const pb::MetaGraph& graph : model.meta_graphs()) {
    const auto& own = graph.meta_info_def().tags();
    if (std::set(own.begin(), own.end()) == wanted) return graph;
    offered.push_back(quote(joined({own.begin(), own.end()})));
  }
  throw Error(fmt::format("no graph has the tags {}; choose with --tags from {}",
                          quote(joined({wanted.begin(), wanted.end()})), joined(offered)));
}

// Null if there is none to choose.
const pb::Signature* choose_signature(const pb::MetaGraph& graph, const std::string& name) {
  std::vector<std::string> offered;
  const pb::Signature* last = nullptr;
  for (const auto& entry : graph.signature_def()) {
    if (entry.key() == (name.empty() ? "serving_default" : name)) return &entry.value();
    if (entry.key().starts_with("__saved_model_")) continue;
    offered.push_back(quote(entry.key()));
    last = &entry.value();
  }
  if (name.empty() && offered.size() <= 1) return last;
  std::ranges::sort(offered);
  throw Error(fmt::format("there is no signature {}; {}", quote(name.empty() ? "serving_default" : name),
                          offered.empty() ? "the model has none" : "choose with --signature from " + joined(offered)));
}

// A map has no order, so they are sorted by name.
std::vector<Terminal> terminals(const google::protobuf::RepeatedPtrField<pb::Signature::Entry>& entries) {
  std::vector<Terminal> result;
  for (const pb::Signature::Entry& entry : entries) {
    const auto& info = entry.value();
    result.push_back({entry.key(), TensorName(info.name()).text(),
                      info.has_tensor_shape() ? stated_shape(info.tensor_shape()) : std::nullopt});
  }
  std::ranges::sort(result, {}, &Terminal::name);
  return result;
}

}  // namespace

bool is_saved_model(const ModelFile& file) {
  if (file.is_folder) return message_in(file.path).has_value();
  return file.starts_with("\x08\x01\x12") || is_text_saved_model(file);
}

bool is_graph_def(const ModelFile& file) { return is_binary_graph(file.head) || is_text_graph(file); }

ImportedModel import_saved_model(const ModelFile& file, const ImportOptions& options) {
  const ModelFile message = file.is_folder ? ModelFile(message_in(file.path).value_or(file.path)) : file;
  require(!message.text().starts_with("version https://git-lfs"),
          "its saved_model.pb is a Git LFS pointer; fetch the real files with `git lfs pull`");
  const auto saved = read_saved_model(message.path, is_text_saved_model(message));
  const pb::MetaGraph& chosen = choose_graph(*saved, options.tags);
  Model model({saved, &chosen.graph_def()});
  if (const pb::Signature* signature = choose_signature(chosen, options.signature)) {
    model.inputs = terminals(signature->inputs());
    model.outputs = terminals(signature->outputs());
  } else {
    require(!options.outputs.empty(),
            "the SavedModel has no signature; save it with one, or name tensors of its graph with --outputs");
  }
  Checkpoint checkpoint(folder_of(message.path) + "/variables/variables", model.operations, model.library,
                        chosen.saver_def().restore_op_name());
  model.saved_value = [&](Graph& graph, const std::string& variable) { return checkpoint.value(graph, variable); };
  return {convert_model(model, options), "TensorFlow SavedModel"};
}

ImportedModel import_graph_def(const ModelFile& file, const ImportOptions& options) {
  require(options.signature.empty() && options.tags.empty(),
          "--signature and --tags apply to SavedModels, and this is a GraphDef");
  Model model(read_graph(file.path, !is_binary_graph(file.head)));
  model.saved_value = [](Graph& /*graph*/, const std::string& /*variable*/) -> Value {
    throw Unsupported("it reads a variable, and a GraphDef holds no values for those", "",
                      "freeze the graph, or give the SavedModel");
  };
  return {convert_model(model, options), "TensorFlow GraphDef"};
}

}  // namespace kiln::tensorflow
