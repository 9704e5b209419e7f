#include "import/tensorflow/operators/layout.h"

#include <fmt/format.h>

#include "import/common/problems.h"

namespace kiln::tensorflow {

Layout::Layout(const Call& call)
    : is_channels_first_(choose<bool>("data_format", call.attributes.text("data_format", "NHWC"),
                                      {{"NHWC", false}, {"NDHWC", false}, {"NCHW", true}, {"NCDHW", true}})) {}

Ints Layout::spatial(const Ints& entries, std::string_view what, std::int64_t neutral) const {
  if (entries.size() < 3 || entries[0] != neutral || (is_channels_first_ ? entries[1] : entries.back()) != neutral) {
    throw Unsupported(fmt::format("the {} {} are not supported", what, to_string(entries)),
                      fmt::format("an entry for each axis, with {} for the batch and the channels", neutral));
  }
  const auto first = entries.begin() + first_spatial_axis();
  return {first, first + std::ssize(entries) - 2};
}

Item keep_blocks(const Call& call, Value result, Ints block, const std::function<Value(Value)>& step) {
  constexpr int kMostSteps = 4;  // ExpandDims, the convolution, Squeeze and BiasAdd.
  const auto* blocked = std::get_if<Blocked>(&call.item(0));
  if (blocked == nullptr || blocked->steps == kMostSteps) return result;
  return Blocked{result, std::move(block),
                 [step, before = blocked->unblocked](Value crops) { return step(before(crops)); }, blocked->steps + 1};
}

Ints block_of(const Call& call) {
  const auto* blocked = std::get_if<Blocked>(&call.item(0));
  return blocked != nullptr ? blocked->block : Ints(call.input(0).rank(), 1);
}

}  // namespace kiln::tensorflow
