// The command line as it was typed. This header includes nothing of Kiln's, since its source is slow to compile.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace kiln::cli {

// Exit status 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Arguments {
  std::string command;
  std::string file;  // A model or an engine.

  std::string device;
  std::string precision;
  bool fp16 = false;
  bool int8 = false;
  bool no_tf32 = false;
  std::optional<int> effort;
  std::vector<std::string> min_shapes;  // An entry for each profile.
  std::vector<std::string> opt_shapes;
  std::vector<std::string> max_shapes;
  std::vector<std::string> cut_inputs;
  std::vector<std::string> cut_outputs;
  std::string weights;
  std::vector<std::string> layers;
  std::vector<std::string> pins;
  std::string signature;
  std::vector<std::string> tags;
  std::string memory_limit;
  int threads = 0;

  std::string target;               // build --target
  std::string engine_path;          // build -o
  std::vector<std::string> inputs;  // [NAME=]FILE, as are the next two.
  std::vector<std::string> outputs;
  std::vector<std::string> expected;
  std::string input_layout;
  std::uint64_t seed = 0;
  double duration = 3;
  std::optional<double> tolerance;
  bool profile = false;
  bool json = false;
};

// Returns nothing once it has printed the help or the version. Throws UsageError.
std::optional<Arguments> parse_arguments(int argc, char** argv);

}  // namespace kiln::cli
