// Resizing, colours and boxes.
#include "import/common/arithmetic.h"
#include "import/common/arrange.h"
#include "import/common/constants.h"
#include "import/common/problems.h"
#include "import/common/tf_boxes.h"
#include "import/common/tf_resize.h"
#include "import/tensorflow/operators.h"

namespace kiln::tensorflow {
namespace {

template <Value (*kResize)(Value, Value, tf::ResizeGrid)>
Results resize(Call& c) {
  const bool aligned = c.attributes.flag("align_corners");
  const bool centred = c.attributes.flag("half_pixel_centers");
  require(!aligned || !centred, "align_corners and half_pixel_centers cannot both be set");
  using Grid = tf::ResizeGrid;
  return kResize(c.input(0), c.input(1), aligned ? Grid::kAlignCorners : centred ? Grid::kHalfPixel : Grid::kLegacy);
}

Results scale_and_translate(Call& c) {
  return tf::scale_and_translate(c.input(0), c.input(1), c.input(2), c.input(3),
                                 c.attributes.text("kernel_type", "lanczos3"), c.attributes.flag("antialias", true));
}

Results crop_and_resize(Call& c) {
  const bool nearest =
      choose<bool>("method", c.attributes.text("method", "bilinear"), {{"bilinear", false}, {"nearest", true}});
  return tf::crop_and_resize(c.input(0), c.input(1), c.input(2), c.input(3), nearest,
                             static_cast<float>(c.attributes.real("extrapolation_value", 0)));
}

Results adjust_contrast(Call& c) {
  const Value x = c.input(0);
  const Value average = mean(x, {-3, -2});
  return (x - average) * cast(c.input(1), x.dtype()) + average;
}

struct Hsv {
  Value hue;
  Value saturation;
  Value value;
};

Hsv to_hsv(Value rgb) {
  const Value red = pick(rgb, -1, 0);
  const Value green = pick(rgb, -1, 1);
  const Value blue = pick(rgb, -1, 2);
  const Value value = maximum(maximum(red, green), blue);
  const Value range = value - minimum(minimum(red, green), blue);
  const Value sixths = select(equal(red, value), (green - blue) / range,
                              select(equal(green, value), (blue - red) / range + 2, (red - green) / range + 4));
  return {select(range > 0, apply(Fn::kMod, {sixths / 6, 1}), 0), select(value > 0, range / value, 0), value};
}

Value to_rgb(const Hsv& hsv) {
  const Value sixths = hsv.hue * 6;
  const auto distance = [&](double from) { return apply(Fn::kAbs, {sixths - from}); };
  const auto channel = [&](Value level) {
    return (1 - hsv.saturation + hsv.saturation * clamp(level, 0, 1)) * hsv.value;
  };
  return stack({channel(distance(3) - 1), channel(2 - distance(2)), channel(2 - distance(4))}, -1);
}

Results rgb_to_hsv(Call& c) {
  const Hsv hsv = to_hsv(c.input(0));
  return stack({hsv.hue, hsv.saturation, hsv.value}, -1);
}

Results hsv_to_rgb(Call& c) {
  const Value x = c.input(0);
  return to_rgb({pick(x, -1, 0), pick(x, -1, 1), pick(x, -1, 2)});
}

// Each version adds an input or an output to the one before.
Results suppress(Call& c) {
  const auto setting = [&](std::size_t i, double fallback) {
    return i < c.items.size() ? c.input(i) : scalar_constant(c.graph, DType::kFloat32, fallback);
  };
  const bool soft = c.items.size() > 5;
  tf::Selection kept = tf::soft_non_max_suppression(
      c.input(0), c.input(1), c.input(2), setting(3, c.attributes.real("iou_threshold", 0.5)),
      setting(4, std::numeric_limits<float>::lowest()), soft ? fixed_number(c.input(5), "soft_nms_sigma") : 0);
  if (!c.attributes.flag("pad_to_max_output_size")) kept = tf::without_padding(kept);
  return soft ? Results{kept.indices, kept.scores, kept.count} : Results{kept.indices, kept.count};
}

Results suppress_combined(Call& c) {
  const tf::Detections found =
      tf::combined_non_max_suppression(c.input(0), c.input(1),
                                       {c.input(2), c.input(3), c.input(4), c.input(5),
                                        c.attributes.flag("pad_per_class"), c.attributes.flag("clip_boxes", true)});
  return {found.boxes, found.scores, found.classes, found.count};
}

constexpr Operator kOperators[] = {
    {"AdjustContrastv2", adjust_contrast},
    {"CombinedNonMaxSuppression", suppress_combined, "nmsed_boxes nmsed_scores nmsed_classes valid_detections"},
    {"CropAndResize", crop_and_resize},
    {"HSVToRGB", hsv_to_rgb},
    {"NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3", suppress},
    {"NonMaxSuppressionV4", suppress, "selected_indices valid_outputs"},
    {"NonMaxSuppressionV5", suppress, "selected_indices selected_scores valid_outputs"},
    {"RGBToHSV", rgb_to_hsv},
    {"ResizeArea", resize<tf::resize_area>},
    {"ResizeBicubic", resize<tf::resize_bicubic>},
    {"ResizeBilinear", resize<tf::resize_bilinear>},
    {"ResizeNearestNeighbor", resize<tf::resize_nearest>},
    {"ScaleAndTranslate", scale_and_translate},
};

}  // namespace

std::span<const Operator> image_operators() { return kOperators; }

}  // namespace kiln::tensorflow
