// Convolution, pooling and matrix multiplication.
#include "graph/geometry.h"
#include "reference/routines.h"
#include "reference/strided_copy.h"
#include "reference/wide.h"

namespace kiln::reference {
namespace {

struct Tap {
  std::int64_t index;  // Within the window.
  std::int64_t pixel;  // Of the input, counting through the batch.
};

// Finds the input pixels that an output pixel's window covers.
class WindowWalk {
 public:
  struct Cover {
    std::span<const Tap> taps;      // Those that fall on the input.
    std::int64_t with_padding = 0;  // How many fall on the input or its padding.
  };

  WindowWalk(const Window& window, const Signature& signature, bool transposed)
      : window_(explicit_window(window, signature.shape(0))),
        input_(signature.shape(0)),
        output_(signature.result().shape),
        transposed_(transposed),
        size_(element_count(window_.size)) {}

  std::int64_t size() const { return size_; }
  std::int64_t output_pixels() const { return extent_of(output_, 0, output_.size() - 1); }
  std::size_t scratch_bytes() const { return size_ * sizeof(Tap); }

  Cover cover(std::int64_t output_pixel, void* scratch) const {
    Cover cover;
    Tap* const taps = static_cast<Tap*>(scratch);
    for (std::int64_t index = 0; index < size_; ++index) {
      std::int64_t pixel_rest = output_pixel;
      std::int64_t tap_rest = index;
      std::int64_t pixel = 0;
      std::int64_t stride = 1;
      bool on_input = true;
      bool on_padded_input = true;
      for (int axis = window_.rank() - 1; axis >= 0; --axis) {
        const std::int64_t extent = input_[axis + 1];
        const std::int64_t cell = source(axis, pixel_rest % output_[axis + 1], tap_rest % window_.size[axis]);
        on_input = on_input && cell >= 0 && cell < extent;
        on_padded_input = on_padded_input && cell < extent + window_.after[axis];
        if (on_input) pixel += cell * stride;
        stride *= extent;
        pixel_rest /= output_[axis + 1];
        tap_rest /= window_.size[axis];
      }
      cover.with_padding += on_padded_input;
      if (!on_input) continue;
      taps[cover.taps.size()] = {index, pixel_rest * stride + pixel};
      cover.taps = {taps, cover.taps.size() + 1};
    }
    return cover;
  }

 private:
  std::int64_t source(int axis, std::int64_t output, std::int64_t tap) const {
    const std::int64_t reach = tap * window_.dilations[axis] - window_.before[axis];
    const std::int64_t stride = window_.strides[axis];
    if (!transposed_) return output * stride + reach;
    return (output - reach) % stride == 0 ? (output - reach) / stride : -1;
  }

  Window window_;
  Shape input_;
  Shape output_;
  bool transposed_;
  std::int64_t size_;
};

Routine convolution(const WindowWalk& walk, std::int64_t groups, const Signature& signature) {
  const std::int64_t channels = signature.shape(0).back();
  const std::int64_t filters = signature.result().shape.back();
  const std::int64_t depth = channels / groups;
  return with_wide(signature.result().dtype, [&](auto elements) {
    const auto output_pixel = [=](const Buffers& buffers, std::int64_t pixel) {
      const std::span<const Tap> taps = walk.cover(pixel, buffers.scratch).taps;
      for (std::int64_t filter = 0; filter < filters; ++filter) {
        const std::int64_t first_channel = filter / (filters / groups) * depth;
        auto sum = elements.load(buffers.operands[2], filter);
        for (const Tap& tap : taps) {
          sum =
              scalar::add(sum, elements.dot(buffers.operands[0], tap.pixel * channels + first_channel,
                                            buffers.operands[1], (filter * walk.size() + tap.index) * depth, 1, depth));
        }
        elements.store(buffers.results[0], pixel * filters + filter, sum);
      }
    };
    return for_each_task(walk.output_pixels(), signature.operands[1].size(), walk.scratch_bytes(), output_pixel);
  });
}

}  // namespace

Routine routine_for(const op::Conv& conv, const Signature& signature) {
  return convolution({conv.window, signature, false}, conv.groups, signature);
}

Routine routine_for(const op::ConvTranspose& conv, const Signature& signature) {
  return convolution({conv.window, signature, true}, conv.groups, signature);
}

Routine routine_for(const op::Pool& pool, const Signature& signature) {
  using enum op::Pool::Kind;
  const WindowWalk walk(pool.window, signature, false);
  const std::int64_t channels = signature.shape(0).back();
  return with_wide(signature.result().dtype, [&]<class W>(Wide<W> elements) {
    const auto output_pixel = [=, kind = pool.kind](const Buffers& buffers, std::int64_t pixel) {
      const WindowWalk::Cover cover = walk.cover(pixel, buffers.scratch);
      const auto count = static_cast<W>(kind == kMean ? std::ssize(cover.taps) : cover.with_padding);
      for (std::int64_t channel = 0; channel < channels; ++channel) {
        W total = kind == kMax ? elements.lowest : 0;
        for (const Tap& tap : cover.taps) {
          const W x = elements.load(buffers.operands[0], tap.pixel * channels + channel);
          total = kind == kMax ? scalar::max(total, x) : scalar::add(total, x);
        }
        elements.store(buffers.results[0], pixel * channels + channel,
                       kind == kMax ? total : scalar::div(total, count));
      }
    };
    return for_each_task(walk.output_pixels(), walk.size() * channels, walk.scratch_bytes(), output_pixel);
  });
}

// A task is a row of the result.
Routine routine_for(const op::MatMul& /*matmul*/, const Signature& signature) {
  const Shape& shape = signature.result().shape;
  const std::size_t row_axis = shape.size() - 2;
  const std::int64_t columns = shape.back();
  const std::int64_t depth = signature.shape(0).back();
  const Ints a_strides = broadcast_strides(signature.shape(0), shape);
  Ints b_strides = broadcast_strides(signature.shape(1), shape);
  b_strides[row_axis] = 0;
  return with_wide(signature.result().dtype, [&](auto elements) {
    const auto output_row = [=](const Buffers& buffers, std::int64_t row) {
      std::int64_t a = 0;
      std::int64_t b = 0;
      std::int64_t rest = row;
      for (std::size_t axis = row_axis + 1; axis-- > 0; rest /= shape[axis]) {
        a += rest % shape[axis] * a_strides[axis];
        b += rest % shape[axis] * b_strides[axis];
      }
      for (std::int64_t column = 0; column < columns; ++column) {
        elements.store(buffers.results[0], row * columns + column,
                       elements.dot(buffers.operands[0], a, buffers.operands[1], b + column, columns, depth));
      }
    };
    return for_each_task(extent_of(shape, 0, row_axis + 1), columns * depth, 0, output_row);
  });
}

}  // namespace kiln::reference
