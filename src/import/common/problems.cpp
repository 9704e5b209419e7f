#include "import/common/problems.h"

#include <fmt/format.h>

#include <map>

#include "import/common/limits.h"

namespace kiln {
namespace {

std::string report(const Problem& problem, const std::vector<std::string>& others) {
  std::string text = describe(problem.origin) + ": " + problem.cause;
  const auto add_line = [&](std::string_view label, const std::string& value) {
    if (!value.empty()) text += fmt::format("\n  {:<11}{}", label, value);
  };
  for (const std::string& input : problem.inputs) add_line("input:", input);
  add_line("also:", joined(others));
  add_line("supported:", problem.supported);
  add_line("hint:", problem.hint);
  return text;
}

std::string report(const std::vector<Problem>& problems) {
  std::map<std::string, std::size_t> group_of;
  std::vector<std::pair<const Problem*, std::vector<std::string>>> groups;
  for (const Problem& problem : problems) {
    const auto [entry, is_new] = group_of.try_emplace(problem.origin.kind + '\n' + problem.cause, groups.size());
    if (is_new) {
      groups.push_back({&problem, {}});
    } else {
      groups[entry->second].second.push_back(quote(problem.origin.name));
    }
  }
  const char* bound = std::ssize(problems) >= kMaxProblems ? "at least " : "";
  std::string text = problems.size() > 1 ? fmt::format("{}{} nodes cannot be imported", bound, problems.size()) : "";
  for (const auto& [first, others] : groups) text += (text.empty() ? "" : "\n") + report(*first, others);
  return text;
}

}  // namespace

LimitError too_many_nodes() {
  return LimitError{fmt::format("the model expands to more than {} nodes, which is the limit", kMaxImportedNodes)};
}

NodeErrors::NodeErrors(std::vector<Problem> problems) : Error(report(problems)), problems(std::move(problems)) {}

std::vector<Problem> problems_in(const Error& error, const Origin& origin, std::vector<std::string> inputs) {
  if (const auto* nested = dynamic_cast<const NodeErrors*>(&error)) return nested->problems;
  Problem problem{.origin = origin, .cause = error.what(), .inputs = std::move(inputs)};
  // The graph's own errors name the node already.
  const std::string prefix = describe(origin) + ": ";
  if (problem.cause.starts_with(prefix)) problem.cause.erase(0, prefix.size());
  if (const auto* unsupported = dynamic_cast<const Unsupported*>(&error)) {
    problem.supported = unsupported->supported;
    problem.hint = unsupported->hint;
  }
  return {problem};
}

std::string quote(std::string_view text) { return fmt::format("{:?}", text); }

std::string joined(const std::vector<std::string>& words, std::size_t most) {
  std::string text;
  for (std::size_t i = 0; i < words.size() && i < most; ++i) text += (i == 0 ? "" : ", ") + words[i];
  return words.size() > most ? fmt::format("{} and {} more", text, words.size() - most) : text;
}

}  // namespace kiln
