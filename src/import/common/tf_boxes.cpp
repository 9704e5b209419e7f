#include "import/common/tf_boxes.h"

#include <fmt/format.h>

#include <limits>
#include <memory>

#include "import/common/arrange.h"
#include "import/common/tf_indexing.h"

namespace kiln::tf {
namespace {

using Kind = op::Reduce::Kind;
constexpr double kNoScore = -std::numeric_limits<double>::infinity();

Value as_scalar(Value x, DType dtype) { return reshape(cast(x, dtype), Shape{}); }

Value count_of(Value flags) { return reduce(Kind::kSum, cast(flags, DType::kInt32), {-1}, false); }

// Lengthens the last axis to at least `length`.
Value padded_to(Value x, Value length, double fill) {
  Graph& graph = *x.graph;
  const Value missing = apply(Fn::kRelu, {length - dims_of(x, {-1})});
  const Value after = concat({ints(graph, Ints(x.rank() - 1, 0)), missing}, 0);
  return apply(op::Pad{}, {x, ints(graph, Ints(x.rank(), 0)), after, scalar_constant(graph, x.dtype(), fill)});
}

// `kept` holds box numbers, then -1.
Selection selection_of(Value kept, Value scores, Value limit) {
  const Value length = reshape(limit, Shape{1});
  const auto fitted = [&](Value x) { return reshape(padded_to(x, limit, 0), length); };
  return {fitted(cast(apply(Fn::kRelu, {kept}), DType::kInt32)), fitted(select(kept >= 0, scores, 0)),
          count_of(kept >= 0)};
}

void require_one_image(Value boxes, Value scores) {
  if (boxes.rank() != 2 || scores.rank() != 1) {
    throw Error(fmt::format("the boxes and scores must be [n, 4] and [n], not {} and {}", to_string(boxes.type()),
                            to_string(scores.type())));
  }
}

// The intersection over union of box `index` with each of the boxes.
Value overlaps_with(Value boxes, Value index) {
  const Value low = apply(Fn::kMin, {slice(boxes, 1, 0, 2), slice(boxes, 1, 2, 4)});
  const Value high = apply(Fn::kMax, {slice(boxes, 1, 0, 2), slice(boxes, 1, 2, 4)});
  const Value areas = reduce(Kind::kProduct, high - low, {1}, false);
  const Value sides = apply(Fn::kMin, {high, gather(high, index, 0)}) - apply(Fn::kMax, {low, gather(low, index, 0)});
  const Value shared = reduce(Kind::kProduct, apply(Fn::kRelu, {sides}), {1}, false);
  return select(shared > 0, shared / (areas + gather(areas, index, 0) - shared), 0);
}

// A loop's body that keeps the best box left, and lowers the scores of the others.
Subgraph soft_suppression_step(Value all_boxes, Value all_scores, double sigma) {
  auto body = std::make_shared<Graph>();
  body->set_origin(all_boxes.graph->origin());
  input(*body, "iteration", {DType::kInt64, {}});
  const Value scores = input(*body, "scores", all_scores.type());
  const Value boxes = input(*body, "boxes", all_boxes.type());
  const Value threshold = input(*body, "threshold", {scores.dtype(), {}});
  const Value best = reduce(Kind::kArgMax, scores, {0}, false);
  const Value score = gather(scores, best, 0);
  const Value overlap = overlaps_with(boxes, best);
  const Value lowered = scores * apply(Fn::kExp, {-0.5 / sigma * overlap * overlap});
  const Value is_best = apply(Fn::kEqual, {apply(op::Iota{0}, {shape_of(scores)}), best});
  output("more", scalar_constant(*body, DType::kBool, 1));
  output("scores", select(apply(Fn::kBitOr, {is_best, scores <= threshold}), kNoScore, lowered));
  output("index", select(score > threshold, best, -1));
  output("score", score);
  return body;
}

}  // namespace

Detections combined_non_max_suppression(Value boxes, Value scores, const CombinedSuppression& settings) {
  if (boxes.rank() != 4 || scores.rank() != 3) {
    throw Error(
        fmt::format("the boxes and scores must be [batch, n, 1 or classes, 4] and [batch, n, classes], not {} "
                    "and {}",
                    to_string(boxes.type()), to_string(scores.type())));
  }
  Graph& graph = *boxes.graph;
  const Value per_class = as_scalar(settings.per_class, DType::kInt64);
  const Value kept = apply(op::NonMaxSuppression{}, {transpose(boxes, {0, 2, 1, 3}), transpose(scores, {0, 2, 1}),
                                                     per_class, as_scalar(settings.iou_threshold, DType::kFloat32),
                                                     as_scalar(settings.score_threshold, DType::kFloat32)});
  const Value classes = dims_of(scores, {2});
  Value total = as_scalar(settings.total, DType::kInt64);
  if (settings.pad_per_class) total = apply(Fn::kMin, {total, per_class * squeeze(classes, {0})});

  // The survivors of all classes compete for the places.
  const Value owner = apply(op::Iota{1}, {shape_of(kept)});
  const Value flat_shape = concat({dims_of(kept, {0}), classes * dims_of(kept, {2})}, 0);
  const auto flatten = [&](Value x, double fill) { return padded_to(reshape(x, flat_shape), total, fill); };
  const auto pick = [](Value table, Value box, Value column) {
    return gather_nd(table, concat({unsqueeze(box, {-1}), unsqueeze(column, {-1})}, -1), 1);
  };
  const Value box = apply(Fn::kRelu, {kept});
  const Value candidates = flatten(select(kept >= 0, pick(scores, box, owner), kNoScore), kNoScore);
  const std::vector<Value> best = apply_all(op::TopK{}, {candidates, total});

  const Value valid = best[0] > kNoScore;
  const Value best_class = batched_gather(flatten(owner, 0), best[1], 1, 1);
  const Value best_box = batched_gather(flatten(box, 0), best[1], 1, 1);
  Value corners = pick(boxes, best_box, apply(Fn::kMin, {best_class, dims_of(boxes, {2}) - ints(graph, {1})}));
  if (settings.clip_boxes) corners = clamp(corners, 0, 1);
  return {select(unsqueeze(valid, {2}), corners, 0), select(valid, best[0], 0),
          select(valid, cast(best_class, DType::kFloat32), 0), count_of(valid), select(valid, best_box, 0)};
}

Selection non_max_suppression(Value boxes, Value scores, Value limit, Value iou_threshold, Value score_threshold) {
  require_one_image(boxes, scores);
  limit = as_scalar(limit, DType::kInt64);
  const Value all = apply(op::NonMaxSuppression{},
                          {unsqueeze(boxes, {0, 1}), unsqueeze(scores, {0, 1}), limit,
                           as_scalar(iou_threshold, DType::kFloat32), as_scalar(score_threshold, DType::kFloat32)});
  const Value kept = reshape(all, dims_of(all, {2}));
  return selection_of(kept, gather(scores, kept, 0), limit);
}

Selection soft_non_max_suppression(Value boxes, Value scores, Value limit, Value iou_threshold, Value score_threshold,
                                   double sigma) {
  if (sigma == 0) return non_max_suppression(boxes, scores, limit, iou_threshold, score_threshold);
  require_one_image(boxes, scores);
  limit = as_scalar(limit, DType::kInt64);
  const Value steps = apply(Fn::kMin, {limit, squeeze(dims_of(scores, {0}), {0})});
  const std::vector<Value> results = apply_all(op::Loop{soft_suppression_step(boxes, scores, sigma), 1},
                                               {steps, scalar_constant(*boxes.graph, DType::kBool, 1), scores, boxes,
                                                as_scalar(score_threshold, scores.dtype())});
  return selection_of(results[1], results[2], limit);
}

Selection without_padding(const Selection& selection) {
  const Value places = apply(op::Iota{0}, {shape_of(selection.indices)});
  const Value rows = apply(op::NonZero{}, {places < cast(selection.count, DType::kInt64)});
  return {apply(op::GatherNd{}, {selection.indices, rows}), apply(op::GatherNd{}, {selection.scores, rows}),
          selection.count};
}

}  // namespace kiln::tf
