// TensorFlow's ways to resize images of shape [N, H, W, C]. `size` is an integer vector: the new height and width.
#pragma once

#include <cstdint>
#include <string_view>

#include "graph/builder.h"

namespace kiln::tf {

// Where the output's cells lie. TensorFlow 1 defaults to the first, and TensorFlow 2 and Keras use the last.
enum class ResizeGrid : std::uint8_t { kLegacy, kAlignCorners, kHalfPixel };

// Nearest keeps the element type. The others give float32.
Value resize_nearest(Value images, Value size, ResizeGrid grid);
Value resize_bilinear(Value images, Value size, ResizeGrid grid);
Value resize_bicubic(Value images, Value size, ResizeGrid grid);
Value resize_area(Value images, Value size, ResizeGrid grid);

// `scale` and `translation` are float32[2]. The kernels are those of the ScaleAndTranslate operator: "triangle",
// "keyscubic", "lanczos1", "lanczos3", "lanczos5", "gaussian", "mitchellcubic" and "box".
Value scale_and_translate(Value images, Value size, Value scale, Value translation, std::string_view kernel,
                          bool antialias);

// tf.image.resize, with its names for the methods: "bilinear", "nearest", "bicubic", "area", "lanczos3" and so on.
Value resize(Value images, Value size, std::string_view method, bool antialias = false);

// tf.image.crop_and_resize. boxes: [n, 4] as fractions of the image; owners: [n], the image that each box is in.
Value crop_and_resize(Value images, Value boxes, Value owners, Value size, bool nearest, float outside);

}  // namespace kiln::tf
