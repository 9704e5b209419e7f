#include "import/tensorflow/checkpoint.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "import/common/problems.h"

namespace kiln::tensorflow {
namespace {

// The restoring function calls others only for objects with savers of their own, which do not nest.
constexpr int kRestorerDepth = 2;

Value cut_part(Value whole, std::string_view part) {
  if (part.empty()) return whole;
  int axis = 0;
  for (const std::string_view extent : absl::StrSplit(part.substr(part.rfind(' ') + 1), ':')) {
    const std::pair<std::string_view, std::string_view> numbers = absl::StrSplit(extent, ',');
    std::int64_t start = 0;
    std::uint32_t length = 0;
    if (extent != "-") {
      require(absl::SimpleAtoi(numbers.first, &start) && absl::SimpleAtoi(numbers.second, &length) &&
                  start <= whole.dim(axis) - length,
              "the saver asks for a part of a variable that is not there: " + quote(part));
      whole = slice(whole, axis, start, start + length);
    }
    ++axis;
  }
  return whole;
}

}  // namespace

Checkpoint::Entries Checkpoint::assigned_in(const Operations& operations) {
  std::map<const Operation*, std::vector<std::string>> lists;
  const auto text_at = [&](const std::string& tensor, std::size_t index) {
    const Operation* list = operations.producer(operations.before_identities(tensor));
    if (list == nullptr) return std::string();
    const auto [entry, is_new] = lists.try_emplace(list);
    if (is_new) entry->second = list->attributes.texts("value");
    // A stored list leaves out the repeats of its last element.
    return entry->second.empty() ? "" : entry->second[std::min(index, entry->second.size() - 1)];
  };
  Entries entries;
  for (const Operation& operation : operations.all()) {
    if ((operation.type != "Assign" && operation.type != "AssignVariableOp") || operation.written.empty()) continue;
    const TensorName source(operations.before_identities(operation.written));
    const Operation* restore = operations.named(source.node);
    if (restore == nullptr || restore->type != "RestoreV2" || restore->inputs.size() != 3) continue;
    entries.emplace(operations.before_identities(operation.inputs[0]),
                    Entry{text_at(restore->inputs[1], source.index), text_at(restore->inputs[2], source.index)});
  }
  return entries;
}

void Checkpoint::add_assigned_by(const Operation& call, const Operations& caller, const Library& library, int depth,
                                 Entries& entries) {
  const std::vector<std::string> names = call.attributes.functions("f");
  if (depth == kRestorerDepth || names.size() != 1 || library.definition(names[0]) == nullptr) return;
  const Operations function(*library.definition(names[0]));
  Entries inside = assigned_in(function);
  for (const Operation& operation : function.all()) add_assigned_by(operation, function, library, depth + 1, inside);
  for (std::size_t i = 0; i < std::min(call.inputs.size(), function.arguments().size()); ++i) {
    const auto entry = inside.find(function.arguments()[i]);
    if (entry != inside.end()) entries[caller.before_identities(call.inputs[i])] = entry->second;
  }
}

Checkpoint::Checkpoint(std::string prefix, const Operations& graph, const Library& library, const std::string& restorer)
    : prefix_(std::move(prefix)), entries_(assigned_in(graph)) {
  if (const Operation* call = graph.producer(restorer)) add_assigned_by(*call, graph, library, 0, entries_);
}

Value Checkpoint::value(Graph& graph, const std::string& variable) {
  const auto entry = entries_.find(variable);
  require(entry != entries_.end(), "the SavedModel does not restore the variable " + quote(variable));
  if (!bundle_) bundle_.emplace(prefix_);
  const std::string& key = entry->second.key;
  if (!loaded_.contains(key)) loaded_.emplace(key, bundle_->read(key));
  return cut_part(constant(graph, loaded_.at(key)), entry->second.part);
}

}  // namespace kiln::tensorflow
