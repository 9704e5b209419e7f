#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

// One framework's part of docs/operators.md, which is made from the importers' tables.
class SupportTable {
 public:
  void add(std::string_view family, std::string_view name, std::string_view limits = {});
  std::string markdown() const;

 private:
  std::vector<std::pair<std::string, std::set<std::string>>> families_;
  std::map<std::string, std::set<std::string>> limits_;
};

}  // namespace kiln
