#include "import/darknet/layers.h"

#include <fmt/format.h>

#include "import/common/activations.h"
#include "import/common/arithmetic.h"
#include "import/common/arrange.h"
#include "import/common/normalisation.h"
#include "import/common/problems.h"
#include "import/common/windows.h"

namespace kiln::darknet {
namespace {

constexpr double kEpsilon = 1e-5;

Value activated(const Layer& layer, Value x, const char* fallback = "linear") {
  return choose<Activation>("activation", layer.section.text("activation", fallback),
                            {
                                {"linear", activation_named("linear")},
                                {"leaky", [](Value v) { return apply(Fn::kLeakyRelu, {v, 0.1}); }},
                                {"logistic", activation_named("sigmoid")},
                                {"mish", activation_named("mish")},
                                {"swish", activation_named("swish")},
                                {"relu", activation_named("relu")},
                                {"relu6", activation_named("relu6")},
                                {"tanh", activation_named("tanh")},
                                {"elu", activation_named("elu")},
                                {"gelu", activation_named("gelu_tanh")},
                                {"hardtan", activation_named("hard_tanh")},
                                {"hard_mish", [](Value v) { return v * clamp(v * 0.5 + 1, 0, 1); }},
                                {"loggy", [](Value v) { return apply(Fn::kSigmoid, {v}) * 2 - 1; }},
                                {"ramp", [](Value v) { return apply(Fn::kRelu, {v}) + v * 0.1; }},
                                {"relie", [](Value v) { return apply(Fn::kLeakyRelu, {v, 0.01}); }},
                                {"selu", [](Value v) { return selu(v, 1.6732, 1.0507); }},
                            })(x);
}

// Takes a batch normalisation's statistics from the file.
std::function<Value(Value)> normaliser(const Layer& layer, Value bias, bool normalise) {
  if (!normalise) return [bias](Value x) { return x + bias; };
  const Value scale = layer.weights(bias.shape());
  const Value mean = layer.weights(bias.shape());
  const Value variance = layer.weights(bias.shape());
  return [=](Value x) { return batch_norm(x, mean, variance, scale, bias, kEpsilon); };
}

Ints strides(const Section& section) {
  const std::int64_t stride = section.positive("stride", 1);
  return {section.positive("stride_y", stride), section.positive("stride_x", stride)};
}

Value convolutional(const Layer& layer) {
  const Section& section = layer.section;
  section.require_off({"binary", "xnor", "bin_output", "antialiasing", "flipped", "coordconv", "sway", "rotate",
                       "stretch", "stretch_sway"});
  const Value x = channels_last(layer.inputs[0]);
  const std::int64_t filters = section.positive("filters", 1);
  const std::int64_t groups = section.positive("groups", 1);
  const std::int64_t size = section.positive("size", 1);
  const std::int64_t dilation = section.positive("dilation", 1);
  const std::int64_t padding = section.integer("padding", 0);
  require(x.dim(-1) % groups == 0, fmt::format("{} channels do not split into {} groups", x.dim(-1), groups));

  Window window = Window::unit({size, size});
  window.strides = strides(section);
  if (size > 1) window.dilations = {dilation, dilation};
  window.before = window.after = Ints(2, (section.integer("pad", 0) != 0 ? size / 2 : padding) * window.dilations[0]);

  const bool across_batches = section.integer("cbn", 0) != 0;
  const auto finish =
      normaliser(layer, layer.weights({filters}), section.integer("batch_normalize", 0) != 0 || across_batches);
  const Value kernel = channels_last(layer.weights({filters, x.dim(-1) / groups, size, size}));
  return channels_first(activated(layer, finish(conv(x, kernel, std::nullopt, window, groups)), "logistic"));
}

Value connected(const Layer& layer) {
  const Value x = merge_axes(layer.inputs[0], 1, 4);
  require(x.dim(1) != kUnknown, "its weights fit only the width and height of [net]");
  const std::int64_t outputs = layer.section.positive("output", 1);
  const Value bias = layer.weights({outputs});
  const Value product = matmul(x, swap_last_axes(layer.weights({outputs, x.dim(1)})));
  const auto finish = normaliser(layer, bias, layer.section.integer("batch_normalize", 0) != 0);
  return unsqueeze(activated(layer, finish(product), "logistic"), {2, 3});
}

Value batchnorm(const Layer& layer) {
  const Value x = channels_last(layer.inputs[0]);
  return channels_first(normaliser(layer, layer.weights({x.dim(-1)}), true)(x));
}

// The key "padding" is the sum of both sides.
template <op::Pool::Kind kKind>
Value pool(const Layer& layer) {
  const Section& section = layer.section;
  section.require_off({"maxpool_depth", "antialiasing", "maxpool_zero_nonmax"});
  const std::int64_t size = section.positive("size", section.positive("stride", 1));
  const std::int64_t padding = section.integer("padding", size - 1);
  Window window = Window::unit({size, size});
  window.strides = strides(section);
  window.before = Ints(2, padding / 2);
  window.after = Ints(2, padding - padding / 2);
  return channels_first(apply(op::Pool{kKind, window}, {channels_last(layer.inputs[0])}));
}

Value upsample(const Layer& layer) {
  const Value x = channels_last(layer.inputs[0]);
  const Value sizes = dims_of(x, {1, 2}) * static_cast<double>(layer.section.positive("stride", 2));
  return channels_first(resize_to(x, {.axes = {1, 2}}, sizes) * layer.section.number("scale", 1));
}

Value route(const Layer& layer) {
  const std::int64_t groups = layer.section.positive("groups", 1);
  const std::int64_t group = layer.section.integer("group_id", 0);
  require(group >= 0 && group < groups, "group_id must be below groups");
  std::vector<Value> parts = layer.inputs;
  for (Value& part : parts) {
    require(part.dim(1) % groups == 0, fmt::format("{} channels do not split into {} groups", part.dim(1), groups));
    if (groups > 1) part = slice(part, 1, part.dim(1) / groups * group, part.dim(1) / groups * (group + 1));
  }
  return concat(parts, 1);
}

// The result has the previous layer's channels, whatever the others have.
Value shortcut(const Layer& layer) {
  for (const char* key : {"weights_type", "weights_normalization"}) {
    choose<bool>(key, layer.section.text(key, "none"), {{"none", true}});
  }
  Value total = layer.inputs[0];
  for (Value other : std::span(layer.inputs).subspan(1)) {
    require(other.dim(2) == total.dim(2) && other.dim(3) == total.dim(3),
            "the layers differ in width or height, and the forks of Darknet disagree on what that means");
    if (other.dim(1) != total.dim(1)) other = pad(other, {0, 0, 0, 0}, {0, total.dim(1) - other.dim(1), 0, 0});
    total = total + other;
  }
  return activated(layer, total);
}

Value product(const Layer& layer) {
  require(layer.inputs.size() == 2, "from must name one layer");
  return activated(layer, layer.inputs[0] * layer.inputs[1]);
}

// YOLOv2's, which is no space-to-depth: it reads the image as if it had a quarter of the channels and twice the size.
Value reorg(const Layer& layer) {
  layer.section.require_off({"reverse"});
  const Value x = layer.inputs[0];
  const std::int64_t stride = layer.section.positive("stride", 1);
  require(x.dim(1) % (stride * stride) == 0, "the channels must be a multiple of the stride squared");
  const auto step = static_cast<double>(stride);
  const auto channels = static_cast<double>(x.dim(1));
  const Value blocks =
      reshape_to(x, {size_of(x, 0), channels / (step * step), size_of(x, 2), step, size_of(x, 3), step});
  return reshape_to(transpose(blocks, {0, 3, 5, 1, 2, 4}),
                    {size_of(x, 0), channels * step * step, size_of(x, 2) / step, size_of(x, 3) / step});
}

Value reorg3d(const Layer& layer) {
  layer.section.require_off({"reverse"});
  return channels_first(space_to_depth(channels_last(layer.inputs[0]), layer.section.positive("stride", 1)));
}

Value probabilities(const Layer& layer) {
  layer.section.require_off({"spatial"});
  const Value x = layer.inputs[0];
  const Value groups = reshape_to(x, {size_of(x, 0), static_cast<double>(layer.section.positive("groups", 1)), -1});
  return reshape(softmax(groups / layer.section.number("temperature", 1), 2), shape_of(x));
}

Value unchanged(const Layer& layer) { return layer.inputs[0]; }

using enum LayerKind::Role;
using enum LayerKind::Reads;
constexpr auto kMax = op::Pool::Kind::kMax;
constexpr auto kMean = op::Pool::Kind::kMean;

constexpr std::string_view kConvolutionIdle = "assisted_excitation angle grad_centr reverse dot";
// Training, and what is done with the boxes afterwards.
constexpr std::string_view kHeadIdle =
    "max jitter resize random focal_loss ignore_thresh truth_thresh iou_thresh iou_thresh_kind iou_loss iou_normalizer "
    "obj_normalizer cls_normalizer delta_normalizer uc_normalizer max_delta counters_per_class label_smooth_eps "
    "objectness_smooth show_details nms_kind beta_nms nms_threshold track_history_size sim_thresh dets_for_track "
    "dets_for_show track_ciou_norm embedding_layer thresh rescore absolute bias_match coord_scale object_scale "
    "noobject_scale class_scale mask_scale small_object";

constexpr LayerKind kKinds[] = {
    {"convolutional", "conv", convolutional, kWeighted, kPrevious, kConvolutionIdle},
    {"conv", "conv", convolutional, kWeighted, kPrevious, kConvolutionIdle},
    {"connected", "connected", connected, kWeighted},
    {"conn", "connected", connected, kWeighted},
    {"batchnorm", "batchnorm", batchnorm, kWeighted},
    {"maxpool", "maxpool", pool<kMax>},
    {"max", "maxpool", pool<kMax>},
    {"local_avgpool", "local_avgpool", pool<kMean>},
    {"local_avg", "local_avgpool", pool<kMean>},
    {"avgpool", "avgpool", [](const Layer& layer) { return mean(layer.inputs[0], {2, 3}); }},
    {"avg", "avgpool", [](const Layer& layer) { return mean(layer.inputs[0], {2, 3}); }},
    {"upsample", "upsample", upsample},
    {"reorg", "reorg", reorg},
    {"reorg3d", "reorg3d", reorg3d},
    {"route", "route", route, kPlain, kLayers},
    {"shortcut", "shortcut", shortcut, kPlain, kPreviousAndFrom},
    {"scale_channels", "scale_channels", product, kPlain, kPreviousAndFrom, "scale_wh"},  // The shapes say it too.
    {"sam", "sam", product, kPlain, kPreviousAndFrom},
    {"activation", "activation", [](const Layer& layer) { return activated(layer, layer.inputs[0]); }},
    {"softmax", "softmax", probabilities, kPlain, kPrevious, "noloss"},
    {"soft", "softmax", probabilities, kPlain, kPrevious, "noloss"},
    {"dropout", "dropout", unchanged, kPlain, kPrevious, "probability dropblock dropblock_size_rel dropblock_size_abs"},
    {"cost", "cost", unchanged, kPlain, kPrevious, "type scale ratio"},
    {"empty", "empty", unchanged},
    {"silence", "empty", unchanged},
    {"yolo", "yolo", yolo, kHead, kPreviousAndImage, kHeadIdle},
    {"region", "region", region, kHead, kPrevious, kHeadIdle},
    // These have no weights, so a model can be cut in front of them.
    {"Gaussian_yolo", "gaussian_yolo", nullptr, kHead},
    {"detection", "detection", nullptr, kHead},
};

}  // namespace

std::span<const LayerKind> layer_kinds() { return kKinds; }

}  // namespace kiln::darknet
