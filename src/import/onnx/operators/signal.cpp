#include "import/common/fourier.h"
#include "import/onnx/call.h"
#include "import/onnx/operators/axes.h"

namespace kiln::onnx {
namespace {

Value exact(Value x) { return cast(x, DType::kFloat64); }

DType output_type(const Call& in) { return dtype_from(in.integer("output_datatype", 1)); }

auto cosine_window(double a0, double a1, double a2) {
  return [=](const Call& in) {
    const Value size = as_scalar(in.input(0));
    const Value angle = exact(count_to(size)) * kTurn / exact(in.flag("periodic", true) ? size : size - 1);
    return cast(a0 - a1 * apply(Fn::kCos, {angle}) + a2 * apply(Fn::kCos, {2 * angle}), output_type(in));
  };
}

// x: [..., n, 1 or 2], real or complex. As a product with a matrix.
Value transform(Value x, Value length, bool one_sided, bool inverse) {
  require(x.dim(-1) == 1 || x.dim(-1) == 2, "the last axis must have size 1 or 2");
  const Value real = pick(x, -1, 0);
  const Value count = size_of(real, -1);
  auto [cosines, sines] = twiddles(count, one_sided && !inverse ? length / 2 + 1 : length, length, x.dtype());
  if (!inverse) sines = -sines;
  if (inverse && one_sided) {  // Each bin but the first and the middle one stands for its mirror image too.
    const Value bin = unsqueeze(count_to(count), {1});
    const Value copies = cast(2 * bin <= length, x.dtype()) + cast(logical_and(bin > 0, 2 * bin < length), x.dtype());
    cosines = cosines * copies;
    sines = sines * copies;
  }
  std::vector<Value> parts{matmul(real, cosines), matmul(real, sines)};
  if (x.dim(-1) == 2) parts = {parts[0] - matmul(pick(x, -1, 1), sines), parts[1] + matmul(pick(x, -1, 1), cosines)};
  if (inverse && one_sided) parts.pop_back();
  return inverse ? stack(parts, -1) / cast(length, x.dtype()) : stack(parts, -1);
}

Results dft(const Call& in) {
  const Value x = widened(in.input(0));
  const Value axis = in.input_or(2, DType::kInt64, static_cast<double>(in.integer("axis", in.opset() < 20 ? 1 : -2)));
  const Value own_size = gather(shape_of(x), axis, 0);
  const bool to_real = in.flag("inverse") && in.flag("onesided");
  const Value length = in.has_input(1) ? in.input_or(1, DType::kInt64, 0) : to_real ? 2 * (own_size - 1) : own_size;
  // [before, after, axis, parts]
  const Value blocks = around_axis(x, axis);
  const Value rows =
      transpose(split_axis(blocks, 2, {size_of(blocks, 2) / size_of(x, -1), size_of(x, -1)}), {0, 2, 1, 3});
  const Value y = transpose(transform(rows, length, in.flag("onesided"), in.flag("inverse")), {0, 2, 1, 3});
  const Value shape = set_at_axes(shape_of(x), int_list(in.graph(), {axis, -1}), dims_of(y, {1, 3}));
  return cast(reshape(y, shape), in.input(0).dtype());
}

Results stft(const Call& in) {
  const Value signal = widened(in.input(0).rank() == 2 ? unsqueeze(in.input(0), {2}) : in.input(0));
  const Value step = in.input_or(1, DType::kInt64, 1);
  const Value length = in.has_input(3) ? in.input_or(3, DType::kInt64, 0) : size_of(in.input(2), 0);
  const Value grid = int_list(in.graph(), {(size_of(signal, 1) - length) / step + 1, length});
  Value frames = gather(signal, iota(grid, 0) * step + iota(grid, 1), 1);
  if (in.has_input(2)) frames = frames * unsqueeze(widened(in.input(2)), {1});
  return cast(transform(frames, length, in.flag("onesided", true), false), in.input(0).dtype());
}

Results mel_weight_matrix(const Call& in) {
  const auto number = [&](int index) { return exact(as_scalar(in.input(index))); };
  const auto mel = [](Value hertz) { return apply(Fn::kLog, {1 + hertz / 700}); };
  const Value points = number(0) + 2;
  const Value mels = mel(number(3)) + exact(count_to(points)) * (mel(number(4)) - mel(number(3))) / points;
  const Value edges = apply(Fn::kFloor, {(number(1) + 1) * 700 * apply(Fn::kExpm1, {mels}) / number(2)});
  const Value low = slice(edges, 0, 0, -2);
  const Value peak = slice(edges, 0, 1, -1);
  const Value high = slice(edges, 0, 2, kToEnd);
  const Value bin = unsqueeze(exact(count_to(cast(number(1), DType::kInt64) / 2 + 1)), {1});
  const Value slope = select(bin < peak, (bin - low) / maximum(peak - low, 1), (high - bin) / maximum(high - peak, 1));
  return cast(select(equal(bin, peak), 1, maximum(slope, 0)), output_type(in));
}

}  // namespace

Operators signal_operators() {
  constexpr std::string_view kQuadratic = "A matrix product, so time and memory grow with the square of the length.";
  return {
      {"BlackmanWindow", cosine_window(0.42, 0.5, 0.08)},
      {"HammingWindow", cosine_window(25.0 / 46, 21.0 / 46, 0)},
      {"HannWindow", cosine_window(0.5, 0.5, 0)},
      {"DFT", dft, kQuadratic},
      {"STFT", stft, kQuadratic},
      {"MelWeightMatrix", mel_weight_matrix},
  };
}

}  // namespace kiln::onnx
