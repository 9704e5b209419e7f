// Top-k and non-maximum suppression: kernels/select.cuh.
#include "cuda/generate/emitter.h"
#include "cuda/generate/tactics.h"

namespace kiln::cuda {
namespace {

constexpr int kThreads = 512;

class SelectionWriter {
 public:
  explicit SelectionWriter(const Task& task)
      : writes_(task.step.writes),
        out_(task.context, task.plan, task.step),
        emit_(out_, task.step.stages.front()),
        graph_(out_.graph()),
        node_(graph_.node(*task.step.stages.front().main)),
        top_k_(node_.as<op::TopK>()),
        ranked_(node_.inputs[top_k_ != nullptr ? 0 : 1]),
        result_(graph_.shape(node_.output())),
        rows_(result_.begin(), result_.end() - 1) {}

  Kernel write() {
    out_.constants({{"kThreads", kThreads}});
    out_.constants({{"kSuppresses", top_k_ == nullptr}});
    out_.line("static Index length(const Params& p) {{ return {}; }}", out_.size(graph_.shape(ranked_).back()));
    out_.line("static Index limit(const Params& p) {{ return {}; }}", out_.size(result_.back()));
    write_rank();
    write_take();
    if (top_k_ == nullptr) write_conflicts();
    Kernel kernel = out_.finish({"select.cuh", "run_selection", kThreads});
    kernel.launch.grid[0] = element_count(rows_);
    return kernel;
  }

 private:
  Position in_row(const std::string& index) {
    Position at = emit_.unravel("row", rows_);
    at.push_back(index);
    return at;
  }

  std::string scalar_operand(int index) { return emit_.value(node_.inputs[index], {}, 1).name + "[0]"; }

  void write_rank() {
    out_.open("static Ranked rank(const Params& p, Index row, Index i, Watch& watch)");
    const std::string x = emit_.value(ranked_, in_row("i"), 1).name + "[0]";
    if (top_k_ == nullptr) out_.line("if (!({} > {})) return Ranked::none();", x, scalar_operand(4));
    out_.line("return {{{}rank_key({}), i}};", top_k_ == nullptr || top_k_->largest ? "" : "~", x);
    out_.close();
  }

  void write_take() {
    out_.open("static void take(const Params& p, Index row, Index place, Index i, Watch& watch)");
    const Position place = in_row("place");
    const auto store = [&](const Write& write, const Lanes& lanes) {
      emit_.bind(write.value, place, lanes);
      emit_.store(write, place, emit_.encode(write.value, write.view, place, 1), 1);
    };
    store(writes_.back(), emit_.lane_wise("i64", 1, "i"));
    if (top_k_ != nullptr) store(writes_.front(), emit_.value(ranked_, in_row("i"), 1));
    out_.close();
  }

  void write_conflicts() {
    out_.open("static Index taken(const Params& p, Index row, Index place)");
    out_.line("return {}[0];", emit_.load(writes_.back().view, result_, in_row("place"), 1));
    out_.close();

    out_.open("static Pack<float, 4> box(const Params& p, Index row, Index i, Watch& watch)");
    Position at = in_row("i");
    at.emplace_back("0");
    Shape boxes = graph_.shape(ranked_);
    boxes.push_back(4);
    const Lanes corners = emit_.broadcast_value(node_.inputs[0], boxes, at, 4);
    out_.line("return {};", emit_.lane_wise("float", 4, corners.name + "[e]").name);
    out_.close();

    out_.open("static bool conflicts(const Params& p, Index row, Index kept, Index i, Watch& watch)");
    out_.line("return scalar::box_overlap(box(p, row, i, watch).lanes, box(p, row, kept, watch).lanes) > {};",
              scalar_operand(3));
    out_.close();
  }

  const std::vector<Write>& writes_;
  KernelWriter out_;
  Emitter emit_;
  const Graph& graph_;
  const Node& node_;
  const op::TopK* top_k_;
  const ValueId ranked_;
  const Shape& result_;
  const Shape rows_;
};

}  // namespace

std::vector<Tactic> selection_tactics(const Task& task) {
  const auto& main = task.step.stages.front().main;
  if (!main || !task.plan.graph->node(*main).is<op::TopK, op::NonMaxSuppression>()) return {};
  return {{.family = "selection", .variant = "selection", .cost = 10, .generate = [task] {
             return SelectionWriter(task).write();
           }}};
}

}  // namespace kiln::cuda
