#include "kiln/engine.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <set>
#include <utility>

#include "cuda/backend.h"
#include "engine/device.h"
#include "engine/manifest.h"
#include "engine/segments.h"
#include "engine/state.h"
#include "engine/stored_graph.h"
#include "kiln/version.h"
#include "rewrite/rewrite.h"

namespace kiln {
namespace {

using Mode = CompileOptions::Mode;

constexpr std::string_view kBackendPrefix = "backend/";

std::string plan_section(std::size_t index) { return fmt::format("plan/{}", index); }
std::string segment_section(std::size_t plan, std::size_t index) { return fmt::format("plan/{}/{}", plan, index); }

// These two keep a back end's section names apart from the engine's own.
class BackendWriter final : public SectionWriter {
 public:
  explicit BackendWriter(SectionWriter& file) : file_(file) {}
  void write(const std::string& name, std::span<const std::byte> bytes) override {
    file_.write(std::string(kBackendPrefix) + name, bytes);
  }

 private:
  SectionWriter& file_;
};

class BackendReader final : public SectionReader {
 public:
  explicit BackendReader(std::shared_ptr<const SectionFile> file) : file_(std::move(file)) {}
  std::optional<std::size_t> size(const std::string& name) const override {
    return file_->size(std::string(kBackendPrefix) + name);
  }
  void read(const std::string& name, std::span<std::byte> into) const override {
    file_->read(std::string(kBackendPrefix) + name, into);
  }

 private:
  std::shared_ptr<const SectionFile> file_;
};

Graph read_graph_of(const ModelInfo& model, const SectionFile& file) {
  Graph graph = read_graph(file);
  const auto same = [&](const Port& port, const PortInfo& stated) { return graph.type(port.value) == stated.type; };
  if (!std::ranges::equal(graph.inputs(), model.inputs, same) || graph.outputs().size() != model.outputs.size()) {
    file.damaged("its graph does not fit its manifest");
  }
  return graph;
}

bool has_free_dimensions(const ModelInfo& model) {
  return std::ranges::any_of(model.inputs, [](const PortInfo& input) { return !is_static(input.type.shape); });
}

CompileOptions compile_options(const EngineInfo& info, bool tuned, const ProgressCallback& progress) {
  return {.mode = tuned ? Mode::kTuned : Mode::kGeneral,
          .precision = info.precision,
          .effort = tuned ? info.effort : 0,
          .progress = progress};
}

// After this, no shape that the profiles allow needs a compiler, nor, with `for_overflow`, does an FP16 overflow.
void prepare_general_kernels(Engine::State& state, bool for_overflow, const ProgressCallback& progress) {
  std::set<InputShapes> corners;
  for (const Profile& profile : state.info.profiles) {
    for (const Shapes* shapes : {&profile.min, &profile.opt, &profile.max}) {
      corners.insert(in_order(state.info.model.inputs, *shapes));
    }
  }
  for (const InputShapes& shapes : corners) {
    const Graph graph = state.plans.specialised(shapes);
    CompileOptions options = compile_options(state.info, false, progress);
    segments::prepare_general(*state.plans.backend(), graph, options, has_free_dimensions(state.info.model));
    if (for_overflow && std::exchange(options.precision, Precision::kFp32) == Precision::kFp16) {
      segments::prepare_general(*state.plans.backend(), graph, options, true);
    }
  }
}

// Reading the graph and the general kernels takes far longer than planning, so a range of shapes pays for it up front.
void get_ready_for_new_shapes(Engine::State& state, const ProgressCallback& progress) {
  if (std::ranges::all_of(state.info.profiles, [](const Profile& profile) { return profile.min == profile.max; }))
    return;
  try {
    prepare_general_kernels(state, /*for_overflow=*/false, progress);
  } catch (const Error& error) {
    state.note(fmt::format("shapes that the engine has no plan for may fail: {}", error.what()));
  }
}

void report(const RuntimeOptions& runtime, std::string_view stage, std::size_t done, std::size_t total) {
  if (runtime.progress) runtime.progress(stage, done, total);
}

void build_plan(Engine::State& state, const InputShapes& shapes, const CompileOptions& options) {
  if (const Route route = state.plans.build(shapes, options); !route.whole()) {
    state.note(fmt::format("to fit in memory, a batch of {} runs in chunks of {}", route.batch, route.chunk));
  }
}

void list_plans(Engine::State& state) {
  for (const auto& plan : state.plans.built()) state.info.plans.push_back(plan->summary);
}

}  // namespace

Engine::State::State(EngineInfo info, const std::shared_ptr<Backend>& backend, std::function<Graph()> load_graph,
                     const RuntimeOptions& options)
    : info(std::move(info)),
      plans(backend, this->info.model.inputs, std::move(load_graph),
            bytes_allowed(this->info.memory_limit, backend->device())),
      tell_(options.note) {
  this->info.kiln_version = kVersion;
  this->info.device = backend->device();
  this->info.plans.clear();
  if (this->info.precision == Precision::kFp16 && cuda::lacks_fp16(backend->device())) {
    note(fmt::format("{} computes in FP32; FP16 needs a Turing GPU (sm_75) or later", backend->device().name));
  }
}

void Engine::State::note(const std::string& text) {
  const std::scoped_lock lock(notes_mutex_);
  if (!noted_.insert(text).second) return;
  if (tell_) {
    tell_(text);
  } else {
    fmt::print(stderr, "kiln: {}\n", text);
  }
}

Engine build_with(const BackendOpener& open, const Model& model, const BuildOptions& build,
                  const RuntimeOptions& runtime) {
  if (build.effort < 0 || build.effort > 3) throw Error(fmt::format("the effort is {}, not 0 to 3", build.effort));
  const std::vector<PortInfo>& inputs = model.info().inputs;
  EngineInfo info{.model = model.info(),
                  .precision = build.precision,
                  .effort = build.effort,
                  .memory_limit = runtime.memory_limit};
  for (const Profile& profile : build.profiles) info.profiles.push_back(complete_profile(inputs, profile));

  const std::shared_ptr<Backend> backend = open(runtime, nullptr, "");
  report(runtime, "simplifying", 0, 1);
  const auto simplified = std::make_shared<Graph>(simplify(model.graph()));
  auto state = std::make_shared<Engine::State>(info, backend, [simplified] { return std::move(*simplified); }, runtime);
  if (build.precision == Precision::kFp16 && backend->device().kind == "cpu") {
    state->note("the CPU computes in FP32; FP16 applies only on a GPU");
  }
  if (build.profiles.empty()) {
    const Shapes shapes = likely_shapes(inputs, state->plans.graph());
    state->info.profiles.push_back({shapes, shapes, shapes});
    if (has_free_dimensions(model.info())) {
      state->note(fmt::format("planning for {}; --shapes chooses others", describe(inputs, in_order(inputs, shapes))));
    }
  }
  for (const Profile& profile : state->info.profiles) {
    report(runtime, "planning", state->plans.built().size(), state->info.profiles.size());
    build_plan(*state, in_order(inputs, profile.opt), compile_options(info, true, runtime.progress));
  }
  if (build.complete) prepare_general_kernels(*state, /*for_overflow=*/true, runtime.progress);
  // The plan for the largest shapes tells how much memory the profile can need.
  for (const Profile& profile : state->info.profiles) {
    build_plan(*state, in_order(inputs, profile.max), compile_options(info, false, runtime.progress));
  }
  report(runtime, "planning", state->info.profiles.size(), state->info.profiles.size());
  list_plans(*state);
  return Engine(std::move(state));
}

Engine load_with(const BackendOpener& open, const std::string& path, const RuntimeOptions& runtime) {
  const auto file = std::make_shared<const SectionFile>(path, runtime.preload);
  EngineInfo stored = read_manifest(*file);
  if (runtime.memory_limit.bytes != 0 || runtime.memory_limit.share > 0) stored.memory_limit = runtime.memory_limit;
  const bool same_release = stored.kiln_version == kVersion;
  const std::shared_ptr<Backend> backend =
      open(runtime, same_release ? std::make_shared<BackendReader>(file) : nullptr, stored.device.target);
  const DeviceInfo& device = backend->device();
  const bool same_target = device.kind == stored.device.kind && device.target == stored.device.target;

  auto state = std::make_shared<Engine::State>(
      stored, backend, [file, model = stored.model] { return read_graph_of(model, *file); }, runtime);
  if ((!same_release || !same_target) && (device.kind != "cpu" || stored.device.kind != "cpu")) {
    state->note(fmt::format("{} was built by Kiln {} for {}, so it is planned afresh for {}", path, stored.kiln_version,
                            stored.device.name, device.name));
  }
  for (std::size_t i = 0; i < stored.plans.size(); ++i) {
    const PlanSummary& plan = stored.plans[i];
    const bool usable = same_release && same_target && state->plans.budget().fits(plan, stored.precision);
    if (usable && file->size(plan_section(i))) {
      state->plans.adopt({plan, stored.precision, backend->restore(file->read(plan_section(i)))});
    } else if (usable && file->size(segment_section(i, 0))) {
      std::size_t next = 0;
      const auto restore = [&](const Graph&) { return backend->restore(file->read(segment_section(i, next++))); };
      const Graph graph = state->plans.specialised(shapes_of(plan.inputs));
      state->plans.adopt({plan, stored.precision,
                          std::make_shared<segments::SegmentedProgram>(backend, graph, stored.precision, restore)});
    } else {
      // A plan that is only too large runs in chunks, on general kernels, which the file has.
      const bool tuned = plan.tuned && !(same_release && same_target && device.kind != "cpu");
      build_plan(*state, shapes_of(plan.inputs), compile_options(stored, tuned, runtime.progress));
    }
  }
  get_ready_for_new_shapes(*state, runtime.progress);
  list_plans(*state);
  return Engine(std::move(state));
}

Engine Engine::build(const Model& model, const BuildOptions& build, const RuntimeOptions& runtime) {
  if (build.target.empty()) return build_with(open_backend, model, build, runtime);
  if (runtime.device.kind == Device::Kind::kCpu) throw Error("a target is a GPU, so the device cannot be the CPU");
  BuildOptions untimed = build;
  untimed.effort = 0;
  return build_with([&](auto&&...) { return cuda::make_backend_for(build.target); }, model, untimed, runtime);
}

Engine Engine::load(const std::string& path, const RuntimeOptions& runtime) {
  return load_with(open_backend, path, runtime);
}

void Engine::save(const std::string& path) const {
  check_not_forked();
  SectionFileWriter file(path);
  write_manifest(state_->info, file);
  std::vector<std::shared_ptr<const Program>> programs;
  const auto write = [&](const std::string& section, const std::shared_ptr<const Program>& program) {
    if (const std::vector<std::byte> saved = program->save(); !saved.empty()) file.write(section, saved);
    programs.push_back(program);
  };
  for (std::size_t i = 0; i < state_->plans.built().size(); ++i) {
    const std::shared_ptr<const Program>& program = state_->plans.built()[i]->program;
    const auto* segmented = dynamic_cast<const segments::SegmentedProgram*>(program.get());
    if (segmented == nullptr) write(plan_section(i), program);
    for (std::size_t j = 0; segmented != nullptr && j < segmented->programs_ahead().size(); ++j) {
      write(segment_section(i, j), segmented->programs_ahead()[j]);
    }
  }
  BackendWriter backend_sections(file);
  state_->plans.backend()->save(programs, backend_sections);
  write_graph(state_->plans.graph(), file);
  file.commit();
}

const EngineInfo& Engine::info() const { return state_->info; }

EngineInfo inspect_engine(const std::string& path, bool check) {
  const SectionFile file(path);
  if (check) {
    for (const std::string& name : file.names()) file.read(name);
  }
  return read_manifest(file);
}

Model model_of_engine(const std::string& path) {
  const SectionFile file(path);
  const ModelInfo model = read_manifest(file).model;
  return {read_graph_of(model, file), model.format};
}

}  // namespace kiln
