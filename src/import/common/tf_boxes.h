// TensorFlow's forms of non-maximum suppression. Limits are integer scalars and thresholds floating-point scalars.
#pragma once

#include "graph/builder.h"

namespace kiln::tf {

// Each has a row per detection, best first, then zeros.
struct Detections {
  Value boxes;    // [batch, total, 4]
  Value scores;   // [batch, total]
  Value classes;  // float32[batch, total]
  Value count;    // int32[batch]
  Value indices;  // int64[batch, total]: which of the n boxes.
};

struct CombinedSuppression {
  Value per_class;
  Value total;
  Value iou_threshold;
  Value score_threshold;
  bool pad_per_class = false;  // The total is at most per_class times the number of classes.
  bool clip_boxes = true;      // To [0, 1], after the suppression.
};

// tf.image.combined_non_max_suppression. boxes: [batch, n, 1 or classes, 4]; scores: [batch, n, classes].
Detections combined_non_max_suppression(Value boxes, Value scores, const CombinedSuppression& settings);

// Each has `limit` entries, of which those past the first `count` are zeros.
struct Selection {
  Value indices;  // int32
  Value scores;
  Value count;  // int32 scalar
};

// boxes: [n, 4]; scores: [n]. In the soft form, an overlap lowers a score by exp(-overlap^2 / (2 * sigma)).
Selection non_max_suppression(Value boxes, Value scores, Value limit, Value iou_threshold, Value score_threshold);
Selection soft_non_max_suppression(Value boxes, Value scores, Value limit, Value iou_threshold, Value score_threshold,
                                   double sigma);

// The same without the zeros, so with a shape that depends on the data.
Selection without_padding(const Selection& selection);

}  // namespace kiln::tf
