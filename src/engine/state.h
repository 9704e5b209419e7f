#pragma once

#include <functional>
#include <mutex>
#include <set>
#include <string>

#include "engine/device.h"
#include "engine/plans.h"
#include "kiln/engine.h"

namespace kiln {

// What an engine's copies and contexts share.
struct Engine::State {
  // Takes `info` without its plans: they are those that are then added to `plans`.
  State(EngineInfo info, const std::shared_ptr<Backend>& backend, std::function<Graph()> load_graph,
        const RuntimeOptions& options);

  void note(const std::string& text);  // Tells the user each text once.

  EngineInfo info;
  Plans plans;

 private:
  std::function<void(std::string_view)> tell_;
  std::mutex notes_mutex_;
  std::set<std::string> noted_;
};

// Engine::build and Engine::load, on the back end that `open` gives.
Engine build_with(const BackendOpener& open, const Model& model, const BuildOptions& build,
                  const RuntimeOptions& runtime);
Engine load_with(const BackendOpener& open, const std::string& path, const RuntimeOptions& runtime);

}  // namespace kiln
