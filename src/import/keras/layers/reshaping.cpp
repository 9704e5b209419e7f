#include <algorithm>

#include "import/common/tf_resize.h"
#include "import/common/windows.h"
#include "import/keras/call.h"

namespace kiln::keras {
namespace {

Object reshape_layer(Call& in) {
  const Value x = in.input();
  Ints target = in["target_shape"].integers();
  // Working a -1 out here keeps it known when only the batch size is free.
  std::vector<Operand> sizes{size_of(x, 0)};
  Shape stated = target;
  std::erase(stated, -1);
  require(target.size() - stated.size() <= 1 && is_static(stated), "target_shape may hold one -1");
  const Value rest = product_of_sizes(x, 1, x.rank()) / element_count(stated);
  for (const std::int64_t size : target) sizes.push_back(size == -1 ? Operand(rest) : Operand(size));
  return reshape_to(x, sizes);
}

Object permute(Call& in) {
  Ints order = in["dims"].integers();
  order.insert(order.begin(), 0);
  return transpose(in.input(), order);
}

// n, (before, after) for one spatial axis, or either of those for each spatial axis.
std::pair<Ints, Ints> amounts_of(const Object& setting, Value x) {
  const int spatial = x.rank() - 2;
  require(spatial >= 1, "the input has no spatial axis");
  Ints before(x.rank(), 0);
  Ints after(x.rank(), 0);
  for (int axis = 0; axis < spatial; ++axis) {
    const bool per_axis = setting.as<Object::List>() != nullptr && (spatial > 1 || setting.list().size() == 1);
    const Ints pair = (per_axis ? setting.at(axis) : setting).integers(2);
    before[axis + 1] = pair[0];
    after[axis + 1] = pair[1];
  }
  return {before, after};
}

Object zero_padding(Call& in) {
  const Value x = in.image();
  const auto [before, after] = amounts_of(in["padding"], x);
  return in.as_given(pad(x, before, after));
}

Object cropping(Call& in) {
  Value x = in.image();
  const auto [before, after] = amounts_of(in["cropping"], x);
  for (int axis = 1; axis < x.rank() - 1; ++axis) {
    if (before[axis] != 0 || after[axis] != 0)
      x = slice(x, axis, before[axis], after[axis] == 0 ? kToEnd : -after[axis]);
  }
  return in.as_given(x);
}

Object up_sampling(Call& in) {
  const Value x = in.image();
  require(x.rank() >= 3, "the input has no spatial axis");
  const Value sizes = sizes_of(x, 1, x.rank() - 1) * ints(in.graph(), in["size"].integers(x.rank() - 2));
  const std::string method = in["interpolation"].text("nearest");
  if (method == "nearest") return in.as_given(resize_to(x, {.axes = axis_range(1, x.rank() - 1)}, sizes));
  if (in.context().has_legacy_resize) return in.as_given(tf::resize_bilinear(x, sizes, tf::ResizeGrid::kLegacy));
  return in.as_given(cast(tf::resize(x, sizes, method), x.dtype()));
}

}  // namespace

Rules reshaping_layers() {
  return {
      {"Cropping1D Cropping2D Cropping3D", cropping},
      {"Flatten", [](Call& in) { return merge_axes(in.image(), 1, in.input().rank()); }},
      {"Permute", permute},
      {"RepeatVector",
       [](Call& in) { return broadcast(unsqueeze(in.input(), {1}), ints(in.graph(), {in["n"].integer(), 1})); }},
      {"Reshape", reshape_layer},
      {"UpSampling1D UpSampling2D UpSampling3D", up_sampling},
      {"ZeroPadding1D ZeroPadding2D ZeroPadding3D", zero_padding},
  };
}

}  // namespace kiln::keras
