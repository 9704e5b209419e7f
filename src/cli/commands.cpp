#include "cli/commands.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "cli/destinations.h"
#include "cli/job.h"
#include "cli/report.h"
#include "kiln/kiln.h"

namespace kiln::cli {
namespace {

constexpr int kUsualEffort = BuildOptions().effort;
constexpr int kNoTuning = 0;  // Timing tactics would cost a single run more than it saves.

void print(const Arguments& arguments, const auto& report) { arguments.json ? print_json(report) : print_text(report); }

void write_outputs(const Options& options, const Engine& engine, const std::vector<Tensor>& outputs) {
  for (const auto& [name, path] : options.outputs) {
    write_npy(path, outputs[find_port(engine.info().model.outputs, name, "output")]);
  }
}

void build_command(const Arguments& arguments, const Options& options) {
  const auto start = std::chrono::steady_clock::now();
  const Engine engine = build_engine(open_model(arguments, options), arguments, options, kUsualEffort);
  engine.save(arguments.engine_path);
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  print_built(arguments.engine_path, engine.info(), took.count());
}

void run_command(const Arguments& arguments, const Options& options) {
  const Job job = open_job(arguments, options, MissingInputs::kRefuse, kNoTuning);
  std::vector<Tensor> outputs;
  Context(job.engine).run(job.inputs, outputs);
  write_outputs(options, job.engine, outputs);
  if (options.outputs.empty()) print_outputs(job.engine.info().model.outputs, outputs);
}

void bench_command(const Arguments& arguments, const Options& options) {
  const double device_seconds = open_device(options.runtime);
  const Job job = open_job(arguments, options, MissingInputs::kRandom, kUsualEffort);
  BenchReport report{.engine = job.engine.info(),
                     .device_seconds = device_seconds,
                     .engine_seconds = job.load_seconds,
                     .benchmark = benchmark(job.engine, job.inputs, arguments.duration)};
  for (std::size_t i = 0; i < job.inputs.size(); ++i) {
    report.shapes[report.engine.model.inputs[i].name] = job.inputs[i].shape();
  }
  if (!job.inputs.empty() && job.inputs.front().type().rank() > 1) report.batch = job.inputs.front().shape().front();
  if (arguments.profile) report.steps = profile(job.engine, job.inputs);
  write_outputs(options, job.engine, report.benchmark.outputs);
  print(arguments, report);
}

void inspect_command(const Arguments& arguments, const Options& options) {
  if (names_engine(arguments.file)) {
    const EngineInfo engine = inspect_engine(arguments.file);
    check_options_fit_engine(arguments, options, engine);
    print(arguments, Inspection{engine.model, engine});
    return;
  }
  const Model model = open_model(arguments, options);
  Inspection inspection{model.info()};
  if (!arguments.device.empty() || !arguments.memory_limit.empty() || arguments.effort || options.precision ||
      !options.profiles.empty()) {
    inspection.engine = build_engine(model, arguments, options, kNoTuning).info();
  }
  print(arguments, inspection);
}

void verify_command(const Arguments& arguments, const Options& options) {
  if (!options.expected.empty() && options.inputs.empty()) {
    throw UsageError("--expect needs the --input that it answers");
  }
  VerifyOptions wanted{.tolerance = arguments.tolerance};
  for (const auto& [name, path] : options.expected) wanted.expected[name] = read_npy(path);
  const Job job = open_job(arguments, options, MissingInputs::kRandom, kUsualEffort);
  const Verification verification = verify(job.engine, job.inputs, wanted);
  print(arguments, verification);
  if (verification.passed) return;
  std::string message =
      fmt::format("the outputs differ from {} by more than {:g}",
                  options.expected.empty() ? "the reference" : "those expected", verification.tolerance);
  if (const auto& step = verification.first_divergence) {
    message += fmt::format("\n  the first step to diverge is \"{}\", by {:.1e}", step->name, step->relative_l2);
  }
  throw Error(message);
}

std::vector<std::string> sources_of(const Arguments& arguments, const Options& options) {
  std::vector<std::string> paths = {arguments.file, arguments.weights};
  for (const NamedFiles* files : {&options.inputs, &options.expected}) {
    for (const auto& [name, path] : *files) paths.push_back(path);
  }
  return paths;
}

}  // namespace

void execute(const Arguments& arguments) {
  const std::map<std::string, void (*)(const Arguments&, const Options&)> commands = {
      {"build", build_command},     {"run", run_command},       {"bench", bench_command},
      {"inspect", inspect_command}, {"verify", verify_command},
  };
  const Options options = options_of(arguments);
  const std::vector<std::string> sources = sources_of(arguments, options);
  check_destinations(options.destinations, sources);
  try {
    commands.at(arguments.command)(arguments, options);
  } catch (const Error& error) {
    const auto named = [&](const std::string& path) { return std::string_view(error.what()).starts_with(path + ":"); };
    if (std::ranges::any_of(sources, named) || std::ranges::any_of(options.destinations, named)) throw;
    throw Error(fmt::format("{}: {}", arguments.file, error.what()));
  }
}

}  // namespace kiln::cli
