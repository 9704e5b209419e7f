#include "import/darknet/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "import/common/limits.h"
#include "import/common/problems.h"

namespace kiln::darknet {
namespace {

constexpr double kLargest = 1 << 30;

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), taken.size() + 1));
  return taken;
}

}  // namespace

std::string Section::text(const std::string& key, const std::optional<std::string>& fallback) const {
  read_.insert(key);
  const auto found = values_.find(key);
  require(found != values_.end() || fallback, "the key " + key + " is missing");
  return found != values_.end() ? found->second : *fallback;
}

std::vector<double> Section::numbers(const std::string& key) const {
  const std::string list = text(key);
  std::vector<double> result;
  std::string_view rest = list;
  do {
    std::string_view word = take_until(rest, ',');
    if (word.starts_with('+')) word.remove_prefix(1);
    const auto [end, failure] = std::from_chars(word.begin(), word.end(), result.emplace_back());
    require(failure == std::errc() && end == word.end() && std::abs(result.back()) <= kLargest,
            fmt::format("{} must be numeric and at most {}, not {}", key, kLargest, quote(list)));
  } while (!rest.empty());
  return result;
}

Ints Section::integers(const std::string& key) const {
  const std::vector<double> values = numbers(key);
  return {values.begin(), values.end()};  // Darknet, too, drops a fraction.
}

double Section::number(const std::string& key, double fallback) const {
  if (!has(key)) return fallback;
  const std::vector<double> values = numbers(key);
  require(values.size() == 1, key + " must be one number");
  return values.front();
}

std::int64_t Section::integer(const std::string& key, std::optional<std::int64_t> fallback) const {
  require(has(key) || fallback, "the key " + key + " is missing");
  return has(key) ? static_cast<std::int64_t>(number(key, 0)) : *fallback;
}

std::int64_t Section::positive(const std::string& key, std::optional<std::int64_t> fallback) const {
  const std::int64_t value = integer(key, fallback);
  require(value > 0, fmt::format("{} must be at least 1, not {}", key, value));
  return value;
}

void Section::require_off(std::initializer_list<const char*> keys) const {
  for (const std::string key : keys) {
    if (number(key, 0) != 0) throw Unsupported(key + "=" + text(key) + " is not supported", key + "=0");
  }
}

std::vector<std::string> Section::unread_keys() const {
  std::vector<std::string> keys;
  for (const auto& [key, value] : values_) {
    if (!read_.contains(key)) keys.push_back(key);
  }
  return keys;
}

std::string next_statement(std::string_view& text, int& line) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::string statement;
  while (statement.empty() && !text.empty()) {
    ++line;
    const std::string_view whole = take_until(text, '\n');
    statement = whole.substr(0, whole.find_first_of("#;"));
    std::erase_if(statement, [](char letter) { return letter == ' ' || letter == '\t' || letter == '\r'; });
  }
  return statement;
}

std::vector<Section> parse_config(std::string_view text) {
  std::vector<Section> sections;
  int line = 0;
  for (std::string statement; !(statement = next_statement(text, line)).empty();) {
    const std::size_t equals = statement.find('=');
    if (statement.starts_with('[') && statement.ends_with(']')) {
      require(std::ssize(sections) < kMaxSourceNodes, "the file has too many sections");
      sections.emplace_back(statement.substr(1, statement.size() - 2), line);
    } else if (equals != std::string::npos && !sections.empty()) {
      sections.back().add(statement.substr(0, equals), statement.substr(equals + 1));
    } else {
      throw Error(fmt::format("line {} is neither [section] nor key=value: {}", line, quote(statement.substr(0, 60))));
    }
  }
  return sections;
}

}  // namespace kiln::darknet
