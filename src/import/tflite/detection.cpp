// Non-maximum suppression, and the custom operator that ends the SSD models of TensorFlow's Object Detection API.
#include <flatbuffers/flexbuffers.h>

#include <cmath>

#include "import/common/arrange.h"
#include "import/common/tf_boxes.h"
#include "import/tflite/operators.h"

namespace kiln::tflite {
namespace {

class CustomOptions {
 public:
  explicit CustomOptions(const file::Operator& source) {
    if (source.custom_options()) bytes_.assign(source.custom_options()->begin(), source.custom_options()->end());
    require(flexbuffers::VerifyBuffer(bytes_.data(), bytes_.size()), "its options are damaged");
  }

  double number(const std::string& key, std::optional<double> fallback = {}) const {
    const flexbuffers::Reference value = flexbuffers::GetRoot(bytes_).AsMap()[key];
    require(value.IsNumeric() || value.IsBool() || fallback, "the option " + key + " is missing");
    return value.IsNumeric() || value.IsBool() ? value.AsDouble() : *fallback;
  }

 private:
  std::vector<std::uint8_t> bytes_;
};

// Corners, from centres and sizes relative to the anchors'. Everything is y first.
Value decoded_boxes(Value codes, Value anchors, const CustomOptions& options) {
  const auto scales = [&](const char* y, const char* x) {
    return floats(*codes.graph, {2}, {options.number(y), options.number(x)});
  };
  const Value anchor_sizes = slice(anchors, 1, 2, 4);
  const Value centres = slice(codes, 2, 0, 2) / scales("y_scale", "x_scale") * anchor_sizes + slice(anchors, 1, 0, 2);
  const Value halves = apply(Fn::kExp, {slice(codes, 2, 2, 4) / scales("h_scale", "w_scale")}) * anchor_sizes * 0.5;
  return concat({centres - halves, centres + halves}, 2);
}

// (box codes: [1, n, 4], scores: [1, n, classes and perhaps a background], anchors: [n, 4])
//   -> (boxes, classes, scores, count)
Values detection_postprocess(const Call& in) {
  const CustomOptions options(in.source);
  require(options.number("max_classes_per_detection", 1) == 1, "max_classes_per_detection must be 1");
  const double classes = options.number("num_classes");
  require(classes >= 1 && classes <= static_cast<double>(in[1].dim(2)), "num_classes does not fit the scores");
  const Value boxes = decoded_boxes(in[0], in[2], options);
  const Value scores = slice(in[1], 2, -static_cast<std::int64_t>(classes), kToEnd);

  const Value total = scalar_constant(in.graph, DType::kInt64, options.number("max_detections"));
  const Value overlap = scalar_like(scores, options.number("nms_iou_threshold"));
  // Here a score that equals the threshold passes.
  const Value least =
      scalar_like(scores, std::nextafter(static_cast<float>(options.number("nms_score_threshold")), -INFINITY));
  if (options.number("use_regular_nms", 0) != 0) {
    const Value each = scalar_constant(in.graph, DType::kInt64, options.number("detections_per_class", 100));
    const tf::Detections found =
        tf::combined_non_max_suppression(unsqueeze(boxes, {2}), scores, {each, total, overlap, least, false, false});
    return {found.boxes, found.classes, found.scores, found.count};
  }
  // Each box stands for its best class, and suppresses boxes of every class.
  const Value corners = squeeze(boxes, {0});
  const Value table = squeeze(scores, {0});
  const tf::Selection kept =
      tf::non_max_suppression(corners, reduce(op::Reduce::Kind::kMax, table, {1}, false), total, overlap, least);
  const Value used = count_to(total) < cast(kept.count, DType::kInt64);
  const Value labels = gather(reduce(op::Reduce::Kind::kArgMax, table, {1}, false), kept.indices, 0);
  Values results = {select(unsqueeze(used, {1}), gather(corners, kept.indices, 0), 0), select(used, labels, 0),
                    kept.scores, kept.count};
  for (Value& result : results) result = unsqueeze(result, {0});
  return results;
}

tf::Selection suppression(const Call& in, double sigma) {
  const Value limit = as_scalar(in.int64(2));
  if (sigma == 0) return tf::non_max_suppression(in[0], in[1], limit, as_scalar(in[3]), as_scalar(in[4]));
  return tf::soft_non_max_suppression(in[0], in[1], limit, as_scalar(in[3]), as_scalar(in[4]), sigma);
}

constexpr OperatorRow kRows[] = {
    {"NON_MAX_SUPPRESSION_V4",
     +[](const Call& in) {
       const tf::Selection kept = suppression(in, 0);
       return Values{kept.indices, kept.count};
     }},
    {"NON_MAX_SUPPRESSION_V5",
     +[](const Call& in) {
       const tf::Selection kept = suppression(in, fixed_number(in[5], "sigma"));
       return Values{kept.indices, kept.scores, kept.count};
     }},
    {"TFLite_Detection_PostProcess", detection_postprocess},
};

}  // namespace

std::span<const OperatorRow> detection_operators() { return kRows; }

}  // namespace kiln::tflite
