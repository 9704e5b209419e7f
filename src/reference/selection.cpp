// Primitives that rank their input.
#include <array>

#include "reference/routines.h"
#include "reference/wide.h"

namespace kiln::reference {
namespace {

template <class W>
struct Candidate {
  W value;
  std::int64_t index;
};

// A NaN counts as the largest value, and the lower index wins a tie.
template <class W>
auto ranking(bool largest) {
  return [largest](const Candidate<W>& a, const Candidate<W>& b) {
    const auto above = [](W x, W y) { return x > y || (scalar::is_nan(x) && !scalar::is_nan(y)); };
    if (above(a.value, b.value)) return largest;
    if (above(b.value, a.value)) return !largest;
    return a.index < b.index;
  };
}

using Box = std::array<float, 4>;

}  // namespace

Routine routine_for(const op::TopK& top, const Signature& signature) {
  const std::int64_t length = signature.shape(0).back();
  const std::int64_t k = signature.result().shape.back();
  return with_wide(signature.result().dtype, [&]<class W>(Wide<W> elements) {
    const auto rank_row = [=](const Buffers& buffers, std::int64_t row) {
      auto* const candidates = static_cast<Candidate<W>*>(buffers.scratch);
      for (std::int64_t i = 0; i < length; ++i)
        candidates[i] = {elements.load(buffers.operands[0], row * length + i), i};
      std::partial_sort(candidates, candidates + k, candidates + length, ranking<W>(top.largest));
      for (std::int64_t i = 0; i < k; ++i) {
        elements.store(buffers.results[0], row * k + i, candidates[i].value);
        static_cast<std::int64_t*>(buffers.results[1])[row * k + i] = candidates[i].index;
      }
    };
    return for_each_task(signature.operands[0].size() / length, 4 * length, length * sizeof(Candidate<W>), rank_row);
  });
}

// A task is one class of one image.
Routine routine_for(const op::NonMaxSuppression& /*suppression*/, const Signature& signature) {
  const std::int64_t classes = signature.shape(1)[1];
  const std::int64_t count = signature.shape(1)[2];
  const std::int64_t limit = signature.result().shape.back();
  const bool shared_boxes = signature.shape(0)[1] == 1;
  const auto loader = [&](std::size_t operand) {
    return [operand, load = wide<double>(signature.operands[operand].dtype()).load](
               const Buffers& buffers, std::int64_t i) { return load(buffers.operands[operand], i); };
  };
  const auto suppress = [=, corner = loader(0), score = loader(1), iou_threshold = loader(3),
                         score_threshold = loader(4)](const Buffers& buffers, std::int64_t task) {
    auto* const first = static_cast<Candidate<double>*>(buffers.scratch);
    auto* const kept_boxes = reinterpret_cast<Box*>(first + count);
    auto* last = first;
    const double least_score = score_threshold(buffers, 0);
    for (std::int64_t i = 0; i < count; ++i) {
      const double value = score(buffers, task * count + i);
      if (value > least_score) *last++ = {value, i};
    }
    std::sort(first, last, ranking<double>(true));

    std::int64_t* const result = static_cast<std::int64_t*>(buffers.results[0]) + task * limit;
    const std::int64_t first_box = (shared_boxes ? task / classes : task) * count;
    const double most_overlap = iou_threshold(buffers, 0);
    std::int64_t kept = 0;
    for (const auto* candidate = first; candidate != last && kept < limit; ++candidate) {
      Box box;
      for (int i = 0; i < 4; ++i) box[i] = static_cast<float>(corner(buffers, (first_box + candidate->index) * 4 + i));
      const auto overlaps = [&](const Box& other) {
        return scalar::box_overlap(box.data(), other.data()) > most_overlap;
      };
      if (std::any_of(kept_boxes, kept_boxes + kept, overlaps)) continue;
      kept_boxes[kept] = box;
      result[kept++] = candidate->index;
    }
    std::fill(result + kept, result + limit, -1);
  };
  return for_each_task(signature.shape(1)[0] * classes, 8 * count,
                       count * sizeof(Candidate<double>) + limit * sizeof(Box), suppress);
}

}  // namespace kiln::reference
