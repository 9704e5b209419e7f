#include <cmath>
#include <limits>

#include "import/common/tf_boxes.h"
#include "import/onnx/call.h"

namespace kiln::onnx {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

Value first_pair(Value boxes) { return slice(boxes, -1, 0, 2); }
Value second_pair(Value boxes) { return slice(boxes, -1, 2, 4); }
Value corners_of(Value centre, Value size) { return concat({centre - size / 2, centre + size / 2}, -1); }

Results non_max_suppression(const Call& in) {
  Value boxes = in.input(0);
  if (in.flag("center_point_box")) boxes = corners_of(first_pair(boxes), second_pair(boxes));
  const Value kept = apply(op::NonMaxSuppression{},
                           {unsqueeze(boxes, {1}), in.input(1), folded(maximum(in.input_or(2, DType::kInt64, 0), 0)),
                            in.input_or(3, DType::kFloat32, 0), in.input_or(4, DType::kFloat32, -kInfinity)});
  const Value places = apply(op::NonZero{}, {kept >= 0});
  return concat({first_pair(places), unsqueeze(apply(op::GatherNd{}, {kept, places}), {1})}, 1);
}

// [batch, n, classes], with no score for the background class.
Value foreground_scores(Value scores, std::int64_t background) {
  if (background < 0) return scores;
  return select(equal(count_to(size_of(scores, 2)), background), lowest_like(scores), scores);
}

Value trt_scores(const Call& in) {
  const Value scores = cast(in.input(1), DType::kFloat32);
  return scores.rank() == 4 ? squeeze(scores, {3}) : scores;
}

Value with_class_axis(Value boxes) { return cast(boxes.rank() == 3 ? unsqueeze(boxes, {2}) : boxes, DType::kFloat32); }

tf::Detections suppress(Value boxes, Value scores, std::int64_t count, double iou_threshold, double score_threshold) {
  const Value limit = as_scalar(ints(*boxes.graph, {count}));
  return tf::combined_non_max_suppression(
      boxes, scores,
      {limit, limit, scalar_like(scores, iou_threshold), scalar_like(scores, score_threshold), false, false});
}

Value is_detection(const tf::Detections& found) {
  return count_to(size_of(found.scores, 1)) < unsqueeze(cast(found.count, DType::kInt64), {1});
}

Value efficient_nms_boxes(const Call& in) {
  const Value boxes = with_class_axis(in.input(0));
  if (!in.flag("box_coding")) return in.has_input(2) ? boxes + with_class_axis(in.input(2)) : boxes;
  if (!in.has_input(2)) return corners_of(first_pair(boxes), second_pair(boxes));
  const Value anchors = with_class_axis(in.input(2));
  return corners_of(first_pair(boxes) * second_pair(anchors) + first_pair(anchors),
                    apply(Fn::kExp, {second_pair(boxes)}) * second_pair(anchors));
}

Results efficient_nms(const Call& in) {
  const Value boxes = efficient_nms_boxes(in);
  const Value scores =
      foreground_scores(in.flag("score_activation") ? apply(Fn::kSigmoid, {trt_scores(in)}) : trt_scores(in),
                        in.integer("background_class", -1));
  // The plugin's thresholds include equality, and the primitive's do not.
  const auto just_below = [&](std::string_view name) {
    return std::nextafter(static_cast<float>(in.real(name)), -kInfinity);
  };
  const auto run = [&](Value candidates, Value their_scores) {
    return suppress(candidates, their_scores, in.integer("max_output_boxes"), just_below("iou_threshold"),
                    just_below("score_threshold"));
  };
  tf::Detections found;
  if (!in.flag("class_agnostic")) {
    found = run(boxes, scores);
  } else {
    // One class, in which a box of several classes meets itself.
    const bool shared = boxes.dim(2) == 1;
    const Value flat_scores =
        shared ? reduce(op::Reduce::Kind::kMax, scores, {2}, true) : unsqueeze(merge_axes(scores, 1, 3), {2});
    const Value classes =
        shared ? reduce(op::Reduce::Kind::kArgMax, scores, {2}, false) : merge_axes(iota(shape_of(scores), 2), 1, 3);
    found = run(unsqueeze(merge_axes(boxes, 1, 3), {2}), flat_scores);
    found.classes = select(is_detection(found), gather_elements(classes, found.indices, 1), 0);
  }
  const DType dtype = in.input(0).dtype();
  return std::vector{unsqueeze(found.count, {1}), cast(found.boxes, dtype), cast(found.scores, dtype),
                     cast(found.classes, DType::kInt32)};
}

// Only the topK best candidates of each class take part.
Value best_of_each_class(Value scores, std::int64_t count) {
  if (count <= 0 || (scores.dim(1) != kUnknown && scores.dim(1) <= count)) return scores;
  const std::vector<Value> best = top_k(scores, minimum(size_of(scores, 1), count), 1);
  const Value last_score = slice(best[0], 1, -1, kToEnd);
  const Value is_early = iota(shape_of(scores), 1) <= slice(best[1], 1, -1, kToEnd);
  return select(logical_or(scores > last_score, logical_and(equal(scores, last_score), is_early)), scores,
                lowest_like(scores));
}

Results batched_nms(const Call& in) {
  const Value given = with_class_axis(in.input(0));
  const Value scores =
      best_of_each_class(foreground_scores(trt_scores(in), in.integer("backgroundLabelId", -1)), in.integer("topK"));
  // In pixels, a box includes its far edges.
  const bool inclusive = !in.flag("isNormalized", true) && in.flag("caffeSemantics", true);
  const Value measured =
      inclusive
          ? concat({minimum(first_pair(given), second_pair(given)), maximum(first_pair(given), second_pair(given)) + 1},
                   -1)
          : given;
  const tf::Detections found =
      suppress(measured, scores, in.integer("keepTopK"), in.real("iouThreshold"), in.real("scoreThreshold"));
  const Value column = minimum(cast(found.classes, DType::kInt64), size_of(given, 2) - 1);
  Value boxes = gather_nd(given, stack({found.indices, column}, -1), 1);
  if (in.flag("clipBoxes", true)) boxes = clamp(boxes, 0, 1);
  const DType dtype = in.input(0).dtype();
  return std::vector{in.type() == "BatchedNMS_TRT" ? found.count : unsqueeze(found.count, {1}),
                     cast(select(unsqueeze(is_detection(found), {2}), boxes, 0), dtype), cast(found.scores, dtype),
                     cast(select(is_detection(found), found.classes, -1), dtype)};
}

}  // namespace

Operators detection_operators() {
  return {
      {"NonMaxSuppression", non_max_suppression},
      {"BatchedNMS_TRT", batched_nms},
      {"BatchedNMSDynamic_TRT", batched_nms},
      {"EfficientNMS_TRT", efficient_nms, "Considers every candidate, where TensorRT stops at a few thousand."},
  };
}

}  // namespace kiln::onnx
