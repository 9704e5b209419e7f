#include "import/darknet/import.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <unordered_map>

#include "import/common/problems.h"
#include "import/common/translate.h"
#include "import/darknet/layers.h"
#include "support/files.h"

namespace kiln::darknet {
namespace {

using Reads = LayerKind::Reads;
using Role = LayerKind::Role;

constexpr std::uint64_t kMaxConfigBytes = std::uint64_t{16} << 20;
constexpr const char* kImage = "input";
constexpr std::string_view kIdleEverywhere =
    "stopbackward onlyforward dont_update burnin_update train_only_bn learning_rate clip dynamic_minibatch stream "
    "wait_stream";

struct Network {
  std::vector<Section> sections;  // Of the layers, so without [net].
  std::vector<LayerKind> kinds;
  SourceGraph source;
};

// A weights file lists each layer's numbers in turn, and says nothing of their shapes.
struct WeightPlaces {
  std::vector<std::uint64_t> starts;  // Of each layer, in bytes.
  std::uint64_t end = 0;
};

class LayerScope final : public Scope {
 public:
  // Without a file, the weights are inputs of the graph, and their places are noted.
  LayerScope(Graph& graph, const Network& network, WeightPlaces& places, const InputFile* file)
      : graph_(graph), network_(network), places_(places), file_(file) {}

  bool knows(const std::string& name) const override { return values_.contains(name); }
  void bind(const std::string& name, Value value) override { values_[name] = value; }
  Value value(const std::string& name) override { return values_.at(name); }

  void check(std::size_t node) const override {
    const LayerKind& kind = network_.kinds[node];
    if (kind.convert) return;
    throw Unsupported("this kind of section is not supported", joined(supported_sections()),
                      kind.role == Role::kHead ? "name the convolutions before the heads with --outputs" : "");
  }

  void convert(std::size_t node) override {
    if (!file_) places_.starts[node] = places_.end;
    std::uint64_t next = places_.starts[node];
    Layer layer{network_.sections[node], {}, [&](const Shape& shape) { return take(shape, next); }};
    for (const std::string& name : network_.source.nodes[node].inputs) {
      require(layer.inputs.emplace_back(value(name)).rank() == 4, quote(name) + " is not an image");
    }
    layer.section.require_off({"dontload", "dontloadscales"});
    const Value result = network_.kinds[node].convert(layer);
    refuse_unread_keys(layer.section, network_.kinds[node]);
    bind(network_.source.nodes[node].outputs.front(), result);
  }

 private:
  static void refuse_unread_keys(const Section& section, const LayerKind& kind) {
    const std::string idle = fmt::format(" {} {} ", kIdleEverywhere, kind.idle_keys);
    for (const std::string& key : section.unread_keys()) {
      if (idle.find(" " + key + " ") != std::string::npos) continue;
      throw Unsupported("the key " + quote(key) + " is not supported", "",
                        "if it matters only in training, remove it from the file");
    }
  }

  Value take(const Shape& shape, std::uint64_t& next) {
    constexpr std::int64_t kMostWeights = std::int64_t{1} << 36;  // So that no sum of sizes overflows.
    require(element_count(shape) <= kMostWeights, "it has too many weights");
    const TensorType type = {DType::kFloat32, shape};
    const std::uint64_t start = std::exchange(next, next + type.byte_size());
    if (!file_) {
      places_.end = next;
      return input(graph_, "weights at " + std::to_string(start), type);
    }
    require(next <= file_->size(), "its weights run past the end of the file");
    Tensor tensor(type);
    file_->read(start, tensor.bytes());
    return constant(graph_, tensor);
  }

  Graph& graph_;
  const Network& network_;
  WeightPlaces& places_;
  const InputFile* file_;
  std::unordered_map<std::string, Value> values_;
};

// Darknet runs a network at any size, so one that is asked for in place of the file's frees the width and height.
SourceInput image_input(const Section& net, const ImportOptions& options) {
  Shape shape = {kUnknown, net.positive("channels"), net.positive("height"), net.positive("width")};
  for (const auto& [name, given] : options.shapes) {
    const bool resized = given.size() == 4 && (given[2] != shape[2] || given[3] != shape[3]);
    if (resized && (name.empty() || name == kImage)) shape[2] = shape[3] = kUnknown;
  }
  return {.name = kImage, .shape = shape};
}

std::vector<std::string> layer_inputs(const Section& section, Reads reads, const std::vector<SourceNode>& earlier) {
  std::vector<std::string> names;
  if (reads != Reads::kLayers) names.push_back(earlier.empty() ? kImage : earlier.back().outputs.front());
  if (reads == Reads::kPreviousAndImage) names.emplace_back(kImage);
  if (reads != Reads::kLayers && reads != Reads::kPreviousAndFrom) return names;
  for (const std::int64_t written : section.integers(reads == Reads::kLayers ? "layers" : "from")) {
    const std::int64_t index = written < 0 ? std::ssize(earlier) + written : written;
    require(index >= 0 && index < std::ssize(earlier), fmt::format("layer {} is not an earlier layer", written));
    names.push_back(earlier[index].outputs.front());
  }
  return names;
}

Network read_network(const ModelFile& file, const ImportOptions& options) {
  require(file.size <= kMaxConfigBytes, "the file is larger than 16 MiB, the limit for a Darknet .cfg");
  Network network{parse_config(read_file(file.path))};
  require(network.sections.size() > 1, "the file lists no layers");
  SourceGraph& source = network.source;
  for (const Section& section : network.sections) {
    try {
      if (source.inputs.empty()) {
        source.inputs = {image_input(section, options)};
        continue;
      }
      const auto known = std::ranges::find(layer_kinds(), section.kind, &LayerKind::section);
      const LayerKind& kind = network.kinds.emplace_back(
          known != layer_kinds().end() ? *known : LayerKind{"", "layer", nullptr, Role::kWeighted});
      const std::string name = fmt::format("{}_{}", kind.prefix, source.nodes.size());
      source.nodes.push_back(
          {{name, "[" + section.kind + "]"}, layer_inputs(section, kind.reads, source.nodes), {name}});
      if (kind.role == Role::kHead) source.outputs.push_back(name);
    } catch (const Error& error) {
      throw Error(fmt::format("line {}, [{}]: {}", section.line, section.kind, error.what()));
    }
  }
  if (source.outputs.empty()) source.outputs = source.nodes.back().outputs;
  network.sections.erase(network.sections.begin());
  return network;
}

// Converts every layer that has weights, whether or not it is inside the cut, to learn how many each takes.
WeightPlaces place_weights(const Network& network, const ImportOptions& options, std::uint64_t header) {
  SourceGraph whole = network.source;
  if (!options.outputs.empty()) whole.outputs.clear();
  for (std::size_t i = 0; i < whole.nodes.size(); ++i) {
    if (network.kinds[i].role == Role::kWeighted) whole.outputs.push_back(whole.nodes[i].outputs.front());
  }
  WeightPlaces places{std::vector<std::uint64_t>(whole.nodes.size()), header};
  if (whole.outputs.empty()) return places;
  translate(whole, {}, [&](Graph& graph) { return std::make_unique<LayerScope>(graph, network, places, nullptr); });
  return places;
}

// The version, then the number of images seen in training, which version 0.2 widened.
std::uint64_t header_size(const InputFile& file) {
  std::array<std::uint32_t, 3> version{};
  if (file.size() >= sizeof version) file.read(0, std::as_writable_bytes(std::span(version)));
  if (file.size() < sizeof version || version[0] > 1000 || version[1] > 1000) {
    throw Error(file.path() + " is not a Darknet weights file; download it again, or check --weights");
  }
  return sizeof version + (version[0] * 10 + version[1] >= 2 ? 8 : 4);
}

}  // namespace

bool is_config(const ModelFile& file) {
  std::string_view text = file.head;
  int line = 0;
  const std::string first = next_statement(text, line);
  return first == "[net]" || first == "[network]";
}

ImportedModel import_config(const ModelFile& file, const ImportOptions& options) {
  const Network network = read_network(file, options);
  require(!options.weights.empty(), "a Darknet .cfg holds no weights; give its .weights file with --weights");
  const InputFile weights(options.weights);
  WeightPlaces places = place_weights(network, options, header_size(weights));
  if (places.end != weights.size()) {
    throw Error(fmt::format(
        "its layers need a weights file of {} bytes, but {} has {}; {}", places.end, weights.path(), weights.size(),
        places.end > weights.size() ? "that is cut short or belongs to another .cfg" : "that belongs to another .cfg"));
  }
  return {translate(network.source, options,
                    [&](Graph& graph) { return std::make_unique<LayerScope>(graph, network, places, &weights); }),
          "Darknet"};
}

std::vector<std::string> supported_sections() {
  std::vector<std::string> names;
  for (const LayerKind& kind : layer_kinds()) {
    if (kind.convert) names.emplace_back(kind.section);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace kiln::darknet
