// Gives every stored value a view, and drops the stages that a choice of strides makes needless.
#include <algorithm>
#include <ranges>
#include <set>

#include "graph/geometry.h"
#include "plan/fusion.h"
#include "plan/plan.h"

namespace kiln {
namespace {

// Vector loads and the tensor copy engine want each pixel to start on such a boundary.
constexpr std::int64_t kPixelAlignmentBytes = 16;

class StoragePlanner {
 public:
  StoragePlanner(const Graph& graph, const HalfPredicate& computes_in_half)
      : graph_(graph),
        computes_in_half_(computes_in_half),
        readers_(graph.readers()),
        stages_(fuse(graph)),
        values_(graph.value_count()),
        plan_{.graph = &graph} {
    plan_.views.resize(graph.value_count());
    plan_.aliases.resize(graph.value_count());
    for (const Stage& stage : stages_) {
      for (const ValueId result : stage.results) values_[result].stage = &stage;
    }
  }

  StepPlan run() {
    bind_ports();
    for (const Stage& stage : stages_ | std::views::reverse) place_operands(stage);
    for (const Stage& stage : stages_) view_operand(stage);
    choose_half_storage();
    for (const Stage& stage : stages_) add_steps(stage);
    for (const auto& [value, buffer] : output_copies_) {
      add_copy(value, {.buffer = buffer, .strides = dense_strides(graph_.shape(value))}, kNoValue);
    }
    return std::move(plan_);
  }

 private:
  static constexpr ValueId kNoValue = -1;

  struct ValueFacts {
    const Stage* stage = nullptr;
    // The value that this one lies in. `link` is the movement node between the two, and `part` the operand.
    ValueId host = kNoValue;
    const Node* link = nullptr;
    std::size_t part = 0;
    bool is_port = false;
    bool needs_no_step = false;
    bool must_be_dense = false;
    bool wants_half = false;
    bool refuses_half = false;
    bool feeds_convolution = false;
  };

  const Node* sole_node(const Stage& stage) const {
    return stage.nodes.size() == 1 ? &graph_.node(stage.nodes.front()) : nullptr;
  }

  int add_buffer(Buffer buffer) {
    plan_.buffers.push_back(buffer);
    return static_cast<int>(plan_.buffers.size()) - 1;
  }

  void bind_ports() {
    for (const auto kind : {Buffer::Kind::kInput, Buffer::Kind::kOutput}) {
      const std::vector<Port>& ports = kind == Buffer::Kind::kInput ? graph_.inputs() : graph_.outputs();
      for (int port = 0; port < std::ssize(ports); ++port) {
        const ValueId value = ports[port].value;
        const TensorType& type = graph_.type(value);
        const int buffer = add_buffer({kind, port, type.dtype, element_count(type.shape)});
        if (values_[value].is_port || graph_.constant(value) != nullptr) {
          if (element_count(type.shape) > 0) output_copies_.emplace_back(value, buffer);
          continue;
        }
        values_[value].is_port = true;
        plan_.views[value] = View{.buffer = buffer, .strides = dense_strides(type.shape)};
      }
    }
  }

  bool is_free_to_place(ValueId value) const {
    const ValueFacts& facts = values_[value];
    return facts.stage != nullptr && !facts.is_port && facts.host == kNoValue;
  }

  void alias(ValueId guest, ValueId host, const Node& link, std::size_t part = 0) {
    values_[guest].host = host;
    values_[guest].link = &link;
    values_[guest].part = part;
    values_[link.output()].needs_no_step = true;
    plan_.aliases[link.output()].push_back(link.inputs[part]);
  }

  // Has the producers of a movement node's operands write straight into its result.
  void place_operands(const Stage& stage) {
    const Node* node = sole_node(stage);
    if (node == nullptr) return;
    const ValueId result = node->output();
    if (node->is<op::Concat>()) {
      values_[result].needs_no_step = true;
      for (std::size_t part = 0; part < node->inputs.size(); ++part) {
        if (is_free_to_place(node->inputs[part])) alias(node->inputs[part], result, *node, part);
      }
    } else if (node->is<op::Reshape, op::Transpose>() && values_[result].is_port) {
      const ValueId operand = node->inputs[0];
      if (is_free_to_place(operand) && readers_[operand].size() == 1) alias(operand, result, *node);
    }
  }

  // Makes a slice or reshape a view of its operand.
  void view_operand(const Stage& stage) {
    const Node* node = sole_node(stage);
    if (node == nullptr || !node->is<op::Slice, op::Reshape>()) return;
    const ValueId operand = node->inputs[0];
    if (!is_free_to_place(node->output()) || graph_.constant(operand) != nullptr) return;
    if (node->is<op::Reshape>()) {
      if (values_[operand].host != kNoValue && !values_[operand].must_be_dense) return;
      values_[operand].must_be_dense = values_[node->output()].must_be_dense = true;
    }
    alias(node->output(), operand, *node);
  }

  // A value is stored in float16 only where a convolution would round it anyway, or as a residual between two.
  void choose_half_storage() {
    for (NodeId id = graph_.node_count() - 1; id >= 0; --id) {
      const Node& node = graph_.node(id);
      if (is_convolution(node)) {
        ValueFacts& image = values_[node.inputs[0]];
        image.feeds_convolution = true;
        (computes_in_half_(node) ? image.wants_half : image.refuses_half) = true;
      } else if (is_movement(node) || node.is<op::Pool>()) {
        for (const ValueId operand : node.inputs) values_[operand].wants_half |= values_[node.output()].wants_half;
      }
    }
    for (const Stage& stage : stages_ | std::views::reverse) {
      if (!is_half_convolution(&stage) || !values_[stage.results[0]].wants_half) continue;
      for (const ValueId read : reads_of(graph_, {stage})) {
        values_[read].wants_half |= readers_[read].size() == 1 && is_half_convolution(values_[read].stage);
      }
    }
    for (ValueId value = 0; value < graph_.value_count(); ++value) {
      ValueFacts& root = values_[root_of(value)];
      root.refuses_half |= values_[value].refuses_half;
      root.feeds_convolution |= values_[value].feeds_convolution;
    }
  }

  bool is_half_convolution(const Stage* stage) const {
    if (stage == nullptr || !stage->main) return false;
    const Node& main = graph_.node(*stage->main);
    return is_convolution(main) && computes_in_half_(main);
  }

  ValueId root_of(ValueId value) const {
    while (values_[value].host != kNoValue) value = values_[value].host;
    return value;
  }

  View allocate(ValueId value) {
    const ValueFacts& facts = values_[value];
    TensorType type = graph_.type(value);
    if (type.dtype == DType::kFloat32 && facts.wants_half && !facts.refuses_half) type.dtype = DType::kFloat16;
    if (facts.feeds_convolution && !facts.must_be_dense && type.rank() > 1 && type.shape.back() > kStemChannels) {
      type.shape.back() = round_up(type.shape.back(), kPixelAlignmentBytes / size_of(type.dtype));
    }
    return {.buffer = add_buffer({.dtype = type.dtype, .elements = element_count(type.shape)}),
            .strides = dense_strides(type.shape)};
  }

  View part_of_concat(View whole, const Node& concat, std::size_t part) const {
    const int axis = concat.as<op::Concat>()->axis;
    for (std::size_t i = 0; i < part; ++i) whole.offset += graph_.shape(concat.inputs[i])[axis] * whole.strides[axis];
    return whole;
  }

  View view_within_host(ValueId value) const {
    const ValueFacts& facts = values_[value];
    const View& host = plan_.view(facts.host);
    if (facts.link->is<op::Concat>()) return part_of_concat(host, *facts.link, facts.part);
    View view = host;
    if (const auto* transpose = facts.link->as<op::Transpose>()) {
      for (std::size_t axis = 0; axis < host.strides.size(); ++axis) {
        view.strides[transpose->permutation[axis]] = host.strides[axis];
      }
    } else if (facts.link->is<op::Slice>()) {
      const std::vector<SliceRange> ranges = slice_ranges(graph_, *facts.link);
      for (std::size_t axis = 0; axis < ranges.size(); ++axis) {
        view.offset += ranges[axis].start * host.strides[axis];
        if (ranges[axis].count > 1) view.strides[axis] *= ranges[axis].step;
      }
    } else {
      view.strides = dense_strides(graph_.shape(value));
    }
    return view;
  }

  const View& view_of(ValueId value) {
    std::vector<ValueId> pending;
    for (ValueId at = value; at != kNoValue && !plan_.views[at]; at = values_[at].host) pending.push_back(at);
    for (const ValueId at : pending | std::views::reverse) {
      plan_.views[at] = values_[at].host == kNoValue ? allocate(at) : view_within_host(at);
    }
    return plan_.view(value);
  }

  void add_step(const Stage& stage, std::vector<Write> writes) {
    std::vector<Stage> stages{stage};
    std::vector<ValueId> reads = reads_of(graph_, stages);
    plan_.steps.push_back({.stages = std::move(stages), .reads = std::move(reads), .writes = std::move(writes)});
  }

  void add_copy(ValueId value, const View& to, ValueId into) { add_step({.results = {value}}, {{value, to, into}}); }

  void add_steps(const Stage& stage) {
    std::vector<Write> writes;
    writes.reserve(stage.results.size());
    for (const ValueId result : stage.results) writes.push_back({result, view_of(result), result});
    const ValueId result = stage.results[0];
    if (!values_[result].needs_no_step) return add_step(stage, std::move(writes));

    const Node& node = graph_.producer(result);
    if (!node.is<op::Concat>()) return;
    for (std::size_t part = 0; part < node.inputs.size(); ++part) {
      const ValueFacts& facts = values_[node.inputs[part]];
      if (facts.link == &node && facts.part == part) continue;
      add_copy(node.inputs[part], part_of_concat(plan_.view(result), node, part), result);
    }
  }

  const Graph& graph_;
  const HalfPredicate& computes_in_half_;
  const std::vector<std::vector<NodeId>> readers_;
  const std::vector<Stage> stages_;
  std::vector<ValueFacts> values_;
  std::vector<std::pair<ValueId, int>> output_copies_;  // An output that is a constant, an input or listed twice.
  StepPlan plan_;
};

}  // namespace

StepPlan make_plan(const Graph& graph, const HalfPredicate& computes_in_half) {
  return StoragePlanner(graph, computes_in_half).run();
}

std::vector<ValueId> reads_of(const Graph& graph, const std::vector<Stage>& stages) {
  std::vector<ValueId> reads;
  std::set<ValueId> seen;
  const auto read = [&](ValueId value) {
    if (graph.constant(value) == nullptr && seen.insert(value).second) reads.push_back(value);
  };
  for (const Stage& stage : stages) {
    if (stage.nodes.empty()) read(stage.results[0]);
    for (const NodeId id : stage.nodes) {
      std::ranges::for_each(graph.node(id).inputs, read);
      seen.insert(graph.node(id).outputs.begin(), graph.node(id).outputs.end());
    }
  }
  return reads;
}

}  // namespace kiln
