// What the commands share: from the file that the user names, a model or an engine, to an engine and its inputs.
#pragma once

#include <string>
#include <vector>

#include "cli/options.h"

namespace kiln::cli {

// By its content, or by its name so that a damaged engine is reported as one.
bool names_engine(const std::string& path);

// The model in a model file, or in an engine file.
Model open_model(const Arguments& arguments, const Options& options);
Engine build_engine(const Model& model, const Arguments& arguments, const Options& options, int default_effort);

// Throws Error for the options that would have changed an engine, had they been given when it was built.
void check_options_fit_engine(const Arguments& arguments, const Options& options, const EngineInfo& engine);

struct Job {
  Engine engine;
  std::vector<Tensor> inputs;
  double load_seconds = 0;  // To load the engine, or to import and build the model.
};

enum class MissingInputs : std::uint8_t { kRefuse, kRandom };

// The names of --input, --output and --expect cut a model's graph, and the input files give its shapes.
Job open_job(const Arguments& arguments, Options options, MissingInputs missing, int default_effort);

}  // namespace kiln::cli
