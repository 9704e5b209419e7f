#include "import/keras/rules.h"

#include <unordered_map>

#include "import/common/support_page.h"
#include "import/keras/import.h"
#include "import/keras/words.h"

namespace kiln::keras {
namespace {

struct Family {
  std::string_view name;
  Rules (*rules)();
};

constexpr Family kFamilies[] = {
    {"Core", core_layers},
    {"Convolution and pooling", convolution_layers},
    {"Normalisation", normalisation_layers},
    {"Activation", activation_layers},
    {"Merging", merging_layers},
    {"Reshaping", reshaping_layers},
    {"Recurrent", recurrent_layers},
    {"Attention", attention_layers},
    {"Preprocessing", preprocessing_layers},
    {"Audio", audio_layers},
    {"Mathematical functions", math_functions},
    {"Array functions", array_functions},
    {"Image functions", image_functions},
    {"`TensorFlowOpLayer`", graph_operators},
};

}  // namespace

const Rule* find_rule(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, Rule> rows;
    for (const Family& family : kFamilies) {
      for (const Rule& rule : family.rules()) {
        for (const std::string_view word : words_of(rule.names)) rows.emplace(word, rule);
      }
    }
    return rows;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : &found->second;
}

std::string support_table() {
  SupportTable table;
  for (const Family& family : kFamilies) {
    for (const Rule& rule : family.rules()) {
      for (const std::string_view word : words_of(rule.names)) table.add(family.name, word, rule.limits);
    }
  }
  return table.markdown();
}

}  // namespace kiln::keras
