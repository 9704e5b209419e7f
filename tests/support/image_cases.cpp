#include <string_view>

#include "tests/support/cases.h"

namespace kiln::test {
namespace {

using enum DType;
using Pool = op::Pool::Kind;
using Resize = op::Resize;

struct FilterRow {
  std::string_view name;
  Shape input;
  Filter filter;
  DType dtype = kFloat32;
};

// Filter's columns: filters, size, strides, dilations, before, after, groups, variable.
std::vector<FilterRow> convolutions() {
  return {
      {"1x1", {2, 14, 14, 64}, {128}},
      {"1x1_odd_channels", {1, 13, 11, 255}, {6}},
      {"1x1_to_255", {1, 13, 13, 48}, {255}},
      {"1x1_to_1", {1, 17, 19, 24}, {1}},
      {"1x1_stride_2", {2, 15, 14, 64}, {48, {1}, {2}}},
      {"1x1_padded", {1, 6, 7, 16}, {24, {1}, {1}, {1}, {1, 2}}},
      {"1x1_one_pixel", {3, 1, 1, 1280}, {100}},
      {"3x3", {2, 16, 16, 64}, {64, {3}}},
      {"3x3_deep", {1, 7, 7, 256}, {136, {3}}},
      {"3x3_1_channel", {1, 20, 23, 1}, {6, {3}}},
      {"3x3_3_channels", {2, 33, 31, 3}, {32, {3}, {2}}},
      {"3x3_6_channels", {1, 12, 13, 6}, {3, {3}}},
      {"3x3_24_channels", {1, 19, 21, 24}, {48, {3}}},
      {"3x3_wide_image", {1, 5, 300, 16}, {16, {3}}},
      {"3x3_valid", {1, 12, 10, 32}, {24, {3}, {1}, {1}, {0}}},
      {"3x3_stride_2_top_left", {1, 16, 16, 32}, {64, {3}, {2}, {1}, {1}, {0}}},
      {"3x3_dilated", {1, 15, 17, 32}, {32, {3}, {1}, {2, 3}}},
      {"3x3_dilated_past_image", {1, 5, 5, 16}, {16, {3}, {1}, {12}}},
      {"3x3_padding_past_window", {1, 5, 6, 8}, {8, {3}, {1}, {1}, {4, 0}, {3, 5}}},
      {"3x3_one_pixel", {2, 1, 1, 32}, {16, {3}}},
      {"2x2_stride_3", {1, 13, 14, 8}, {12, {2}, {3}}},
      {"4x4_patches", {1, 16, 24, 3}, {48, {4}, {4}, {1}, {0}}},
      {"5x5_mixed_strides", {1, 14, 17, 6}, {10, {5}, {2, 1}, {1, 2}, {2, 0}, {1, 3}}},
      {"7x7_stem", {1, 38, 38, 3}, {64, {7}, {2}, {1}, {3}}},
      {"1x7", {1, 9, 9, 48}, {40, {1, 7}}},
      {"7x1", {1, 9, 9, 40}, {48, {7, 1}}},
      {"whole_image", {2, 5, 6, 16}, {20, {5, 6}, {1}, {1}, {0}}},
      {"groups_2", {1, 9, 10, 64}, {32, {3}, {1}, {1}, {}, {}, 2}},
      {"groups_3_odd", {2, 9, 8, 15}, {21, {3}, {2}, {1}, {}, {}, 3}},
      {"groups_32", {1, 8, 8, 128}, {128, {3}, {1}, {1}, {}, {}, 32}},
      {"groups_4_1x1", {1, 7, 7, 48}, {24, {1}, {1}, {1}, {}, {}, 4}},
      {"depthwise", {2, 14, 15, 96}, {0, {3}, {1}, {1}, {}, {}, kDepthwise}},
      {"depthwise_stride_2", {1, 16, 17, 24}, {0, {3}, {2}, {1}, {}, {}, kDepthwise}},
      {"depthwise_5x5_odd", {1, 9, 11, 13}, {0, {5}, {1}, {1}, {}, {}, kDepthwise}},
      {"depthwise_dilated", {1, 12, 12, 32}, {0, {3}, {1}, {2}, {}, {}, kDepthwise}},
      {"depthwise_times_2", {1, 10, 9, 16}, {32, {3}, {1}, {1}, {}, {}, kDepthwise}},
      {"depthwise_times_8", {1, 15, 15, 3}, {24, {7}, {2}, {1}, {}, {}, kDepthwise}},
      {"1d", {2, 37, 12}, {20, {5}, {2}}},
      {"1d_causal", {1, 20, 8}, {8, {3}, {1}, {4}, {8}, {0}}},
      {"3d", {1, 6, 7, 8, 8}, {16, {3}}},
      {"3d_strided_groups", {2, 5, 6, 7, 6}, {4, {2, 3, 1}, {2, 1, 2}, {1, 2, 1}, {}, {}, 2}},
      {"4d", {1, 3, 4, 3, 4, 2}, {3, {2}}},
      {"variable_weights", {1, 9, 9, 16}, {24, {3}, {1}, {1}, {}, {}, 1, true}},
      {"variable_depthwise", {1, 9, 9, 16}, {0, {3}, {1}, {1}, {}, {}, kDepthwise, true}},
      {"float16", {1, 10, 10, 24}, {16, {3}}, kFloat16},
      {"float64", {1, 6, 7, 5}, {4, {3}, {2}}, kFloat64},
      {"int32", {1, 6, 7, 5}, {4, {3}}, kInt32},
  };
}

std::vector<FilterRow> transposed_convolutions() {
  return {
      {"2x2_stride_2", {2, 7, 9, 64}, {32, {2}, {2}}},
      {"3x3_stride_2", {1, 8, 7, 32}, {16, {3}, {2}}},
      {"3x3_output_padding", {1, 8, 7, 24}, {6, {3}, {2}, {1}, {1}, {0}}},
      {"4x4_stride_2", {1, 9, 6, 48}, {3, {4}, {2}}},
      {"3x3_stride_1", {1, 6, 6, 16}, {24, {3}, {1}, {1}, {0}}},
      {"1x1_stride_2", {1, 5, 6, 16}, {8, {1}, {2}}},
      {"5x2_mixed_strides", {2, 5, 6, 3}, {1, {5, 2}, {3, 2}}},
      {"negative_padding", {1, 4, 5, 8}, {8, {2}, {2}, {1}, {-1, 0}, {-2, -1}}},
      {"cropped_past_window", {1, 7, 7, 8}, {8, {2}, {2}, {1}, {3, 0}, {2, 4}}},
      {"dilated", {1, 5, 5, 8}, {16, {3}, {2}, {2, 3}, {1}}},
      {"groups", {1, 5, 6, 12}, {9, {4}, {2}, {1}, {}, {}, 3}},
      {"depthwise", {1, 6, 6, 16}, {0, {4}, {2}, {1}, {}, {}, kDepthwise}},
      {"1d", {2, 11, 6}, {5, {4}, {3}}},
      {"3d", {1, 3, 4, 5, 8}, {8, {3}, {2}}},
      {"variable_weights", {1, 5, 5, 8}, {6, {3}, {2}, {1}, {}, {}, 1, true}},
      {"float16", {1, 5, 5, 16}, {8, {2}, {2}}, kFloat16},
      {"float64", {1, 4, 3, 3}, {2, {3}, {2}}, kFloat64},
  };
}

// A pool has no filters, so that column says whether ceil_mode is on.
std::vector<FilterRow> pools() {
  return {
      {"2x2", {2, 12, 14, 32}, {0, {2}, {2}, {1}, {0}}},
      {"2x2_odd", {1, 9, 11, 3}, {0, {2}, {2}, {1}, {0}}},
      {"2x2_stride_1_same", {1, 13, 13, 24}, {0, {2}}},
      {"3x3_stride_2", {1, 16, 15, 64}, {0, {3}, {2}, {1}, {1}}},
      {"3x3_same", {1, 7, 8, 6}, {0, {3}}},
      {"13x13_same", {1, 10, 10, 16}, {0, {13}}},
      {"ceil", {1, 8, 10, 8}, {1, {3}, {2}, {1}, {0}}},
      {"ceil_padded", {1, 8, 9, 8}, {1, {3}, {2, 3}, {1}, {1}}},
      {"dilated", {1, 11, 11, 5}, {0, {2, 3}, {1, 2}, {2}, {1, 2}, {0, 1}}},
      {"whole_image", {2, 7, 7, 48}, {0, {7}, {1}, {1}, {0}}},
      {"1d", {2, 19, 4}, {0, {4}, {3}}},
      {"3d", {1, 5, 6, 7, 8}, {0, {2, 3, 2}, {2}}},
      {"float16", {1, 8, 8, 16}, {0, {3}, {2}}, kFloat16},
      {"float64", {1, 6, 5, 3}, {0, {3}, {2}}, kFloat64},
  };
}

void add_filters(Cases& cases) {
  const auto add = [&](const std::string& family, const std::vector<FilterRow>& rows, auto layer) {
    for (const FilterRow& row : rows) {
      cases.push_back({family + std::string(row.name),
                       [=](Sketch& s) { s.output(layer(s, s.input(row.input, row.dtype), row.filter)); }});
    }
  };
  const auto pool_of = [](Pool kind) {
    return [kind](Sketch&, Value x, const Filter& filter) { return pool(kind, x, filter, filter.filters != 0); };
  };
  add("conv_", convolutions(), std::mem_fn(&Sketch::conv));
  add("conv_transpose_", transposed_convolutions(), std::mem_fn(&Sketch::conv_transpose));
  add("pool_max_", pools(), pool_of(Pool::kMax));
  add("pool_max_", {{"int8", {1, 7, 7, 5}, {0, {3}, {2}}, kInt8}, {"uint8", {1, 8, 8, 16}, {0, {2}, {2}}, kUInt8}},
      pool_of(Pool::kMax));
  add("pool_mean_", pools(), pool_of(Pool::kMean));
  add("pool_padded_mean_", pools(), pool_of(Pool::kMeanCountingPadding));
}

void add_resizes(Cases& cases) {
  using enum Resize::Filter;
  using enum Resize::Grid;
  using enum Resize::Rounding;
  const auto add = [&](const std::string& name, const Shape& shape, const Ints& sizes, const Resize& how,
                       const std::vector<double>& scales = {}, DType dtype = kFloat32) {
    cases.push_back(
        {"resize_" + name, [=](Sketch& s) { s.output(resize(s.input(shape, dtype), sizes, how, scales)); }});
  };
  add("nearest_double", {2, 7, 6, 32}, {14, 12}, {});
  add("nearest_half_pixel", {1, 5, 7, 3}, {13, 10}, {{}, kNearest, kHalfPixel, kHalfDown});
  add("nearest_corners", {1, 4, 9, 8}, {7, 5}, {{}, kNearest, kAlignCorners, kHalfUp});
  add("nearest_ceil", {1, 6, 6, 2}, {9, 4}, {{}, kNearest, kAsymmetric, kCeil});
  add("nearest_tf", {1, 6, 5, 4}, {9, 15}, {{}, kNearest, kTfHalfPixelForNearest});
  add("nearest_scales", {1, 5, 5, 4}, {7, 3}, {}, {1.5, 0.75});
  add("nearest_uint8", {1, 5, 5, 3}, {10, 15}, {}, {}, kUInt8);
  add("linear_double", {2, 7, 6, 24}, {14, 12}, {{}, kLinear, kHalfPixel});
  add("linear_asymmetric", {1, 5, 7, 3}, {13, 10}, {{}, kLinear, kAsymmetric});
  add("linear_corners", {1, 4, 9, 21}, {17, 5}, {{}, kLinear, kAlignCorners});
  add("linear_from_one_pixel", {1, 1, 1, 16}, {5, 5}, {{}, kLinear, kAlignCorners});
  add("linear_to_one_row", {1, 6, 6, 2}, {1, 4}, {{}, kLinear, kPytorchHalfPixel});
  add("linear_symmetric", {1, 5, 5, 4}, {7, 3}, {{}, kLinear, kHalfPixelSymmetric}, {1.5, 0.75});
  add("linear_last_axes", {2, 3, 5, 6}, {8, 9}, {{2, 3}, kLinear, kHalfPixel});
  add("linear_3d", {1, 3, 4, 5, 4}, {6, 7, 4}, {{}, kLinear, kHalfPixel});
  add("linear_float16", {1, 4, 4, 8}, {8, 8}, {{}, kLinear, kHalfPixel}, {}, kFloat16);
  add("linear_float64", {1, 4, 4, 2}, {7, 9}, {{}, kLinear, kHalfPixel}, {}, kFloat64);
  add("cubic", {1, 6, 7, 3}, {11, 16}, {{}, kCubic, kHalfPixel});
  add("cubic_excluding_outside", {1, 8, 7, 8}, {5, 12}, {{}, kCubic, kHalfPixel, kFloor, -0.5F, true});
}

Value relu(Value x) { return apply(Fn::kRelu, {x}); }
Value leaky(Value x) { return apply(Fn::kLeakyRelu, {x, 0.1}); }
Value depthwise(Sketch& s, Value x, std::int64_t stride) {
  return s.conv(x, {.size = {3}, .strides = {stride}, .groups = kDepthwise});
}

Cases blocks() {
  return {
      {"block_activations",
       [](Sketch& s) {
         const Value x = s.input({1, 6, 7, 16}) * 4.0;
         for (const Fn fn : {Fn::kRelu, Fn::kSigmoid, Fn::kTanh, Fn::kMish, Fn::kSwish, Fn::kHardSwish, Fn::kGelu,
                             Fn::kGeluTanh, Fn::kSoftplus, Fn::kAbs}) {
           s.output(apply(fn, {s.conv(x, {24})}));
         }
         s.output(leaky(s.conv(x, {24})));
         s.output(clamp(s.conv(x, {24}), -1.0, 2.0));
         s.output(apply(Fn::kLeakyRelu, {s.conv(x, {24}), s.weights({24}, -0.5, 0.5)}));
       }},
      {"block_norm_after_activation",
       [](Sketch& s) {
         const Value x = relu(s.conv(s.input({2, 9, 9, 8}), {24, {3}}));
         const Value scaled = x * s.weights({24}, 0.5, 1.5);
         s.output(s.conv(scaled + s.weights({24}, -1, 1), {8, {3}}));
       }},
      {"block_operand_orders",
       [](Sketch& s) {
         const Value x = s.input({2, 5, 6, 16});
         s.output(1.0 - relu(s.conv(x, {})));
         s.output(x - s.conv(x, {}));
         s.output(s.conv(x, {}) - x);
         s.output(x / (apply(Fn::kSigmoid, {s.conv(x, {})}) + 1.0));
         const Value squared = s.conv(x, {});
         s.output(squared * squared);
         const Value mask = s.input({2, 5, 6, 1});
         s.output(s.conv(x, {}) * mask);
         const Value larger = s.input({3, 2, 5, 6, 16});
         s.output(s.conv(x, {}) + larger);
       }},
      {"block_bottlenecks",
       [](Sketch& s) {
         Value x = s.input({2, 14, 14, 64});
         for (const std::int64_t stride : {2, 1, 1}) {
           const Value narrow = relu(s.conv(relu(s.conv(x, {32, {1}, {stride}})), {32, {3}}));
           const Value shortcut = stride == 1 ? x : s.conv(x, {128, {1}, {stride}});
           x = relu(s.conv(narrow, {128}) + shortcut);
         }
         s.output(x);
       }},
      {"block_residual_read_later",
       [](Sketch& s) {
         const Value x = relu(s.conv(s.input({1, 8, 8, 16}), {32}));
         const Value sum = s.conv(x, {32, {3}}) + x;
         const Value other = leaky(s.conv(sum, {32})) + x;
         s.output(concat({other, x, sum}, 3));
       }},
      {"block_inverted_bottlenecks",
       [](Sketch& s) {
         Value x = s.input({1, 19, 20, 24});
         for (const std::int64_t stride : {1, 2, 1}) {
           const Value wide = clamp(depthwise(s, clamp(s.conv(x, {144}), 0.0, 6.0), stride), 0.0, 6.0);
           x = stride == 1 ? s.conv(wide, {24}) + x : s.conv(wide, {24});
         }
         s.output(x);
       }},
      {"block_squeeze_excite",
       [](Sketch& s) {
         const Value x = apply(Fn::kSwish, {depthwise(s, s.input({3, 9, 9, 48}), 1)});
         const Value squeezed = relu(s.conv(reduce(op::Reduce::Kind::kMean, x, {1, 2}, true), {6}));
         s.output(s.conv(x * apply(Fn::kSigmoid, {s.conv(squeezed, {48})}), {24}));
       }},
      {"block_unet",
       [](Sketch& s) {
         const Value skip = relu(s.conv(relu(s.conv(s.input({1, 24, 32, 3}), {16, {3}})), {16, {3}}));
         const Value low = relu(s.conv(pool(Pool::kMax, skip, {0, {2}, {2}}), {32, {3}}));
         const Value joined = concat({s.conv_transpose(low, {16, {2}, {2}}), skip}, 3);
         s.output(apply(Fn::kSigmoid, {s.conv(relu(s.conv(joined, {16, {3}})), {1})}));
       }},
      {"block_pyramid_pooling",
       [](Sketch& s) {
         std::vector<Value> parts = {leaky(s.conv(s.input({1, 13, 13, 32}), {16}))};
         for (const std::int64_t size : {5, 9, 13}) parts.push_back(pool(Pool::kMax, parts[0], {0, {size}}));
         s.output(s.conv(concat(parts, 3), {32}));
       }},
      {"block_upsample_concat",
       [](Sketch& s) {
         const Value up = resize(leaky(s.conv(s.input({2, 5, 6, 32}), {24})), {10, 12});
         s.output(s.conv(concat({up, s.input({2, 10, 12, 6})}, 3), {32, {3}}));
       }},
      {"block_split_and_shuffle",
       [](Sketch& s) {
         const Value x = relu(s.conv(s.input({1, 8, 9, 8}), {58}));
         const Value joined = concat({slice(x, 3, 0, 29), relu(s.conv(slice(x, 3, 29, 58), {29, {3}}))}, 3);
         const Value shuffled = transpose(reshape(joined, {1, 8, 9, 2, 29}), {0, 1, 2, 4, 3});
         s.output(s.conv(reshape(shuffled, {1, 8, 9, 58}), {16}));
       }},
      {"block_uint8_classifier",
       [](Sketch& s) {
         const Value pixels = cast(s.input({2, 21, 21, 3}, kUInt8), kFloat32) / 127.5 - 1.0;
         const Value features = relu(s.conv(pad(pixels, {0, 0, 0, 0}, {0, 1, 1, 0}), {32, {3}, {2}, {1}, {0}}));
         s.output(softmax(s.dense(reduce(op::Reduce::Kind::kMean, features, {1, 2}, false), 10), -1));
       }},
      {"block_channels_first",
       [](Sketch& s) { s.output(channels_first(relu(s.conv(channels_last(s.input({2, 3, 11, 12})), {10, {3}})))); }},
      {"block_flatten_dense",
       [](Sketch& s) {
         const Value x = pool(Pool::kMax, relu(s.conv(s.input({3, 8, 8, 1}), {6, {3}})), {0, {2}, {2}});
         s.output(s.dense(relu(s.dense(reshape(x, {3, 96}), 50)), 9));
       }},
      {"block_reflect_instance_norm",
       [](Sketch& s) {
         const Value padded = pad(s.input({2, 9, 8, 6}), {0, 1, 1, 0}, {0, 1, 1, 0}, 0, op::Pad::Mode::kReflect);
         const Value x = s.conv(padded, {16, {3}, {1}, {1}, {0}});
         const Value centred = x - reduce(op::Reduce::Kind::kMean, x, {1, 2}, true);
         const Value variance = reduce(op::Reduce::Kind::kMean, centred * centred, {1, 2}, true);
         s.output(relu(centred * apply(Fn::kRsqrt, {variance + 1e-3})));
       }},
      {"block_detection_head",
       [](Sketch& s) {
         const Value x = reshape(s.conv(s.input({2, 5, 5, 32}), {255}), {2, 75, 85});
         const Value centres = apply(Fn::kSigmoid, {slice(x, 2, 0, 2)}) + s.weights({75, 2}, 0, 4);
         const Value sizes = apply(Fn::kExp, {slice(x, 2, 2, 4)}) * s.weights({75, 2}, 1, 3);
         s.output(concat({centres, sizes}, 2));
         s.output(apply(Fn::kSigmoid, {slice(x, 2, 4, 5)}) * apply(Fn::kSigmoid, {slice(x, 2, 5, 85)}));
       }},
      {"block_attention",
       [](Sketch& s) {
         const Value x = s.input({2, 17, 48});
         const auto heads = [&] { return transpose(reshape(s.dense(x, 48), {2, 17, 3, 16}), {0, 2, 1, 3}); };
         const Value queries = heads();
         const Value weights = softmax(matmul(queries, transpose(heads(), {0, 1, 3, 2})) * 0.25, -1);
         s.output(s.dense(reshape(transpose(matmul(weights, heads()), {0, 2, 1, 3}), {2, 17, 48}), 48) + x);
       }},
      {"block_shared_weights",
       [](Sketch& s) {
         const Value kernel = s.weights({16, 3, 3, 16}, -0.15, 0.15);
         for (const std::int64_t size : {12, 3}) {
           s.output(conv(s.input({1, size, size, 16}), kernel, std::nullopt, Window::unit({3, 3})));
         }
         s.output(conv_transpose(s.input({1, 4, 4, 16}), kernel, std::nullopt, Window::unit({3, 3})));
       }},
      {"block_outputs_along_the_way",
       [](Sketch& s) {
         const Value raw = s.conv(s.input({1, 7, 7, 8}), {20, {3}});
         s.output(raw);
         const Value active = relu(raw);
         s.output(active);
         s.output(s.conv(active, {20}) + active);
       }},
  };
}

}  // namespace

Cases image_cases() {
  Cases cases = blocks();
  add_filters(cases);
  add_resizes(cases);
  return cases;
}

}  // namespace kiln::test
