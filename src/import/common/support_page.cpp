#include "import/common/support_page.h"

#include <fmt/format.h>

#include "import/common/problems.h"

namespace kiln {
namespace {

std::string listed(const std::set<std::string>& names) { return joined({names.begin(), names.end()}, names.size()); }

}  // namespace

void SupportTable::add(std::string_view family, std::string_view name, std::string_view limits) {
  if (families_.empty() || families_.back().first != family) families_.push_back({std::string(family), {}});
  const std::string code = fmt::format("`{}`", name);
  families_.back().second.insert(code);
  if (!limits.empty()) limits_[std::string(limits)].insert(code);
}

std::string SupportTable::markdown() const {
  std::string text = "| Family | Names |\n| --- | --- |\n";
  for (const auto& [family, names] : families_) text += fmt::format("| {} | {} |\n", family, listed(names));
  if (!limits_.empty()) text += "\n| Names | Limits |\n| --- | --- |\n";
  for (const auto& [limits, names] : limits_) text += fmt::format("| {} | {} |\n", listed(names), limits);
  return text;
}

}  // namespace kiln
