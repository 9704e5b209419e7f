#include "cli/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <ranges>
#include <set>

#include "cli/terminal.h"
#include "kiln/error.h"

namespace kiln::cli {
namespace {

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (const auto part : std::views::split(text, separator)) parts.emplace_back(part.begin(), part.end());
  return parts;
}

std::string_view strip(std::string_view text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
  return text.substr(0, text.find_last_not_of(characters) + 1);
}

// "a:0:1x3,b:" gives a:0 the shape [1,3] and makes b a scalar. A name may be quoted, as it is for trtexec.
Shapes parse_shapes(std::string_view text) {
  Shapes shapes;
  for (const std::string_view entry : split(text, ',')) {
    const std::size_t colon = entry.rfind(':');
    const std::string name(colon == std::string_view::npos ? "" : strip(entry.substr(0, colon), " '"));
    Shape shape;
    for (const std::string_view size : split(strip(entry.substr(colon + 1), " "), 'x')) {
      const auto [end, error] = std::from_chars(size.begin(), size.end(), shape.emplace_back());
      if (error != std::errc() || end != size.end() || shape.back() < 0) {
        throw UsageError(fmt::format("\"{}\" is not a shape: write NAME:1x448x448x3, or NAME: for a scalar", entry));
      }
    }
    if (!shapes.emplace(name, shape).second) {
      throw UsageError(fmt::format("\"{}\" gives one input two shapes: write a:1x3,b:1x5", text));
    }
  }
  return shapes;
}

std::vector<Profile> parse_profiles(const Arguments& arguments) {
  std::vector<Profile> profiles(
      std::max({arguments.min_shapes.size(), arguments.opt_shapes.size(), arguments.max_shapes.size()}));
  const auto fill = [&](const std::vector<std::string>& texts, Shapes Profile::* bound) {
    if (!texts.empty() && texts.size() != profiles.size()) {
      throw UsageError(
          "--min-shapes, --opt-shapes and --max-shapes must each be given once for every profile, or never");
    }
    for (std::size_t i = 0; i < texts.size(); ++i) profiles[i].*bound = parse_shapes(texts[i]);
  };
  fill(arguments.min_shapes, &Profile::min);
  fill(arguments.opt_shapes, &Profile::opt);
  fill(arguments.max_shapes, &Profile::max);
  return profiles;
}

std::optional<Precision> parse_precision(const Arguments& arguments) {
  std::set<std::string> asked;
  if (!arguments.precision.empty()) asked.insert(arguments.precision);
  if (arguments.fp16) asked.insert("fp16");
  if (arguments.int8) asked.insert("int8");
  if (arguments.no_tf32) asked.insert("fp32");
  if (asked.empty()) return std::nullopt;
  if (asked.size() > 1) throw UsageError("choose one precision; --no-tf32 goes with fp32 only");
  if (asked.contains("fp32")) return arguments.no_tf32 ? Precision::kStrictFp32 : Precision::kFp32;
  if (asked.contains("fp16")) return Precision::kFp16;
  if (asked.contains("int8")) throw Error("int8 is not supported\n  hint: use --fp16");
  throw UsageError(fmt::format("\"{}\" is not a precision: use fp32, fp16 or int8", *asked.begin()));
}

// Whether the '=' in this text belongs to a path, such as runs/lr=0.1/y.npy.
bool is_plain_path(const std::filesystem::path& text) {
  std::error_code ignored;
  const std::filesystem::path folder = text.parent_path();
  return exists(text, ignored) || (folder.native().find('=') != std::string::npos && is_directory(folder, ignored));
}

NamedFiles parse_files(const std::vector<std::string>& entries, std::string_view option) {
  NamedFiles files;
  for (const std::string& entry : entries) {
    const std::size_t equals = is_plain_path(entry) ? std::string::npos : entry.find('=');
    const std::string name = equals == std::string::npos ? "" : entry.substr(0, equals);
    std::string path = entry.substr(equals + 1);
    // A shell leaves the tilde in NAME=~/x.npy alone.
    if (const char* home = std::getenv("HOME"); home != nullptr && path.starts_with("~/")) path.replace(0, 1, home);
    if (path.empty()) throw UsageError(fmt::format("{} \"{}\" names no file: write NAME=FILE.npy", option, entry));
    if (name.empty() && entries.size() > 1) {
      throw UsageError(fmt::format("with more than one {}, each needs its name: NAME={}", option, path));
    }
    if (!files.emplace(name, path).second) throw UsageError(fmt::format("{} \"{}\" is given twice", option, name));
  }
  return files;
}

InputLayout parse_layout(std::string_view text) {
  if (text.empty()) return InputLayout::kAsModel;
  if (text == "nchw" || text == "NCHW") return InputLayout::kNchw;
  if (text == "nhwc" || text == "NHWC") return InputLayout::kNhwc;
  throw UsageError(fmt::format("\"{}\" is not a layout: use nchw or nhwc", text));
}

RuntimeOptions parse_runtime(const Arguments& arguments) {
  RuntimeOptions runtime{.threads = arguments.threads, .progress = show_progress, .note = print_note};
  try {
    if (!arguments.device.empty()) runtime.device = Device::parse(arguments.device);
    if (!arguments.memory_limit.empty()) runtime.memory_limit = MemoryLimit::parse(arguments.memory_limit);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
  return runtime;
}

}  // namespace

Options options_of(const Arguments& arguments) {
  for (const double number : {arguments.duration, arguments.tolerance.value_or(0)}) {
    if (!std::isfinite(number) || number < 0) throw UsageError("--duration and --tolerance take a number from 0 up");
  }
  if (!arguments.target.empty() && arguments.effort.value_or(0) > 0) {
    throw UsageError("--target times nothing, so it cannot go with --effort above 0");
  }
  Options options{.import = {.inputs = arguments.cut_inputs,
                             .outputs = arguments.cut_outputs,
                             .weights = arguments.weights,
                             .layers = arguments.layers,
                             .pins = arguments.pins,
                             .signature = arguments.signature,
                             .tags = arguments.tags},
                  .precision = parse_precision(arguments),
                  .profiles = parse_profiles(arguments),
                  .runtime = parse_runtime(arguments),
                  .inputs = parse_files(arguments.inputs, "--input"),
                  .outputs = parse_files(arguments.outputs, "--output"),
                  .expected = parse_files(arguments.expected, "--expect"),
                  .layout = parse_layout(arguments.input_layout)};
  if (arguments.command == "build") options.destinations.push_back(arguments.engine_path);
  for (const auto& [name, path] : options.outputs) options.destinations.push_back(path);
  return options;
}

std::string_view name_of(Precision precision) {
  if (precision == Precision::kFp16) return "fp16";
  return precision == Precision::kFp32 ? "fp32" : "fp32-no-tf32";
}

}  // namespace kiln::cli
