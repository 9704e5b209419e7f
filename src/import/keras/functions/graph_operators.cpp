// TensorFlow 2.0 to 2.3 save a function of tensors as a TensorFlowOpLayer: one node of a TensorFlow graph. Each is
// turned into a call of the function that later versions would have saved.
#include <cctype>
#include <charconv>

#include "import/keras/call.h"

namespace kiln::keras {
namespace {

// An AttrValue as protobuf writes it in JSON, where 64-bit integers are strings.
Object attribute_value(const Object& attribute) {
  const auto to_integer = [](const Object& leaf) {
    const auto* text = leaf.as<std::string>();
    std::int64_t number = 0;
    return text != nullptr && std::from_chars(text->data(), text->data() + text->size(), number).ec == std::errc()
               ? Object(number)
               : leaf;
  };
  if (attribute.has("list")) return attribute["list"]["i"].map(to_integer);
  if (attribute.has("type")) {
    const std::string name = attribute["type"].text();
    std::string lower = name.substr(std::min<std::size_t>(3, name.size()));
    for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    return Object(lower == "half" ? "float16" : lower == "double" ? "float64" : lower);
  }
  if (attribute.has("s")) {  // In base64. Only these few matter.
    const std::string text = attribute["s"].text();
    for (const auto& [encoded, plain] : {std::pair("TkhXQw==", "NHWC"),
                                         {"U0FNRQ==", "SAME"},
                                         {"VkFMSUQ=", "VALID"},
                                         {"UkVGTEVDVA==", "REFLECT"},
                                         {"U1lNTUVUUklD", "SYMMETRIC"}}) {
      if (text == encoded) return Object(std::string(plain));
    }
    return Object(text);
  }
  return attribute["i b f"].map(to_integer);
}

// The node's inputs in order: the call's tensors, with the layer's constants in their places among them.
Object::List inputs_of(const Call& in) {
  const std::vector<Signal> signals = in.arguments().flatten<Signal>();
  Object::List inputs;
  for (auto next = signals.begin();;) {
    const Object& fixed = in["constants"][std::to_string(inputs.size())];
    if (fixed.is_none() && next == signals.end()) return inputs;
    inputs.push_back(fixed.is_none() ? Object(*next++) : fixed);
  }
}

// Puts the node's inputs in the order of the function's arguments.
using Reorder = void (*)(Object::List& inputs, const Object& attributes);

Object as_list(Object::List items) { return Object(Object::Data(std::move(items))); }

void gather_into_list(Object::List& inputs, const Object& /*attributes*/) { inputs = {as_list(inputs)}; }

void list_then_axis(Object::List& inputs, const Object& /*attributes*/) {
  inputs = {as_list({inputs.begin(), inputs.end() - 1}), inputs.back()};
}

void axis_last(Object::List& inputs, const Object& attributes) {
  inputs = {inputs.back(), attributes["num_split"], inputs.front()};
}

void add_result_type(Object::List& inputs, const Object& attributes) { inputs.push_back(attributes["DstT"]); }

Rule forward(std::string_view names, std::string_view function, Reorder reorder = nullptr) {
  return {names, [=](Call& in) {
            Object::Dict entries;
            if (const auto* stored = in["node_def"]["attr"].as<Object::Dict>()) {
              for (const auto& [name, value] : *stored) entries.emplace_back(name, attribute_value(value));
            }
            const Object attributes{Object::Data(std::move(entries))};
            Object::List inputs = inputs_of(in);
            require(!inputs.empty(), "there are no inputs");
            if (reorder != nullptr) reorder(inputs, attributes);
            Call call(in.context(), in.graph(), in.layer(), as_list(inputs), attributes);
            return find_rule(function)->convert(call);
          }};
}

}  // namespace

Rules graph_operators() {
  return {
      forward("tf.raw_ops.Abs", "tf.math.abs"),
      forward("tf.raw_ops.Add tf.raw_ops.AddV2", "tf.math.add"),
      forward("tf.raw_ops.AddN", "tf.math.add_n", gather_into_list),
      forward("tf.raw_ops.ArgMax", "tf.math.argmax"),
      forward("tf.raw_ops.AvgPool", "tf.nn.avg_pool"),
      forward("tf.raw_ops.BiasAdd", "tf.nn.bias_add"),
      forward("tf.raw_ops.Cast", "tf.cast", add_result_type),
      forward("tf.raw_ops.CombinedNonMaxSuppression", "tf.image.combined_non_max_suppression"),
      forward("tf.raw_ops.ConcatV2", "tf.concat", list_then_axis),
      forward("tf.raw_ops.DepthToSpace", "tf.nn.depth_to_space"),
      forward("tf.raw_ops.Elu", "tf.nn.elu"),
      forward("tf.raw_ops.Erf", "tf.math.erf"),
      forward("tf.raw_ops.Exp", "tf.math.exp"),
      forward("tf.raw_ops.ExpandDims", "tf.expand_dims"),
      forward("tf.raw_ops.Fill", "tf.fill"),
      forward("tf.raw_ops.FloorDiv", "tf.math.floordiv"),
      forward("tf.raw_ops.GatherV2", "tf.gather"),
      forward("tf.raw_ops.Greater", "tf.math.greater"),
      forward("tf.raw_ops.GreaterEqual", "tf.math.greater_equal"),
      forward("tf.raw_ops.Identity tf.raw_ops.StopGradient", "tf.identity"),
      forward("tf.raw_ops.LeakyRelu", "tf.nn.leaky_relu"),
      forward("tf.raw_ops.Less", "tf.math.less"),
      forward("tf.raw_ops.Log", "tf.math.log"),
      forward("tf.raw_ops.MatMul", "tf.linalg.matmul"),
      forward("tf.raw_ops.Max", "tf.math.reduce_max"),
      forward("tf.raw_ops.Maximum", "tf.math.maximum"),
      forward("tf.raw_ops.MaxPool", "tf.nn.max_pool"),
      forward("tf.raw_ops.Mean", "tf.math.reduce_mean"),
      forward("tf.raw_ops.Min", "tf.math.reduce_min"),
      forward("tf.raw_ops.Minimum", "tf.math.minimum"),
      forward("tf.raw_ops.MirrorPad tf.raw_ops.Pad tf.raw_ops.PadV2", "tf.pad"),
      forward("tf.raw_ops.Mul", "tf.math.multiply"),
      forward("tf.raw_ops.Neg", "tf.math.negative"),
      forward("tf.raw_ops.Pack", "tf.stack", gather_into_list),
      forward("tf.raw_ops.Pow", "tf.math.pow"),
      forward("tf.raw_ops.RealDiv", "tf.math.truediv"),
      forward("tf.raw_ops.Relu", "tf.nn.relu"),
      forward("tf.raw_ops.Relu6", "tf.nn.relu6"),
      forward("tf.raw_ops.Reshape", "tf.reshape"),
      forward("tf.raw_ops.ResizeBilinear", "tf.compat.v1.image.resize_bilinear"),
      forward("tf.raw_ops.ResizeNearestNeighbor", "tf.compat.v1.image.resize_nearest_neighbor"),
      forward("tf.raw_ops.Rsqrt", "tf.math.rsqrt"),
      forward("tf.raw_ops.SelectV2", "tf.where"),
      forward("tf.raw_ops.Shape", "tf.shape"),
      forward("tf.raw_ops.Sigmoid", "tf.math.sigmoid"),
      forward("tf.raw_ops.Softmax", "tf.nn.softmax"),
      forward("tf.raw_ops.Softplus", "tf.math.softplus"),
      forward("tf.raw_ops.SpaceToDepth", "tf.nn.space_to_depth"),
      forward("tf.raw_ops.Split", "tf.split", axis_last),
      forward("tf.raw_ops.SplitV", "tf.split"),
      forward("tf.raw_ops.Sqrt", "tf.math.sqrt"),
      forward("tf.raw_ops.Square", "tf.math.square"),
      forward("tf.raw_ops.Squeeze", "tf.squeeze"),
      forward("tf.raw_ops.StridedSlice", "tf.strided_slice"),
      forward("tf.raw_ops.Sub", "tf.math.subtract"),
      forward("tf.raw_ops.Sum", "tf.math.reduce_sum"),
      forward("tf.raw_ops.Tanh", "tf.math.tanh"),
      forward("tf.raw_ops.Tile", "tf.tile"),
      forward("tf.raw_ops.Transpose", "tf.transpose"),
      forward("tf.raw_ops.Unpack", "tf.unstack"),
  };
}

}  // namespace kiln::keras
