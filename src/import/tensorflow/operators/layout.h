// What the operators on images have in common.
#pragma once

#include <functional>

#include "import/tensorflow/call.h"

namespace kiln::tensorflow {

// Where a node's data_format puts the channels.
class Layout {
 public:
  explicit Layout(const Call& call);

  bool is_channels_first() const { return is_channels_first_; }
  Value enter(Value x) const { return is_channels_first_ ? channels_last(x) : x; }
  Value leave(Value x) const { return is_channels_first_ ? channels_first(x) : x; }
  std::int64_t first_spatial_axis() const { return is_channels_first_ ? 2 : 1; }
  // The spatial axes' entries of a list with one for each axis. The others must be `neutral`.
  Ints spatial(const Ints& entries, std::string_view what, std::int64_t neutral = 1) const;

 private:
  bool is_channels_first_;
};

// `result`, which is `step` of the call's first input. If that input is in blocks, and the step leaves `block` for its
// axes, the result can still be had without them.
Item keep_blocks(const Call& call, Value result, Ints block, const std::function<Value(Value)>& step);

// The block sizes of the call's first input: all 1 unless it comes from SpaceToBatchND.
Ints block_of(const Call& call);

}  // namespace kiln::tensorflow
