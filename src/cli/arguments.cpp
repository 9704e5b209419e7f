#include "cli/arguments.h"

#include <CLI/CLI.hpp>

#include "kiln/version.h"

namespace kiln::cli {
namespace {

// Takes one value each time that it is given, so that it cannot swallow the file.
CLI::Option* add_repeated(CLI::App& command, const std::string& names, std::vector<std::string>& values,
                          const std::string& form, const std::string& help) {
  return command.add_option(names, values, help)->type_name(form)->allow_extra_args(false);
}

void add_build_options(CLI::App& command, Arguments& arguments) {
  const std::vector<CLI::Option*> options = {
      command
          .add_option("--device", arguments.device, "auto (default: the CPU only without an NVIDIA GPU), cpu, cuda[:N]")
          ->type_name("DEVICE"),
      command.add_option("--precision", arguments.precision, "fp32 (default), fp16 or int8")->type_name("NAME"),
      command.add_flag("--fp16", arguments.fp16, "Short for --precision fp16"),
      command.add_flag("--int8", arguments.int8, "Short for --precision int8"),
      command.add_flag("--no-tf32", arguments.no_tf32, "Keep FP32 off the tensor cores"),
      add_repeated(command, "--shapes,--opt-shapes", arguments.opt_shapes, "SHAPES",
                   "The shapes to tune for: [NAME:]1x448x448x3,... Repeat it for several profiles"),
      add_repeated(command, "--min-shapes", arguments.min_shapes, "SHAPES", "A profile's smallest shapes"),
      add_repeated(command, "--max-shapes", arguments.max_shapes, "SHAPES", "A profile's largest shapes"),
      add_repeated(command, "--inputs", arguments.cut_inputs, "NAME,...", "Start the graph at these tensors")
          ->delimiter(','),
      add_repeated(command, "--outputs", arguments.cut_outputs, "NAME,...", "End the graph at these tensors")
          ->delimiter(','),
      command.add_option("--weights", arguments.weights, "The weights of a format that keeps them apart")
          ->type_name("FILE"),
      add_repeated(command, "--layer", arguments.layers, "PATTERN=REPLACEMENT", "What a Lambda or custom layer does"),
      add_repeated(command, "--pin", arguments.pins, "NAME=VALUE", "Make an input of a TensorFlow model a constant"),
      command.add_option("--signature", arguments.signature, "A SavedModel's function (default: serving_default)")
          ->type_name("NAME"),
      add_repeated(command, "--tags", arguments.tags, "TAG,...", "A SavedModel's graph (default: serve)")
          ->delimiter(','),
      command.add_option("--memory-limit", arguments.memory_limit, "A size (512MiB) or a share of the device (30%)")
          ->type_name("LIMIT"),
      command.add_option("--threads", arguments.threads, "CPU threads (default: all that the process may use)")
          ->check(CLI::Range(0, 1024)),
      command
          .add_option("--effort", arguments.effort, "How many tactics to time (default: 2, and 0 for run and inspect)")
          ->check(CLI::Range(0, 3)),
  };
  for (CLI::Option* option : options) option->group("BUILD OPTIONS");
}

CLI::App& add_command(CLI::App& app, Arguments& arguments, const std::string& name, const std::string& help) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.add_option("FILE", arguments.file, "A model or an engine")->type_name("")->required();
  add_build_options(command, arguments);
  return command;
}

void add_input_options(CLI::App& command, Arguments& arguments, const std::string& help) {
  add_repeated(command, "--input", arguments.inputs, "[NAME=]FILE.npy", help);
  command.add_option("--input-layout", arguments.input_layout, "The axes of the arrays given: nchw or nhwc")
      ->type_name("LAYOUT");
}

void add_commands(CLI::App& app, Arguments& arguments) {
  CLI::App& build = add_command(app, arguments, "build", "Compile a model into an engine file");
  build.add_option("-o,--output", arguments.engine_path, "The engine file to write")->type_name("ENGINE")->required();
  build.add_option("--target", arguments.target, "Build for this GPU architecture, with no GPU and no timing")
      ->type_name("sm_XX");

  CLI::App& run = add_command(app, arguments, "run", "Run a model or an engine once");
  CLI::App& bench = add_command(app, arguments, "bench", "Time a model or an engine");
  CLI::App& inspect = add_command(app, arguments, "inspect", "Describe a model or an engine");
  CLI::App& verify = add_command(app, arguments, "verify", "Compare a model or an engine with a reference");

  add_input_options(run, arguments, "An input");
  for (CLI::App* command : {&bench, &verify}) {
    add_input_options(*command, arguments, "An input (default: random values)");
    command->add_option("--seed", arguments.seed, "For the random inputs");
  }
  for (CLI::App* command : {&run, &bench}) {
    add_repeated(*command, "--output", arguments.outputs, "[NAME=]FILE.npy", "Where to write an output");
  }
  bench.add_option("--duration", arguments.duration, "How long to time (default: 3)")->type_name("SECONDS");
  bench.add_flag("--profile", arguments.profile, "Also time each step");
  add_repeated(verify, "--expect", arguments.expected, "[NAME=]FILE.npy", "Compare an output with this answer instead");
  verify.add_option("--tolerance", arguments.tolerance, "Relative L2 error (default: 1e-4; 1.5e-2 on tensor cores)");
  for (CLI::App* command : {&bench, &inspect, &verify}) command->add_flag("--json", arguments.json, "Print JSON");
}

}  // namespace

std::optional<Arguments> parse_arguments(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Kiln compiles a neural network into an engine for this machine's GPU or CPU, and runs it.", "kiln");
  app.set_version_flag("--version", "kiln " + std::string(kVersion));
  app.require_subcommand(0, 1);
  add_commands(app, arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    const std::string command = app.get_subcommands().empty() ? "" : app.get_subcommands().front()->get_name() + " ";
    throw UsageError(std::string(error.what()) + "\n  hint: see kiln " + command + "--help");
  }
  if (app.get_subcommands().empty()) throw UsageError("a command is needed\n\n" + app.help());
  arguments.command = app.get_subcommands().front()->get_name();
  return arguments;
}

}  // namespace kiln::cli
