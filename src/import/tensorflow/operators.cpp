#include "import/tensorflow/operators.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <unordered_map>

#include "import/common/problems.h"
#include "import/common/support_page.h"
#include "import/tensorflow/import.h"

namespace kiln::tensorflow {
namespace {

std::vector<std::string_view> words(std::string_view text) { return absl::StrSplit(text, ' ', absl::SkipEmpty()); }

struct Family {
  std::string_view name;
  std::span<const Operator> (*operators)();
};

constexpr Family kFamilies[] = {
    {"Mathematics", math_operators},
    {"Arrays", array_operators},
    {"Indexing", indexing_operators},
    {"Convolution and pooling", window_operators},
    {"Activations and normalisation", network_operators},
    {"Images and boxes", image_operators},
    {"Control flow", control_operators},
    {"Lists", list_operators},
    {"Inputs and variables", state_operators},
};

const std::unordered_map<std::string_view, const Operator*>& operators_by_type() {
  static const auto by_type = [] {
    std::unordered_map<std::string_view, const Operator*> rows;
    for (const Family& family : kFamilies) {
      for (const Operator& row : family.operators()) {
        for (const std::string_view type : words(row.types)) ensure(rows.emplace(type, &row).second, type);
      }
    }
    return rows;
  }();
  return by_type;
}

struct Refusal {
  std::string_view marks;  // Parts of operators' names.
  std::string_view cause;
  std::string_view hint;
};

constexpr Refusal kRefusals[] = {
    {"Random TruncatedNormal Multinomial", "the result depends on random numbers",
     "export the model in inference mode, or feed the numbers by naming this node in --inputs"},
    {"PyFunc", "it calls Python code, which is never run", "cut the graph around it with --inputs or --outputs"},
    {"TRTEngineOp", "it holds a TensorRT plan", "give the model as it was before TF-TRT converted it"},
    {"XlaCallModule", "it holds a StableHLO program", "export it with jax2tf's native_serialization=False"},
    {"Decode Parse ReadFile String Table", "Kiln does not handle strings, files or lookup tables",
     "cut the graph after it with --inputs, or before it with --outputs"},
};

}  // namespace

const Operator* find_operator(std::string_view type) {
  const auto found = operators_by_type().find(type);
  return found == operators_by_type().end() ? nullptr : found->second;
}

Role role_of(std::string_view type) {
  const Operator* row = find_operator(type);
  if (row != nullptr) return row->role;
  // The optimisers' steps and the scatters into variables are too many to list.
  for (const std::string_view start : {"Apply", "SparseApply", "ResourceApply", "ResourceSparseApply", "Scatter",
                                       "ResourceScatter", "StridedSliceAssign", "ResourceStridedSliceAssign"}) {
    if (type.starts_with(start)) return Role::kWrites;
  }
  return Role::kComputes;
}

int output_position(std::string_view type, std::string_view output) {
  const Operator* row = find_operator(type);
  if (row == nullptr || row->outputs.empty()) return 0;
  const std::vector<std::string_view> names = words(row->outputs);
  return static_cast<int>(std::ranges::find(names, output) - names.begin());
}

int named_output_count(std::string_view type) {
  const Operator* row = find_operator(type);
  return row == nullptr ? 0 : static_cast<int>(words(row->outputs).size());
}

void refuse_operator(std::string_view type) {
  if (role_of(type) == Role::kWrites) {
    throw Unsupported("the model keeps state: each call changes a variable", "",
                      "export it with the state as an input and an output, or in inference mode");
  }
  for (const Refusal& refusal : kRefusals) {
    if (std::ranges::any_of(words(refusal.marks), [&](auto mark) { return type.find(mark) != type.npos; })) {
      throw Unsupported(std::string(refusal.cause), "", std::string(refusal.hint));
    }
  }
  throw Unsupported("this operator is not supported", "", "cut the graph around it with --inputs or --outputs");
}

std::string support_table() {
  SupportTable table;
  for (const Family& family : kFamilies) {
    for (const Operator& row : family.operators()) {
      for (const std::string_view type : words(row.types)) table.add(family.name, type, row.limits);
    }
  }
  return table.markdown();
}

}  // namespace kiln::tensorflow
