// Functions of TensorFlow (TFOpLambda) and of keras.ops on images and boxes.
#include <limits>

#include "import/common/tf_boxes.h"
#include "import/common/tf_resize.h"
#include "import/common/windows.h"
#include "import/keras/layers/preprocessing.h"

namespace kiln::keras {
namespace {

Value images_of(const Call& in) { return in.tensor(in.argument(0, "images input value")); }
Value new_size(const Call& in) { return int_list(in.graph(), {in.tensor(in.argument(1, "size"))}); }

Object resize(Call& in) {
  require(!in.keyword("preserve_aspect_ratio").flag(), "preserve_aspect_ratio is not supported");
  const Value x = images_of(in);
  const Value y =
      tf::resize(with_rank(x, 4), new_size(in), in.keyword("method").text("bilinear"), in.keyword("antialias").flag());
  return x.rank() == 3 ? squeeze(y, {0}) : y;
}

using Resize = Value (*)(Value, Value, tf::ResizeGrid);

Value resize_on_grid(const Call& in, Resize function) {
  const bool half_pixel = in.keyword("half_pixel_centers").flag();
  const tf::ResizeGrid unaligned = half_pixel ? tf::ResizeGrid::kHalfPixel : tf::ResizeGrid::kLegacy;
  return function(images_of(in), new_size(in),
                  in.keyword("align_corners").flag() ? tf::ResizeGrid::kAlignCorners : unaligned);
}

Object legacy_resize(Call& in) {
  require(!in.keyword("preserve_aspect_ratio").flag(), "preserve_aspect_ratio is not supported");
  const Object& method = in.keyword("method");
  const std::string name =
      method.as<std::int64_t>() != nullptr ? std::to_string(method.integer()) : method.text("bilinear");
  return resize_on_grid(in, choose<Resize>("method", name,
                                           {{"bilinear", tf::resize_bilinear},
                                            {"0", tf::resize_bilinear},
                                            {"nearest", tf::resize_nearest},
                                            {"1", tf::resize_nearest},
                                            {"bicubic", tf::resize_bicubic},
                                            {"2", tf::resize_bicubic},
                                            {"area", tf::resize_area},
                                            {"3", tf::resize_area}}));
}

Value channels_last_images(const Call& in) {
  require(in.keyword("data_format").text("NHWC") == "NHWC", "only the data format NHWC is supported");
  return images_of(in);
}

Object combined_suppression(Call& in) {
  const auto real = [&](std::string_view name, double otherwise) {
    return in.keyword(name).is_none() ? scalar_constant(in.graph(), DType::kFloat32, otherwise)
                                      : in.tensor(in.keyword(name), DType::kFloat32);
  };
  const tf::Detections found = tf::combined_non_max_suppression(
      in.tensor(in.argument(0, "boxes")), in.tensor(in.argument(1, "scores")),
      {in.tensor(in.argument(2, "max_output_size_per_class")), in.tensor(in.argument(3, "max_total_size")),
       real("iou_threshold", 0.5), real("score_threshold", -std::numeric_limits<double>::infinity()),
       in.keyword("pad_per_class").flag(), in.keyword("clip_boxes").flag(true)});
  return std::vector{found.boxes, found.scores, found.classes, found.count};
}

// The spatial entries of a size given as n, as one for each spatial axis, or as one for every axis.
Ints spatial_entries(const Object& setting) {
  if (setting.as<Object::List>() == nullptr) return setting.integers(2, 1);
  const Ints all = setting.integers();
  if (all.size() == 4) require(all[0] == 1 && all[3] == 1, "a window over the batch or the channels is not supported");
  return all.size() == 4 ? Ints{all[1], all[2]} : all.size() == 1 ? Ints{all[0], all[0]} : all;
}

Window window_from(const Call& in, Value x, std::string_view size, std::string_view dilations) {
  Window window = Window::unit(spatial_entries(in.keyword(size)));
  window.strides = spatial_entries(in.keyword("strides"));
  window.dilations = spatial_entries(in.keyword(dilations));
  window.padding =
      choose<Window::Padding>("padding", in.keyword("padding").text(),
                              {{"VALID", Window::Padding::kExplicit}, {"SAME", Window::Padding::kSameUpper}});
  check_window(window, x);
  return window;
}

template <op::Pool::Kind kKind>
Object pool(Call& in) {
  const Value x = channels_last_images(in);
  return apply(op::Pool{kKind, window_from(in, x, "ksize", "dilations")}, {x});
}

// A convolution whose filters each pick one cell and channel of the window.
Object extract_patches(Call& in) {
  const Value x = images_of(in);
  const Window window = window_from(in, x, "sizes", "rates");
  const Value depth = size_of(x, 3) * element_count(window.size);
  const Value filters = cast(one_hot(count_to(depth), depth, 1), x.dtype());
  return conv(x, split_axis(filters, 1, {ints(in.graph(), window.size), size_of(x, 3)}), {}, window);
}

}  // namespace

Rules image_functions() {
  constexpr std::string_view kChannelsLast = "Channels last.";
  return {
      {"tf.image.resize", resize, Mask::kOwn, nullptr, "Without `preserve_aspect_ratio`."},
      {"tf.compat.v1.image.resize", legacy_resize, Mask::kOwn, nullptr, "Without `preserve_aspect_ratio`."},
      {"tf.compat.v1.image.resize_bilinear", [](Call& in) { return resize_on_grid(in, tf::resize_bilinear); }},
      {"tf.compat.v1.image.resize_bicubic", [](Call& in) { return resize_on_grid(in, tf::resize_bicubic); }},
      {"tf.compat.v1.image.resize_nearest_neighbor", [](Call& in) { return resize_on_grid(in, tf::resize_nearest); }},
      {"ops.Resize", [](Call& in) { return resize_images(in, in["size"].integers(2)); }},
      {"tf.nn.depth_to_space tf.compat.v1.depth_to_space",
       [](Call& in) { return depth_to_space(channels_last_images(in), in.argument(1, "block_size").integer()); },
       Mask::kOwn, nullptr, kChannelsLast},
      {"tf.nn.space_to_depth tf.compat.v1.space_to_depth",
       [](Call& in) { return space_to_depth(channels_last_images(in), in.argument(1, "block_size").integer()); },
       Mask::kOwn, nullptr, kChannelsLast},
      {"tf.nn.max_pool tf.nn.max_pool2d tf.compat.v1.nn.max_pool", pool<op::Pool::Kind::kMax>, Mask::kOwn, nullptr,
       kChannelsLast},
      {"tf.nn.avg_pool tf.nn.avg_pool2d tf.compat.v1.nn.avg_pool", pool<op::Pool::Kind::kMean>, Mask::kOwn, nullptr,
       kChannelsLast},
      {"tf.nn.bias_add",
       [](Call& in) {
         const Value x = channels_last_images(in);
         return x + in.tensor(in.argument(1, "bias"), x.dtype());
       },
       Mask::kOwn, nullptr, kChannelsLast},
      {"tf.image.extract_patches", extract_patches},
      {"tf.image.combined_non_max_suppression", combined_suppression},
  };
}

}  // namespace kiln::keras
