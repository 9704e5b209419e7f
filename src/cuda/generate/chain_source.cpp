// The generated half of kernels/chain.cuh.
#include "cuda/generate/chain.h"
#include "cuda/generate/epilogue.h"

namespace kiln::cuda {
namespace {

using Kind = ChainLayer::Kind;

class ChainWriter {
 public:
  ChainWriter(const Task& task, const ChainProblem& problem, const ChainConfig& config)
      : task_(task),
        problem_(problem),
        config_(config),
        layout_(*chain_layout(problem, config)),
        out_(task.context, task.plan, task.step) {}

  Kernel write() {
    const std::int64_t batch = problem_.shapes[0][0];
    out_.constants({{"kThreads", config_.threads},
                    {"kSlices", config_.slices},
                    {"kBatch", batch},
                    {"kTilesY", layout_.tiles[0]},
                    {"kTilesX", layout_.tiles[1]},
                    {"kTileHeight", config_.tile[0]},
                    {"kTileWidth", config_.tile[1]},
                    {"kWalks", config_.blocks < batch * layout_.tiles[0] * layout_.tiles[1]},
                    {"kPartialAddress", layout_.partial_address}});
    out_.line("static const char* weights(const Params& p) {{ return {}; }}",
              problem_.weight_bytes == 0 ? "nullptr" : out_.pointer(chain_weights(task_, problem_), "char"));
    write_input();
    std::string layers;
    for (std::size_t i = 1; i <= problem_.layers.size(); ++i) {
      write_layer(i);
      layers += (i > 1 ? ", " : "") + name_of_region(i);
    }
    out_.line("using Layers = LayerList<{}>;", layers);

    Kernel kernel = out_.finish({"chain.cuh", "run_chain", config_.threads, config_.resident_blocks});
    kernel.launch.grid[0] = config_.blocks;
    kernel.launch.grid[2] = config_.slices;
    kernel.launch.cluster = layout_.shares_last_layer ? config_.slices : 1;
    kernel.launch.shared_bytes = layout_.shared_bytes;
    return kernel;
  }

 private:
  static std::string name_of_region(std::size_t index) { return index == 0 ? "Input" : fmt::format("Layer{}", index); }

  // Whether the next layer's windows reach outside the image of this region.
  bool reads_padding(std::size_t index) const {
    const Window& window = problem_.layers[index].window;
    const auto reaches_out = [&](int axis) {
      const std::int64_t end = (problem_.shapes[index + 1][axis + 1] - 1) * window.strides[axis] + window.span(axis);
      return window.before[axis] > 0 || end - window.before[axis] > problem_.shapes[index][axis + 1];
    };
    return reaches_out(0) || reaches_out(1);
  }

  void open_region(std::size_t index) {
    const ChainRegion& region = layout_.regions[index];
    const Shape& image = problem_.shapes[index];
    const bool feeds_maximum = index < problem_.layers.size() && problem_.layers[index].kind == Kind::kMaxPool;
    out_.open("struct {}", name_of_region(index));
    out_.constants({{"kThreads", config_.threads},
                    {"kImageHeight", image[1]},
                    {"kImageWidth", image[2]},
                    {"kImageChannels", image[3]},
                    {"kHeight", region.size[0]},
                    {"kWidth", region.size[1]},
                    {"kChannels", region.channels},
                    {"kSliced", region.is_sliced},
                    {"kDealt", region.is_dealt},
                    {"kScaleY", region.scale[0]},
                    {"kScaleX", region.scale[1]},
                    {"kOffsetY", region.offset[0]},
                    {"kOffsetX", region.offset[1]},
                    {"kCoreHeight", config_.tile[0] * region.scale[0]},
                    {"kCoreWidth", config_.tile[1] * region.scale[1]},
                    {"kAddress", region.address},
                    {"kPitch", region.pitch}});
    out_.line("static constexpr u16 kFill = {};", feeds_maximum ? "0xFC00 /* -infinity */" : "0");
  }

  void write_input() {
    open_region(0);
    out_.constants({{"kCopiedWhole", layout_.copies_input_whole}});
    if (layout_.copies_input_whole) {
      // The box is as deep as the pitch. What it reads past the block's channels is never used.
      const ChainRegion& region = layout_.regions[0];
      TensorMapSpec map = *problem_.image_map;
      map.box = {static_cast<std::uint32_t>(region.pitch / 2), static_cast<std::uint32_t>(region.size[1]),
                 static_cast<std::uint32_t>(region.size[0]), 1};
      map.swizzled = false;
      out_.add_tensor_map(map);
      return out_.close(";");
    }
    Emitter emitter(out_, *problem_.layers.front().stage);
    if (problem_.layers.front().kind == Kind::kStem) {
      out_.open("static float source(const Params& p, const Cell& at, Watch& watch)");
      out_.line("return {}[0];", emitter.value(problem_.image, cell_position(), 1).name);
    } else {
      out_.open("static const half* source(const Params& p, const Cell& at)");
      out_.line("return {};", emitter.address(task_.plan.view(problem_.image), problem_.shapes[0], cell_position(), 8));
    }
    out_.close();
    out_.close(";");
  }

  void write_layer(std::size_t index) {
    static constexpr std::array kKindNames{"kStem", "kDense", "kDepthwise", "kMaxPool"};
    const ChainLayer& layer = problem_.layers[index - 1];
    const ChainRegion& region = layout_.regions[index];
    const bool is_last = index == problem_.layers.size();
    const int width = power_of_two_in(problem_.shapes[index].back(), layer.run);
    open_region(index);
    out_.line("using From = {};", name_of_region(index - 1));
    out_.line("static constexpr LayerKind kKind = LayerKind::{};", kKindNames.at(static_cast<std::size_t>(layer.kind)));
    for (const int axis : {0, 1}) {
      out_.line("static constexpr int kTaps{0} = {1}, kStride{0} = {2}, kDilation{0} = {3};", axis == 0 ? 'Y' : 'X',
                layer.window.size[axis], layer.window.strides[axis], layer.window.dilations[axis]);
    }
    out_.constants({{"kIsLast", is_last},
                    {"kIsPadded", !is_last && reads_padding(index)},
                    {"kPartial", is_last && layout_.shares_last_layer},
                    {"kTiles", config_.items[index - 1][0]},
                    {"kColumns", config_.items[index - 1][1]},
                    {"kRun", layer.run},
                    {"kPieceChannels", width},
                    {"kPackedBias", layer.packed_bias},
                    {"kPackedWeights", layer.packed_weights},
                    {"kPackedRecordBytes", layer.record_bytes},
                    {"kBiasAddress", region.bias_address},
                    {"kWeightAddress", region.weight_address},
                    {"kRecordBytes", region.record_bytes}});
    const std::vector<ValueId> sides = side_operands(task_.plan, *layer.stage, width);
    write_fetch(out_, *layer.stage, sides, width);
    open_finish(out_);
    out_.line("return {};", write_finish(out_, task_.step, *layer.stage, sides, cell_position(), width));
    out_.close();
    out_.close(";");
  }

  const Task& task_;
  const ChainProblem& problem_;
  const ChainConfig& config_;
  const ChainLayout layout_;
  KernelWriter out_;
};

}  // namespace

Kernel generate_chain(const Task& task, const ChainProblem& problem, const ChainConfig& config) {
  return ChainWriter(task, problem, config).write();
}

}  // namespace kiln::cuda
