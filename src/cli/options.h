// Turns the text of the command line into the library's options. Malformed text throws UsageError.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/arguments.h"
#include "kiln/engine.h"
#include "kiln/inputs.h"

namespace kiln::cli {

using NamedFiles = std::map<std::string, std::string>;  // The name may be empty.

struct Options {
  ImportOptions import;
  std::optional<Precision> precision;
  std::vector<Profile> profiles;
  RuntimeOptions runtime;
  NamedFiles inputs;
  NamedFiles outputs;
  NamedFiles expected;
  std::vector<std::string> destinations;  // Every file that the command writes.
  InputLayout layout = InputLayout::kAsModel;
};

Options options_of(const Arguments& arguments);

std::string_view name_of(Precision precision);

}  // namespace kiln::cli
