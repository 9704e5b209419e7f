#include "cli/job.h"

#include <fmt/format.h>

#include <chrono>
#include <utility>

#include "cli/destinations.h"
#include "kiln/error.h"
#include "kiln/npy.h"
#include "support/opened_files.h"

namespace kiln::cli {
namespace {

void refuse_import_options(const std::string& path, const ImportOptions& import) {
  for (const auto& [option, absent] : {std::pair{"--inputs", import.inputs.empty()},
                                       {"--outputs", import.outputs.empty()},
                                       {"--weights", import.weights.empty()},
                                       {"--layer", import.layers.empty()},
                                       {"--pin", import.pins.empty()},
                                       {"--signature", import.signature.empty()},
                                       {"--tags", import.tags.empty()}}) {
    if (absent) continue;
    throw Error(
        fmt::format("{}: is an engine, so {} cannot apply\n  hint: build again from the model file", path, option));
  }
}

void cut_at_names(std::vector<std::string>& cut, const NamedFiles& files) {
  if (!cut.empty() || files.contains("")) return;
  for (const auto& [name, path] : files) cut.push_back(name);
}

void check_output_names(const ModelInfo& model, const Options& options) {
  for (const NamedFiles* files : {&options.outputs, &options.expected}) {
    for (const auto& [name, path] : *files) find_port(model.outputs, name, "output");
  }
}

std::vector<Tensor> random_inputs(const EngineInfo& engine, const Options& options, std::uint64_t seed) {
  Shapes shapes = engine.profiles.front().opt;
  if (!options.profiles.empty()) {
    for (const auto& [name, shape] : options.profiles.front().opt) {
      shapes[engine.model.inputs[find_port(engine.model.inputs, name, "input")].name] = shape;
    }
  }
  std::vector<Tensor> inputs;
  inputs.reserve(engine.model.inputs.size());
  for (const PortInfo& port : engine.model.inputs) {
    inputs.push_back(random_tensor({port.type.dtype, shapes.at(port.name)}, seed++));
  }
  return inputs;
}

}  // namespace

bool names_engine(const std::string& path) { return path.ends_with(".kiln") || is_engine_file(path); }

Model open_model(const Arguments& arguments, const Options& options) {
  if (names_engine(arguments.file)) {
    refuse_import_options(arguments.file, options.import);
    return model_of_engine(arguments.file);
  }
  ImportOptions import = options.import;
  for (const Profile& profile : options.profiles) {
    for (Shapes shapes : {profile.opt, profile.max, profile.min}) import.shapes.merge(shapes);
  }
  const OpenedFiles opened;
  Model model = import_model(arguments.file, import);
  check_destinations(options.destinations, {opened.paths().begin(), opened.paths().end()});
  return model;
}

Engine build_engine(const Model& model, const Arguments& arguments, const Options& options, int default_effort) {
  const BuildOptions build{.precision = options.precision.value_or(Precision::kFp32),
                           .profiles = options.profiles,
                           .effort = arguments.effort.value_or(default_effort),
                           .complete = !arguments.engine_path.empty(),
                           .target = arguments.target};
  return Engine::build(model, build, options.runtime);
}

void check_options_fit_engine(const Arguments& arguments, const Options& options, const EngineInfo& engine) {
  refuse_import_options(arguments.file, options.import);
  const std::string hint =
      fmt::format("hint: `kiln build {} -o OTHER.kiln` with this option rebuilds it", arguments.file);
  if (options.precision.value_or(engine.precision) != engine.precision) {
    throw Error(fmt::format("{}: the engine was built for {}, not {}\n  {}", arguments.file, name_of(engine.precision),
                            name_of(*options.precision), hint));
  }
  if (!arguments.min_shapes.empty() || !arguments.max_shapes.empty() || options.profiles.size() > 1) {
    throw Error(fmt::format("{}: an engine's profiles are set when it is built\n  {}", arguments.file, hint));
  }
}

Job open_job(const Arguments& arguments, Options options, MissingInputs missing, int default_effort) {
  NamedTensors given;
  for (const auto& [name, path] : options.inputs) given[name] = read_npy(path);
  const bool random = given.empty() && missing == MissingInputs::kRandom;
  std::vector<Tensor> inputs;
  // Comes before the slow part, so that a mistake is reported at once.
  const auto arrange = [&](const ModelInfo& model) {
    check_output_names(model, options);
    if (!random) inputs = arrange_inputs(model.inputs, given, options.layout);
  };

  const auto load = [&] {
    const EngineInfo stored = inspect_engine(arguments.file, /*check=*/false);
    check_options_fit_engine(arguments, options, stored);
    arrange(stored.model);
    return Engine::load(arguments.file, options.runtime);
  };
  const auto build = [&] {
    cut_at_names(options.import.inputs, options.inputs);
    cut_at_names(options.import.outputs, options.outputs.empty() ? options.expected : options.outputs);
    for (const auto& [name, tensor] : given) options.import.shapes[name] = tensor.shape();
    const Model model = open_model(arguments, options);
    arrange(model.info());
    if (options.profiles.empty() && !random) {
      Shapes& shapes = options.profiles.emplace_back().opt;
      for (std::size_t i = 0; i < inputs.size(); ++i) shapes[model.info().inputs[i].name] = inputs[i].shape();
    }
    return build_engine(model, arguments, options, default_effort);
  };

  const auto start = std::chrono::steady_clock::now();
  Engine engine = names_engine(arguments.file) ? load() : build();
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  if (random) inputs = random_inputs(engine.info(), options, arguments.seed);
  return Job{std::move(engine), std::move(inputs), took.count()};
}

}  // namespace kiln::cli
