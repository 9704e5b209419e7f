// Primitives that run along axes.
#include "reference/routines.h"
#include "reference/wide.h"

namespace kiln::reference {
namespace {

using Kind = op::Reduce::Kind;

// Some of a tensor's axes, as a list of cells.
class AxisSet {
 public:
  void add(std::int64_t size, std::int64_t stride) {
    count_ *= size;
    if (!axes_.empty() && axes_.back().second == size * stride) {
      axes_.back() = {axes_.back().first * size, stride};
    } else {
      axes_.emplace_back(size, stride);
    }
  }
  std::int64_t count() const { return count_; }
  std::int64_t offset(std::int64_t cell) const {
    if (axes_.size() == 1) return cell * axes_[0].second;
    std::int64_t offset = 0;
    for (auto axis = axes_.rbegin(); cell != 0; cell /= axis->first, ++axis)
      offset += cell % axis->first * axis->second;
    return offset;
  }

 private:
  std::vector<std::pair<std::int64_t, std::int64_t>> axes_;
  std::int64_t count_ = 1;
};

template <class W, class Element>
W reduced(Kind kind, const Wide<W>& elements, std::int64_t count, Element element) {
  const auto fold = [&](W total, W (*combine)(W, W)) {
    for (std::int64_t i = 0; i < count; ++i) total = combine(total, element(i));
    return total;
  };
  if (kind == Kind::kMin) return fold(elements.highest, scalar::min<W>);
  if (kind == Kind::kMax) return fold(elements.lowest, scalar::max<W>);
  if (kind == Kind::kProduct) return fold(1, scalar::mul<W>);
  const W sum = fold(0, scalar::add<W>);
  return kind == Kind::kMean ? scalar::div(sum, static_cast<W>(count)) : sum;
}

// A NaN wins, as it does a minimum or a maximum.
template <class Element>
std::int64_t best_index(bool largest, std::int64_t count, Element element) {
  std::int64_t best = 0;
  for (std::int64_t i = 1; i < count && !scalar::is_nan(element(best)); ++i) {
    const auto x = element(i);
    if (scalar::is_nan(x) || (largest ? x > element(best) : x < element(best))) best = i;
  }
  return best;
}

}  // namespace

Routine routine_for(const op::Reduce& reduce, const Signature& signature) {
  const Shape& shape = signature.shape(0);
  const Ints strides = dense_strides(shape);
  AxisSet kept;
  AxisSet folded;
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    (std::ranges::count(reduce.axes, axis) != 0 ? folded : kept).add(shape[axis], strides[axis]);
  }
  return with_wide(signature.operands[0].dtype(), [&, kind = reduce.kind](auto elements) {
    return for_each_task(kept.count(), folded.count(), 0, [=](const Buffers& buffers, std::int64_t cell) {
      const std::int64_t start = kept.offset(cell);
      const auto element = [&](std::int64_t i) { return elements.load(buffers.operands[0], start + folded.offset(i)); };
      if (kind == Kind::kArgMin || kind == Kind::kArgMax) {
        static_cast<std::int64_t*>(buffers.results[0])[cell] =
            best_index(kind == Kind::kArgMax, folded.count(), element);
      } else {
        elements.store(buffers.results[0], cell, reduced(kind, elements, folded.count(), element));
      }
    });
  });
}

Routine routine_for(const op::Softmax& softmax, const Signature& signature) {
  const Lines lines(signature.shape(0), softmax.axis);
  const Wide<double> elements = wide<double>(signature.result().dtype);
  return for_each_task(lines.count, 3 * lines.length, 0, [=](const Buffers& buffers, std::int64_t line) {
    const std::int64_t start = lines.start(line);
    const auto element = [&](std::int64_t i) { return elements.load(buffers.operands[0], start + i * lines.stride); };
    const double peak = reduced(Kind::kMax, elements, lines.length, element);
    const auto power = [&](std::int64_t i) { return scalar::exp(element(i) - peak); };
    const double sum = reduced(Kind::kSum, elements, lines.length, power);
    for (std::int64_t i = 0; i < lines.length; ++i) {
      elements.store(buffers.results[0], start + i * lines.stride,
                     softmax.logarithm ? element(i) - peak - scalar::log(sum) : power(i) / sum);
    }
  });
}

Routine routine_for(const op::Cumulate& cumulate, const Signature& signature) {
  const Lines lines(signature.shape(0), cumulate.axis);
  return with_wide(signature.result().dtype, [&]<class W>(Wide<W> elements) {
    return for_each_task(lines.count, lines.length, 0, [=](const Buffers& buffers, std::int64_t line) {
      W total = cumulate.product ? 1 : 0;
      for (std::int64_t i = 0; i < lines.length; ++i) {
        const std::int64_t at = lines.start(line) + (cumulate.reverse ? lines.length - 1 - i : i) * lines.stride;
        const W x = elements.load(buffers.operands[0], at);
        const W next = cumulate.product ? scalar::mul(total, x) : scalar::add(total, x);
        elements.store(buffers.results[0], at, cumulate.exclusive ? total : next);
        total = next;
      }
    });
  });
}

}  // namespace kiln::reference
