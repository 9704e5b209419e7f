#include "plan/fusion.h"

#include <algorithm>
#include <map>
#include <set>

namespace kiln {

bool is_pointwise(const Node& node) { return node.is<op::Elementwise, op::Cast, op::Quantize, op::Dequantize>(); }

bool is_movement(const Node& node) {
  if (const auto* resize = node.as<op::Resize>()) return resize->filter == op::Resize::Filter::kNearest;
  return node.is<op::Reshape, op::Broadcast, op::Transpose, op::Slice, op::Concat, op::Pad, op::Iota, op::Gather,
                 op::GatherNd>();
}

bool is_convolution(const Node& node) { return node.is<op::Conv, op::ConvTranspose>(); }

namespace {

// These keep generated kernels, and their argument lists, small.
constexpr std::size_t kMaxStageNodes = 64;
constexpr std::size_t kMaxCopiesOfNode = 8;
constexpr std::size_t kMaxInlinedConcatParts = 8;

constexpr int kNoStage = -1;

bool is_source(const Node& node) { return node.is<op::Input, op::Constant>(); }
bool is_light(const Node& node) { return is_pointwise(node) || is_movement(node) || node.is<op::Resize>(); }
bool is_main(const Node& node) { return !is_source(node) && !is_light(node); }

// What may be computed in place of loading an operand. It shrinks as the operand is read more often.
enum class Admits : std::uint8_t { kNothing, kMovement, kAnything };

class Fuser {
 public:
  explicit Fuser(const Graph& graph)
      : graph_(graph),
        readers_(graph.readers()),
        is_output_(graph.value_count()),
        stage_of_(graph.node_count(), kNoStage),
        admitted_(graph.node_count(), Admits::kAnything),
        positions_(graph.node_count(), {0}) {
    for (const Port& port : graph.outputs()) is_output_[port.value] = true;
  }

  std::vector<Stage> run() {
    for (const NodeId main : mains_deepest_first()) {
      start_stage(main).main = main;
      if (!graph_.node(main).is<op::TopK, op::NonMaxSuppression>()) grow_epilogue(main);
    }
    const std::vector<bool> in_place = concats_written_in_place();
    for (NodeId id = graph_.node_count() - 1; id >= 0; --id) {
      if (stage_of_[id] != kNoStage || is_source(graph_.node(id))) continue;
      if (in_place[id]) admitted_[id] = Admits::kNothing;
      if (in_place[id] || !join_readers(id)) start_stage(id);
    }
    for (Stage& stage : stages_) {
      std::ranges::sort(stage.nodes);
      stage.results = graph_.node(stage.nodes.back()).outputs;
    }
    std::ranges::sort(stages_, {}, [](const Stage& stage) { return stage.nodes.back(); });
    return std::move(stages_);
  }

 private:
  Stage& start_stage(NodeId id) {
    stages_.emplace_back();
    add_to_stage(id, static_cast<int>(stages_.size()) - 1);
    return stages_.back();
  }

  void add_to_stage(NodeId id, int stage) {
    stage_of_[id] = stage;
    stages_[stage].nodes.push_back(id);
  }

  // Where two branches meet, the one that finishes last should take the sum.
  std::vector<NodeId> mains_deepest_first() const {
    std::vector<int> depth(graph_.node_count());
    std::vector<NodeId> mains;
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      for (const ValueId operand : graph_.node(id).inputs) {
        depth[id] = std::max(depth[id], depth[graph_.producer_id(operand)]);
      }
      if (!is_main(graph_.node(id))) continue;
      ++depth[id];
      mains.push_back(id);
    }
    std::ranges::stable_sort(mains, std::greater{}, [&](NodeId id) { return depth[id]; });
    return mains;
  }

  // Takes the longest run of pointwise readers that leaves only its last value to be stored.
  void grow_epilogue(NodeId main) {
    const ValueId start = graph_.node(main).output();
    if (is_output_[start]) return;
    std::set<NodeId> waiting(readers_[start].begin(), readers_[start].end());
    std::vector<NodeId> tentative;
    const int stage = stage_of_[main];
    while (!waiting.empty() && stages_[stage].nodes.size() + tentative.size() < kMaxStageNodes / 2) {
      const NodeId id = waiting.extract(waiting.begin()).value();
      const Node& node = graph_.node(id);
      const ValueId result = node.output();
      if (stage_of_[id] != kNoStage || !is_pointwise(node) || graph_.shape(result) != graph_.shape(start)) return;
      tentative.push_back(id);
      if (waiting.empty()) {
        for (const NodeId member : tentative) add_to_stage(member, stage);
        tentative.clear();
      }
      if (is_output_[result]) return;
      waiting.insert(readers_[result].begin(), readers_[result].end());
    }
  }

  // A concat of what main stages store anyway costs nothing if they store it in the right place.
  std::vector<bool> concats_written_in_place() const {
    std::vector<bool> in_place(graph_.node_count());
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      const Node& node = graph_.node(id);
      if (!node.is<op::Concat>()) continue;
      in_place[id] = node.inputs.size() > kMaxInlinedConcatParts || std::ranges::any_of(node.inputs, [&](ValueId part) {
                       const NodeId producer = graph_.producer_id(part);
                       return stage_of_[producer] != kNoStage || in_place[producer];
                     });
    }
    return in_place;
  }

  Admits admits(NodeId reader_id, ValueId operand) const {
    const Node& reader = graph_.node(reader_id);
    if (is_convolution(reader)) {
      const bool is_stem = operand == reader.inputs[0] && graph_.shape(operand).back() <= kStemChannels;
      return is_stem ? Admits::kAnything : Admits::kNothing;
    }
    if (reader.is<op::Resize>() && !is_movement(reader)) return Admits::kNothing;
    const bool reads_once = is_pointwise(reader) || reader.is<op::Reduce, op::Softmax>() ||
                            (is_movement(reader) && !reader.is<op::Broadcast, op::Resize>());
    return std::min(admitted_[reader_id], reads_once ? Admits::kAnything : Admits::kMovement);
  }

  // Inlines a light node into its readers' stage, if they share one.
  bool join_readers(NodeId id) {
    const Node& node = graph_.node(id);
    const std::vector<NodeId>& readers = readers_[node.output()];
    if (is_output_[node.output()] || readers.empty()) return false;
    const int stage = stage_of_[readers.front()];
    if (stages_[stage].nodes.size() >= kMaxStageNodes) return false;

    Admits admitted = Admits::kAnything;
    std::set<int> positions;
    for (const NodeId reader : readers) {
      if (stage_of_[reader] != stage) return false;
      admitted = std::min(admitted, admits(reader, node.output()));
      for (const int position : positions_[reader]) {
        positions.insert(is_pointwise(graph_.node(reader)) ? position : position_behind(reader, position));
      }
    }
    if (admitted < (is_movement(node) ? Admits::kMovement : Admits::kAnything)) return false;
    if (positions.size() > kMaxCopiesOfNode) return false;
    add_to_stage(id, stage);
    admitted_[id] = admitted;
    positions_[id] = std::move(positions);
    return true;
  }

  int position_behind(NodeId reader, int position) {
    return position_ids_.try_emplace({reader, position}, static_cast<int>(position_ids_.size()) + 1).first->second;
  }

  const Graph& graph_;
  const std::vector<std::vector<NodeId>> readers_;
  std::vector<bool> is_output_;
  std::vector<Stage> stages_;
  std::vector<int> stage_of_;
  std::vector<Admits> admitted_;
  // A node's code is generated once for each position at which its stage needs it. 0 is the result's own.
  std::vector<std::set<int>> positions_;
  std::map<std::pair<NodeId, int>, int> position_ids_;
};

}  // namespace

std::vector<Stage> fuse(const Graph& graph) { return Fuser(graph).run(); }

}  // namespace kiln
