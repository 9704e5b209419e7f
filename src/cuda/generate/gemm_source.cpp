// The generated half of kernels/gemm_tma.cuh and kernels/gemm_gathered.cuh.
#include <algorithm>

#include "cuda/generate/epilogue.h"
#include "cuda/generate/gemm.h"

namespace kiln::cuda {
namespace {

using Loader = GemmConfig::Loader;

class GemmWriter {
 public:
  GemmWriter(const Task& task, const GemmProblem& problem, const GemmConfig& config)
      : task_(task),
        problem_(problem),
        config_(config),
        out_(task.context, task.plan, task.step),
        width_(power_of_two_in(problem.columns / problem.phases(), problem.layout.run)) {}

  Kernel write() {
    write_constants();
    write_sizes();
    const std::string packed = out_.pointer(gemm_weights(task_, problem_), "char");
    out_.line("static const float* bias(const Params& p) {{ return reinterpret_cast<const float*>({}); }}", packed);
    out_.line("static const char* weights(const Params& p) {{ return {} + {}; }}", packed, problem_.layout.bias_bytes);
    if (config_.math == GemmConfig::Math::kWgmma) write_wgmma();
    write_epilogue();

    const bool gathers = config_.loader == Loader::kGathered;
    gathers ? write_source() : write_rings();
    Kernel kernel =
        out_.finish({gathers ? "gemm_gathered.cuh" : "gemm_tma.cuh", gathers ? "run_gathered_gemm" : "run_tma_gemm",
                     config_.threads(), config_.resident_blocks});
    const GemmGeometry geometry(problem_, config_);
    Launch& launch = kernel.launch;
    launch.grid[0] = config_.row_blocks;
    launch.grid[1] = geometry.column_tiles;
    launch.grid[2] = launch.cluster = config_.split;
    launch.shared_bytes = geometry.shared_bytes(config_);
    return kernel;
  }

 private:
  void write_constants() {
    static constexpr std::array kMathNames{"kWgmma", "kMma", "kFma"};
    const WeightLayout& layout = problem_.layout;
    out_.line("using Element = {};", stored_name(problem_.element()));
    out_.line("static constexpr Math kMath = Math::{};", kMathNames.at(static_cast<std::size_t>(config_.math)));
    out_.constants({
        {"kWarpgroups", config_.warpgroups},
        {"kSlabs", config_.slabs},
        {"kColumns", config_.columns},
        {"kPatchSlabsX", config_.patch_slabs_x},
        {"kStripWidth", config_.loader == Loader::kStrip ? problem_.x.period() : 0},
        {"kStripHeight", config_.loader == Loader::kStrip ? problem_.y.period() : 0},
        {"kStageSteps", config_.stage_steps},
        {"kSplits", config_.split > 1},
        {"kPools", problem_.pool != nullptr},
        {"kProjections",
         problem_.projection == nullptr ? 0 : out_.graph().shape(problem_.projection->results[0]).back()},
        {"kRowBytes", layout.row_bytes},
        {"kDepthBytes", problem_.depth_bytes()},
        {"kSteps", layout.steps},
        {"kFoldsTaps", layout.folds_taps},
        {"kRun", layout.run},
        {"kWidth", width_},
        {"kGroups", problem_.groups},
        {"kGroupChannels", problem_.channels},
        {"kGroupColumns", problem_.columns},
        {"kPackedGroupRows", layout.group_rows},
        {"kPackedRows", problem_.groups * layout.group_rows},
    });
    for (const auto& [suffix, axis] : {std::pair{'Y', problem_.y}, std::pair{'X', problem_.x}}) {
      out_.line("static constexpr int kTaps{0} = {1}, kStride{0} = {2}, kDilation{0} = {3}, kPhases{0} = {4};", suffix,
                axis.taps, axis.stride, axis.dilation, axis.phases);
    }
  }

  void write_sizes() {
    std::string sizes = out_.size(problem_.batch);
    for (const auto member :
         {&GemmAxis::input, &GemmAxis::positions, &GemmAxis::before, &GemmAxis::output, &GemmAxis::crop}) {
      for (const GemmAxis* axis : {&problem_.y, &problem_.x}) sizes += ", " + out_.size(axis->*member);
    }
    out_.line("static GemmSizes sizes(const Params& p) {{ return {{{}}}; }}", sizes);
  }

  // PTX wants every accumulator named, so no template can spell this instruction.
  void write_wgmma() {
    const int count = config_.columns / 2;
    std::string names;
    std::string operands;
    for (int i = 0; i < count; ++i) {
      names += fmt::format("{}%{}", i == 0 ? "" : ",", i);
      operands += fmt::format(R"({}"+f"(d[{}]))", i == 0 ? "" : ",", i);
    }
    const bool is_half = problem_.element() == DType::kFloat16;
    out_.open("static void wgmma(float (&d)[{}], u64 a, u64 b)", count);
    out_.line(R"(asm volatile("wgmma.mma_async.sync.aligned.m64n{}{} ")", config_.columns,
              is_half ? "k16.f32.f16.f16" : "k8.f32.tf32.tf32");
    out_.line(R"(    "{{{}}}, %{}, %{}, 1, 1, 1{};")", names, count, count + 1, is_half ? ", 0, 0" : "");
    out_.line(R"(    : {} : "l"(a), "l"(b));)", operands);
    out_.close();
  }

  void write_epilogue() {
    const Stage& first = *problem_.heads.front();
    const std::vector<ValueId> sides =
        problem_.heads.size() == 1 ? side_operands(task_.plan, first, width_) : std::vector<ValueId>{};
    write_fetch(out_, first, sides, width_);
    if (config_.loader != Loader::kGathered) write_prefetch(first, sides);
    open_finish(out_);
    std::int64_t start = 0;
    for (const Stage* head : problem_.heads) {
      const std::int64_t end = start + out_.graph().shape(head->results[0]).back();
      out_.open("{}", head == problem_.heads.back() ? "" : fmt::format("if (at.c < {})", end));
      const Position at = cell_position(start == 0 ? "at.c" : out_.let("int", "at.c - {}", start));
      const std::string result = write_finish(out_, task_.step, *head, sides, at, width_);
      out_.line("return {};", problem_.heads.size() == 1 ? result : "");
      out_.close();
      start = end;
    }
    out_.close();
    if (problem_.projection != nullptr) write_projection();
    if (task_.step.form != Step::Form::kChain) return;
    open_finish(out_, "finish_follower");
    write_finish(out_, task_.step, task_.step.stages.back(), {}, cell_position(),
                 problem_.pool != nullptr ? width_ : 1);
    out_.close();
  }

  void write_prefetch(const Stage& stage, const std::vector<ValueId>& sides) {
    out_.constants({{"kHasSides", !sides.empty() && config_.split == 1}});
    out_.open("static void prefetch_side(const Params& p, const Cell& at)");
    Emitter emitter(out_, stage);
    for (const ValueId side : sides) {
      out_.line("prefetch({});",
                emitter.address(task_.plan.view(side), out_.graph().shape(side), cell_position(), width_));
    }
    out_.close();
  }

  void write_projection() {
    const Node& node = out_.graph().node(*problem_.projection->main);
    Emitter emitter(out_, *problem_.projection);
    out_.open("static auto projection_weights(const Params& p, int output, int c)");
    out_.line("return {};", emitter.value(node.inputs[1], {"output", "0", "0", "c"}, width_).name);
    out_.close();
    out_.open("static float projection_bias(const Params& p, int output)");
    out_.line("return {}[0];", emitter.value(node.inputs[2], {"output"}, 1).name);
    out_.close();
  }

  void write_source() {
    const int width = power_of_two_in(problem_.channels, 16 / static_cast<int>(problem_.element_bytes()));
    const auto& view = task_.plan.views[problem_.image];
    const bool is_direct = width == 8 && view && task_.plan.stored_type(*view) == DType::kFloat16 &&
                           is_vectorisable(*view, DType::kFloat16, width);
    out_.constants({{"kSourceWidth", width}});
    out_.line("using Source = {};", is_direct ? "half" : "float");
    out_.open("static Pack<Source, kSourceWidth> source(const Params& p, const Cell& at, Watch& watch)");
    Emitter emitter(out_, *problem_.heads.front());
    if (is_direct) {
      out_.line("return {};", emitter.load(*view, out_.graph().shape(problem_.image), cell_position(), width));
    } else {
      out_.line("return spread<kSourceWidth>({});", emitter.value(problem_.image, cell_position(), width).name);
    }
    out_.close();
  }

  void write_rings() {
    constexpr int kWorkingRegisters = 44;
    const int registers = std::min(65536 / (config_.resident_blocks * config_.threads()), 255) / 8 * 8;
    out_.constants(
        {{"kSpareRegisters", std::max(registers - kWorkingRegisters - config_.slabs * config_.columns / 2, 0)}});
    out_.line("static u32 image_stages(const Params& p) {{ return {}; }}", out_.argument(config_.image_stages));
    out_.line("static u32 weight_stages(const Params& p) {{ return {}; }}", out_.argument(config_.weight_stages));
    out_.add_tensor_map(*gemm_tensor_map(task_, problem_, config_));
  }

  const Task& task_;
  const GemmProblem& problem_;
  const GemmConfig& config_;
  KernelWriter out_;
  const int width_;  // The channels that the epilogue takes at a time.
};

}  // namespace

Kernel generate_gemm(const Task& task, const GemmProblem& problem, const GemmConfig& config) {
  return GemmWriter(task, problem, config).write();
}

}  // namespace kiln::cuda
