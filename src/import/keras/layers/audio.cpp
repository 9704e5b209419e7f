#include <algorithm>
#include <cmath>
#include <numbers>

#include "import/common/fourier.h"
#include "import/common/windows.h"
#include "import/keras/call.h"

namespace kiln::keras {
namespace {

constexpr double kEpsilon = 1e-7;  // keras.config.epsilon()

// signals: [..., time]. kernel: [frame length, 1, bins]. Returns [..., frames, bins].
Value filter_frames(Value signals, Value kernel, std::int64_t step, Window::Padding padding) {
  const Value rows = unsqueeze(merge_axes(signals, 0, signals.rank() - 1), {2});
  Window window = Window::unit({kernel.dim(0)});
  window.strides = {step};
  window.padding = padding;
  check_window(window, rows);
  return split_axis(conv(rows, filter_from_hwio(kernel), {}, window), 0, {sizes_of(signals, 0, signals.rank() - 1)});
}

Value spectrum_as(const std::string& mode, Value real, Value imaginary) {
  if (mode == "angle") return apply(Fn::kAtan2, {imaginary, real});
  if (mode == "stft") return concat({real, imaginary}, -1);
  const Value power = real * real + imaginary * imaginary;
  if (mode == "psd") {  // Each bin but the first and the last stands for its mirror image too.
    const Value bin = count_to(size_of(power, -1));
    return power * (1 + cast(logical_and(bin > 0, bin < size_of(power, -1) - 1), power.dtype()));
  }
  const Value magnitude = apply(Fn::kSqrt, {maximum(power, kEpsilon)});
  return choose<Value>("mode", mode, {{"magnitude", magnitude}, {"log", apply(Fn::kLog, {magnitude})}});
}

bool has_one_kernel(const Object& config) { return config["mode"].is("real") || config["mode"].is("imag"); }

// The window and the scaling are already in the kernels, which training may have changed.
Object stft_spectrogram(Call& in) {
  const Value x = in.real_input();
  require(x.rank() == 3, "the input must have a batch, a time and a channel axis");
  const Value signals = in.is_channels_first() ? x : channels_first(x);
  const std::int64_t step = in["frame_step"].integer(in["frame_length"].integer(256) / 2);
  const auto padding =
      choose<Window::Padding>("padding", in["padding"].text("valid"),
                              {{"valid", Window::Padding::kExplicit}, {"same", Window::Padding::kSameUpper}});
  Value y = filter_frames(signals, in.weight(), step, padding);  // [batch, channels, frames, bins]
  if (!has_one_kernel(*in.layer().config)) {
    y = spectrum_as(in["mode"].text("log"), y, filter_frames(signals, in.weight(), step, padding));
  }
  if (in["expand_dims"].flag()) return in.is_channels_first() ? y : channels_last(y);
  return in.as_given(merge_axes(transpose(y, {0, 2, 1, 3}), 2, 4));
}

Value positions(Graph& graph, std::int64_t count) {
  return cast(count_to(as_scalar(ints(graph, {count}))), DType::kFloat64);
}

// float64[fft_length], with the window in the middle.
Value frame_window(const Call& in, std::int64_t fft_length) {
  const Object& setting = in["window"];
  if (setting.is_none()) return fill(ints(in.graph(), {fft_length}), DType::kFloat64, 1);
  const std::int64_t length = in["sequence_length"].integer(fft_length);
  require(length > 1 && length <= fft_length, "sequence_length must be from 2 to fft_length");
  const auto level = choose<double>("window", setting.text(), {{"hann", 0.5}, {"hamming", 0.54}});
  // TensorFlow's periodic windows are symmetric when their length is odd.
  const Value angle = positions(in.graph(), length) * kTurn / (length - length % 2);
  const std::int64_t before = (fft_length - length) / 2;
  return pad(level - (1 - level) * apply(Fn::kCos, {angle}), {before}, {fft_length - length - before});
}

// float64[bins, mel bins]: triangles of equal width on the mel scale.
Value mel_filters(const Call& in, std::int64_t bins) {
  const std::int64_t count = in["num_mel_bins"].integer();
  const double nyquist = in["sampling_rate"].real() / 2;
  const double low = std::log1p(in["min_freq"].real() / 700);
  const double high = std::log1p(in["max_freq"].real(std::floor(nyquist)) / 700);
  require(count > 0 && low < high, "there must be mel bins, and min_freq must be below max_freq");
  const Value hertz = unsqueeze(positions(in.graph(), bins), {1}) * nyquist / (bins - 1);
  const Value place = (apply(Fn::kLog1p, {hertz / 700}) - low) / (high - low) * (count + 1);
  return select(hertz > 0, maximum(1 - apply(Fn::kAbs, {place - 1 - positions(in.graph(), count)}), 0), 0);
}

Value decibels(const Call& in, Value power) {
  const double least = in["min_power"].real(1e-10);
  const double reference = std::max(std::abs(in["ref_power"].real(1)), least);
  const Value level = apply(Fn::kLog, {maximum(power, least)}) * (10 / std::numbers::ln10) - 10 * std::log10(reference);
  return maximum(level,
                 reduce(op::Reduce::Kind::kMax, level, axis_range(0, level.rank()), true) - in["top_db"].real(80));
}

Object mel_spectrogram(Call& in) {
  const Value x = in.real_input();
  const std::int64_t length = in["fft_length"].integer();
  require(x.rank() > 0 && length > 1, "the input must have a time axis, and fft_length must be at least 2");
  const std::int64_t bins = length / 2 + 1;
  const Value batch = x.rank() == 1 ? unsqueeze(x, {0}) : x;
  Ints margins(batch.rank(), 0);
  margins.back() = length / 2;
  const Value signals = pad(batch, margins, margins, 0, op::Pad::Mode::kReflect);

  const Value points = as_scalar(ints(in.graph(), {length}));
  const auto [cosines, sines] = twiddles(points, points / 2 + 1, points, DType::kFloat64);
  const Value window = unsqueeze(frame_window(in, length), {1});
  const auto squared = [&](Value table) {
    const Value kernel = reshape(cast(table * window, x.dtype()), Shape{length, 1, bins});
    const Value part = filter_frames(signals, kernel, in["sequence_stride"].integer(), Window::Padding::kExplicit);
    return part * part;
  };
  const Value power = squared(cosines) + squared(sines);
  const double exponent = in["mag_exp"].real(2) / 2;
  const Value mel =
      matmul(exponent == 1 ? power : apply(Fn::kPow, {power, exponent}), cast(mel_filters(in, bins), x.dtype()));
  const Value y = swap_last_axes(in["power_to_db"].flag(true) ? decibels(in, mel) : mel);
  return x.rank() == 1 ? squeeze(y, {0}) : y;
}

}  // namespace

Rules audio_layers() {
  return {
      {"MelSpectrogram", mel_spectrogram, Mask::kOwn, nullptr,
       "With a window given by name, or none. As in Keras, `top_db` counts from the peak of the whole batch."},
      {"STFTSpectrogram", stft_spectrogram, Mask::kOwn,
       [](const Object& config) { return WeightGroups{{"", has_one_kernel(config) ? 1 : 2}}; }},
  };
}

}  // namespace kiln::keras
