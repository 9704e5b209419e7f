#include "import/common/windows.h"

#include <fmt/format.h>

#include <algorithm>

#include "import/common/arrange.h"
#include "import/common/problems.h"

namespace kiln {

void check_window(const Window& window, Value x) {
  constexpr std::int64_t kLargest = std::int64_t{1} << 30;  // The product of two stays in range.
  if (window.rank() != x.rank() - 2 || window.rank() == 0) {
    throw Error(fmt::format("a window of {} axes does not fit an input of {}", window.rank(), x.rank()));
  }
  const auto check = [&](const Ints& list, std::int64_t least, std::string_view what) {
    const bool in_range = std::ranges::all_of(list, [&](std::int64_t n) { return n >= least && n <= kLargest; });
    if (std::ssize(list) != window.rank() || !in_range) {
      throw Error(fmt::format("{} is not a valid {} for {} spatial axes", to_string(list), what, window.rank()));
    }
  };
  check(window.size, 1, "window size");
  check(window.strides, 1, "stride");
  check(window.dilations, 1, "dilation");
  check(window.before, -kLargest, "padding");
  check(window.after, -kLargest, "padding");
}

void crop_transposed(Window& window, int axis, std::int64_t total) {
  window.padding = Window::Padding::kExplicit;
  window.before[axis] = std::max<std::int64_t>(total, 0) / 2;
  window.after[axis] = total - window.before[axis];
}

void pad_transposed_same(Window& window) {
  for (int axis = 0; axis < window.rank(); ++axis) {
    crop_transposed(window, axis, window.span(axis) - window.strides[axis]);
  }
}

Value filter_from_hwio(Value filter) { return move_axis(filter, -1, 0); }

Value filter_from_depthwise(Value filter) {
  return filter_from_hwio(unsqueeze(merge_axes(filter, filter.rank() - 2, filter.rank()), {-2}));
}

Value filter_from_hwoi(Value filter) { return move_axis(filter, -2, 0); }

Value resize_to(Value x, const op::Resize& how, Value sizes) {
  const Value scales = constant(*x.graph, filled({DType::kFloat32, {std::ssize(how.axes)}}, 0));
  return apply(how, {x, int_list(*x.graph, {sizes}), scales});
}

}  // namespace kiln
