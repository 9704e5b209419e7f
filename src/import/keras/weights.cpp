#include "import/keras/weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "import/common/problems.h"
#include "import/keras/rules.h"

namespace kiln::keras {
namespace {

WeightGroups groups_of(const Layer& layer) {
  return layer.rule != nullptr && layer.rule->weights != nullptr ? layer.rule->weights(*layer.config) : WeightGroups();
}

// The .h5 layout: a group for each top-level layer, listing the trainable weights of everything in it, then the rest.

struct Slot {
  Layer* layer;
  std::size_t index;
};

struct Slots {
  std::vector<Slot> trainable;
  std::vector<Slot> fixed;
};

void append(std::vector<Slot>& to, const std::vector<Slot>& more) { to.insert(to.end(), more.begin(), more.end()); }

Slots slots_of(Layer& layer) {
  Slots slots;
  std::size_t index = 0;
  for (const WeightGroup& group : groups_of(layer)) {
    for (int i = 0; i < group.trainable + group.fixed; ++i) {
      (i < group.trainable ? slots.trainable : slots.fixed).push_back({&layer, index++});
    }
  }
  for (Layer& inner : layer.sublayers) {
    const Slots more = slots_of(inner);
    append(slots.trainable, more.trainable);
    append(slots.fixed, more.fixed);
  }
  if (!layer["trainable"].flag(true)) {
    append(slots.trainable, slots.fixed);
    slots.fixed = std::exchange(slots.trainable, {});
  }
  return slots;
}

// A long list is split over the attributes name0, name1, ...
std::vector<std::string> listed_names(const Hdf5File& file, const std::string& group, const std::string& attribute) {
  std::vector<std::string> names = file.strings(group, attribute).value_or(std::vector<std::string>());
  for (int part = 0; const auto more = file.strings(group, attribute + std::to_string(part)); ++part) {
    names.insert(names.end(), more->begin(), more->end());
  }
  return names;
}

void load_listed(Layer& layer, const Hdf5File& file, const std::string& group) {
  const std::vector<std::string> names = listed_names(file, group, "weight_names");
  Slots slots = slots_of(layer);
  append(slots.trainable, slots.fixed);
  if (!layer.is_model && layer.rule == nullptr) {
    for (const std::string& name : names) layer.weights.push_back(file.read(group + "/" + name));
  } else if (names.size() != slots.trainable.size()) {
    withhold_weights(layer, fmt::format("the file holds {} weights for {}, but its layers take {}", names.size(),
                                        quote(layer.name), slots.trainable.size()));
  } else {
    for (std::size_t i = 0; i < names.size(); ++i) {
      const auto [owner, index] = slots.trainable[i];
      owner->weights.resize(std::max(owner->weights.size(), index + 1));
      owner->weights[index] = file.read(group + "/" + names[i]);
    }
  }
}

// Layers are matched by name. A file of weights from another session numbers its layers differently, and then Keras
// goes by their order.
void load_by_lists(Layer& model, const Hdf5File& file, const std::string& root) {
  std::vector<std::string> stored = listed_names(file, root, "layer_names");
  std::erase_if(stored, [&](const std::string& name) {
    return !file.has(root + "/" + name) || listed_names(file, root + "/" + name, "weight_names").empty();
  });
  std::set<std::string> unmatched(stored.begin(), stored.end());
  std::vector<Layer*> weighted;
  for (Layer& layer : model.sublayers) {
    const Slots slots = slots_of(layer);
    const bool named = unmatched.erase(layer.name) > 0;
    if (slots.trainable.size() + slots.fixed.size() > 0 || (named && layer.rule == nullptr)) weighted.push_back(&layer);
  }
  if (!unmatched.empty() && stored.size() != weighted.size()) {
    throw Error(fmt::format("the weights are for {} layers, but the model has {} layers with weights", stored.size(),
                            weighted.size()));
  }
  for (std::size_t i = 0; i < weighted.size(); ++i) {
    load_listed(*weighted[i], file, root + "/" + (unmatched.empty() ? weighted[i]->name : stored[i]));
  }
}

// The .keras layout follows Python's attributes. Members of a list go by their class and a counter, not by their name.

std::string snake_case(const std::string& name) {
  const auto is_lower = [&](std::size_t i) { return i < name.size() && name[i] >= 'a' && name[i] <= 'z'; };
  std::string result;
  for (std::size_t i = name.rfind('>') + 1; i < name.size(); ++i) {
    const bool is_upper = name[i] >= 'A' && name[i] <= 'Z';
    if (is_upper && !result.empty() && (is_lower(i - 1) || is_lower(i + 1))) result += '_';
    result += is_upper ? static_cast<char>(name[i] - 'A' + 'a') : name[i];
  }
  return result;
}

class TreeReader {
 public:
  explicit TreeReader(const Hdf5File& file) : file_(file) {}

  void load(Layer& layer, const std::string& path) {
    const WeightGroups groups = groups_of(layer);
    if (!layer.is_model && layer.rule == nullptr) read_variables(path, layer.weights);
    for (const WeightGroup& group : groups) {
      const std::size_t expected = layer.weights.size() + group.trainable + group.fixed;
      read_variables(group.attribute.empty() ? path : child(path, group.attribute), layer.weights);
      if (layer.weights.size() != expected)
        layer.weights_fault = "the file does not hold the weights that this layer takes";
    }
    // A layer that two nested models share is stored with the first.
    if (!groups.empty() && layer.weights.empty() && loaded_.contains(layer.name)) {
      layer.weights = loaded_[layer.name]->weights;
      layer.weights_fault = loaded_[layer.name]->weights_fault;
    }
    if (!layer.weights.empty()) loaded_[layer.name] = &layer;

    std::map<std::string, int> counters;
    for (Layer& inner : layer.sublayers) {
      std::string place = child(path, inner.attribute);
      if (inner.attribute == "layers" || inner.attribute == "cells") {
        if (inner.is_operation) continue;
        const std::string name = snake_case(inner.kind == "Model" ? "Functional" : inner.kind);
        const int count = counters[name]++;
        place = member(path, inner.attribute, count == 0 ? name : fmt::format("{}_{}", name, count));
      }
      load(inner, place);
    }
  }

 private:
  // Some versions keep an attribute private, and some on Windows join the path with backslashes.
  std::string child(const std::string& path, const std::string& name) const {
    for (const std::string& candidate : {path + "/_" + name, path + "\\" + name, path + "\\_" + name}) {
      if (!file_.has(path + "/" + name) && file_.has(candidate)) return candidate;
    }
    return path + "/" + name;
  }

  std::string member(const std::string& path, const std::string& list, const std::string& name) const {
    for (const std::string& container : {list, std::string("_layer_checkpoint_dependencies")}) {
      for (const char* separator : {"/", "\\"}) {
        std::string candidate = (path.empty() ? "/" : path + separator) + container + separator + name;
        if (file_.has(candidate)) return candidate;
      }
    }
    return path + "/" + list + "/" + name;
  }

  void read_variables(const std::string& path, std::vector<Tensor>& into) const {
    for (int i = 0; file_.has(fmt::format("{}/vars/{}", path, i)); ++i)
      into.push_back(file_.read(fmt::format("{}/vars/{}", path, i)));
  }

  const Hdf5File& file_;
  std::map<std::string, const Layer*> loaded_;
};

}  // namespace

void load_weights(Layer& model, const Hdf5File& file) {
  if (file.has("/model_weights")) return load_by_lists(model, file, "/model_weights");
  if (!listed_names(file, "/", "layer_names").empty()) return load_by_lists(model, file, "/");
  TreeReader(file).load(model, "");
}

void withhold_weights(Layer& model, const std::string& fault) {
  model.weights_fault = fault;
  for (Layer& layer : model.sublayers) withhold_weights(layer, fault);
}

}  // namespace kiln::keras
