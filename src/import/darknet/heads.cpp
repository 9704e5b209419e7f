// Turns the raw output of a detector's last convolution into boxes.
#include <fmt/format.h>

#include <numeric>

#include "import/common/arrange.h"
#include "import/common/constants.h"
#include "import/common/problems.h"
#include "import/darknet/layers.h"

namespace kiln::darknet {
namespace {

Value sigmoid(Value x) { return apply(Fn::kSigmoid, {x}); }
Value width_and_height(Value image) { return cast(dims_of(image, {3, 2}), DType::kFloat32); }

// The tensors here are [batch, row, column, anchor, entries].
class Head {
 public:
  explicit Head(const Layer& layer) : x_(layer.inputs[0]) {
    const Section& section = layer.section;
    const std::int64_t total = section.positive("num", 1);
    const std::vector<double> all = section.numbers("anchors");
    require(std::ssize(all) >= 2 * total, fmt::format("anchors must list num={} pairs", total));
    Ints mask(total);
    std::iota(mask.begin(), mask.end(), 0);
    if (section.kind == "yolo" && section.has("mask")) mask = section.integers("mask");
    std::vector<double> sizes;
    for (const std::int64_t index : mask) {
      require(index >= 0 && index < total, fmt::format("mask picks anchor {}, but num is {}", index, total));
      sizes.insert(sizes.end(), {all[2 * index], all[2 * index + 1]});
    }
    anchors = floats(*x_.graph, {std::ssize(mask), 2}, sizes);

    const std::int64_t classes = section.positive("classes", 20);
    if (x_.dim(1) != std::ssize(mask) * (5 + classes)) {
      throw Error(fmt::format("{} anchors and classes={} need filters={} in the layer before, not {}", mask.size(),
                              classes, std::ssize(mask) * (5 + classes), x_.dim(1)));
    }
    raw_ = split_axis(channels_last(x_), 3, {static_cast<double>(mask.size()), static_cast<double>(5 + classes)});
  }

  Value entries(std::int64_t first, std::int64_t end = kToEnd) const { return slice(raw_, 4, first, end); }
  Value grid() const { return width_and_height(x_); }

  // `offsets` are the centres' places within their cells.
  Value boxes(Value offsets, Value sizes, Value scores) const {
    const Value shape = int_list(*x_.graph, {size_of(x_, 2), size_of(x_, 3), 1, 1});
    const Value cells = cast(concat({iota(shape, 1), iota(shape, 0)}, 3), DType::kFloat32);
    return merge_axes(concat({(offsets + cells) / grid(), sizes, scores}, 4), 1, 4);
  }

  Value anchors;

 private:
  Value x_;
  Value raw_;
};

}  // namespace

Value yolo(const Layer& layer) {
  const Head head(layer);
  // With new_coords, the convolution has applied the logistic function already.
  const bool squashed = layer.section.integer("new_coords", 0) != 0;
  const auto squash = [&](Value x) { return squashed ? x : sigmoid(x); };
  const double stretch = layer.section.number("scale_x_y", 1);
  const Value size = head.entries(2, 4);
  const Value growth = squashed ? size * size * 4 : apply(Fn::kExp, {size});
  return head.boxes(squash(head.entries(0, 2)) * stretch - (stretch - 1) / 2,
                    growth * (head.anchors / width_and_height(layer.inputs[1])), squash(head.entries(4)));
}

Value region(const Layer& layer) {
  layer.section.require_off({"classfix", "log", "sqrt"});
  require(layer.section.integer("coords", 4) == 4, "coords must be 4");
  require(layer.section.integer("softmax", 0) != 0, "it needs softmax=1, as the forks of Darknet disagree without it");
  const Head head(layer);
  return head.boxes(sigmoid(head.entries(0, 2)), apply(Fn::kExp, {head.entries(2, 4)}) * (head.anchors / head.grid()),
                    concat({sigmoid(head.entries(4, 5)), softmax(head.entries(5), 4)}, 4));
}

}  // namespace kiln::darknet
