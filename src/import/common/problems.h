// Errors for the owner of a model: every node that cannot be imported, in one message.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "kiln/error.h"

namespace kiln {

// Thrown while converting a node. Any other Error will do too, where there is nothing to suggest.
class Unsupported : public Error {
 public:
  explicit Unsupported(const std::string& cause, std::string supported = {}, std::string hint = {})
      : Error(cause), supported(std::move(supported)), hint(std::move(hint)) {}

  std::string supported;
  std::string hint;
};

// Past one of limits.h. It ends the import at once, where other errors are collected.
class LimitError : public Error {
 public:
  using Error::Error;
};

LimitError too_many_nodes();

struct Problem {
  Origin origin;
  std::string cause;
  std::vector<std::string> inputs;  // "neck/c4" float32[1,256,40,40]
  std::string supported;
  std::string hint;
};

// One or more nodes that cannot be imported. Nodes that fail in the same way are listed together.
class NodeErrors : public Error {
 public:
  explicit NodeErrors(std::vector<Problem> problems);

  std::vector<Problem> problems;
};

// What `error`, thrown while converting the node `origin`, says.
std::vector<Problem> problems_in(const Error& error, const Origin& origin, std::vector<std::string> inputs = {});

std::string quote(std::string_view text);  // In quotes, with control characters escaped.
std::string joined(const std::vector<std::string>& words, std::size_t most = 40);  // "a, b, c and 7 more"

inline void require(bool holds, std::string_view cause) {
  if (!holds) throw Error(std::string(cause));
}

// The meaning of a setting's value, such as choose<Filter>("mode", mode, {{"linear", Filter::kLinear}}).
template <class T>
T choose(std::string_view setting, std::string_view value, std::initializer_list<std::pair<std::string_view, T>> rows) {
  std::vector<std::string> names;
  for (const auto& [name, meaning] : rows) {
    if (name == value) return meaning;
    names.emplace_back(name);
  }
  throw Unsupported(std::string(setting) + " " + quote(value) + " is not supported", joined(names));
}

}  // namespace kiln
