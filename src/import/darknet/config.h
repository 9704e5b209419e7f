// The text of a .cfg file: sections of keys and values.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "graph/elements.h"

namespace kiln::darknet {

// It remembers which keys were asked for, so that none is ignored unnoticed.
class Section {
 public:
  Section(std::string kind, int line) : kind(std::move(kind)), line(line) {}

  // As in Darknet, the first of two equal keys counts.
  void add(std::string key, std::string value) { values_.emplace(std::move(key), std::move(value)); }

  // These throw Error for a value of the wrong form, or a missing one that has no fallback.
  std::string text(const std::string& key, const std::optional<std::string>& fallback = {}) const;
  double number(const std::string& key, double fallback) const;
  std::int64_t integer(const std::string& key, std::optional<std::int64_t> fallback = {}) const;
  std::int64_t positive(const std::string& key, std::optional<std::int64_t> fallback = {}) const;
  std::vector<double> numbers(const std::string& key) const;
  Ints integers(const std::string& key) const;
  bool has(const std::string& key) const { return values_.contains(key); }

  // Throws Error unless each of these switches is absent or 0.
  void require_off(std::initializer_list<const char*> keys) const;
  std::vector<std::string> unread_keys() const;

  std::string kind;  // Without the brackets.
  int line;

 private:
  std::map<std::string, std::string> values_;
  mutable std::set<std::string> read_;
};

// The next line that says anything, without its comment or any white space. Advances `text` and `line`.
std::string next_statement(std::string_view& text, int& line);
std::vector<Section> parse_config(std::string_view text);

}  // namespace kiln::darknet
