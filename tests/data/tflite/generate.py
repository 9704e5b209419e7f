#!/usr/bin/env python3
"""Writes the TensorFlow Lite test models beside this file, with TensorFlow Lite's own answers.

Needs tensorflow 2.19, tf-keras and flatbuffers.
"""

import json
from pathlib import Path

import flatbuffers
import numpy as np
import tensorflow as tf
import tf_keras as keras
from flatbuffers import flexbuffers
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.lite.python import schema_py_generated as schema

HERE = Path(__file__).parent
RANDOM = np.random.default_rng(0)
L = keras.layers


def uniform(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def save(name, model, inputs, **limits):
    """Floating-point inputs are quantised where the model takes integers."""
    folder = HERE / name
    folder.mkdir(exist_ok=True)
    (folder / "model.tflite").write_bytes(model)
    kernels = tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = tf.lite.Interpreter(model_content=model, experimental_op_resolver_type=kernels)
    ports = interpreter.get_input_details()
    for port, x in zip(ports, inputs, strict=True):
        interpreter.resize_tensor_input(port["index"], x.shape)
    interpreter.allocate_tensors()
    case = {"model": "model.tflite", "inputs": [], "outputs": [], **limits}

    def record(side, port, array):
        file = f"{side}_{len(case[side + 's'])}.npy"
        np.save(folder / file, array)
        case[side + "s"].append({"name": port["name"], "file": file})

    for port, x in zip(ports, inputs, strict=True):
        scale, zero = port["quantization"]
        if scale:
            bounds = np.iinfo(port["dtype"])
            x = np.clip(np.round(x / scale + zero), bounds.min, bounds.max).astype(port["dtype"])
        interpreter.set_tensor(port["index"], x)
        record("input", port, x)
    interpreter.invoke()
    for port in interpreter.get_output_details():
        record("output", port, interpreter.get_tensor(port["index"]))
    (folder / "case.json").write_text(json.dumps(case, indent=1) + "\n")


def network(size):
    keras.utils.set_random_seed(1)
    biased = {"bias_initializer": keras.initializers.RandomUniform(-0.2, 0.2, seed=2)}
    image = L.Input((*size, 3))
    x = L.Conv2D(8, 3, strides=2, padding="same", activation=tf.nn.relu6, **biased)(image)
    y = L.DepthwiseConv2D(3, depth_multiplier=2, padding="same", activation="relu", **biased)(x)
    x = L.Add()([x, L.Conv2D(8, (3, 1), dilation_rate=(2, 1), padding="same", groups=2, **biased)(y)])
    y = L.Concatenate()([L.MaxPool2D(3, (2, 1), "same")(x), L.AveragePooling2D((2, 3), (2, 1), "same")(x)])
    y = L.Conv2DTranspose(4, 4, strides=2, padding="same", activation="relu", **biased)(L.LeakyReLU(0.2)(y))
    y = L.Conv2DTranspose(2, (3, 2), strides=(2, 1), **biased)(L.ZeroPadding2D(((0, 1), (1, 0)))(y))
    scores = L.Dense(5, activation="softmax", **biased)(L.GlobalAveragePooling2D()(x))
    return keras.Model(image, [y, scores])


def convert_network(size=(12, 10), **settings):
    converter = tf.lite.TFLiteConverter.from_keras_model(network(size))
    if settings:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    for key, value in settings.items():
        setattr(converter, key, value)
    return converter.convert()


def networks():
    images = [uniform(2, 12, 10, 3)]
    save("float32", convert_network(), images)
    save("free_size", convert_network((None, None)), [uniform(1, 9, 14, 3)])
    save("float16", convert_network(target_spec=tf.lite.TargetSpec(supported_types=[tf.float16])), images)
    for dtype in (tf.int8, tf.uint8):
        model = convert_network(
            representative_dataset=lambda: ([uniform(1, 12, 10, 3)] for _ in range(20)),
            target_spec=tf.lite.TargetSpec([tf.lite.OpsSet.TFLITE_BUILTINS_INT8]),
            inference_input_type=dtype,
            inference_output_type=dtype,
        )
        # TensorFlow Lite rounds a half away from zero, and Kiln to even.
        save(dtype.name, model, images, absolute=2)


def save_function(name, function, inputs):
    """The results are laid end to end, so that one file holds them. Their shapes are appended."""

    def joined(*arguments):
        results = [tf.cast(result, tf.float32) for result in function(*arguments)]
        shapes = [tf.cast(tf.shape(result), tf.float32) / 8 for result in results]
        return tf.concat([tf.reshape(part, [-1]) for part in results + shapes], 0)

    concrete = tf.function(joined).get_concrete_function(*(tf.TensorSpec(x.shape, x.dtype) for x in inputs))
    save(name, tf.lite.TFLiteConverter.from_concrete_functions([concrete]).convert(), inputs)


def arithmetic(a, b):
    positive = tf.abs(a) + 0.5
    whole = tf.cast(a * 4, tf.int32)
    return [
        *(f(a * 2) for f in (tf.sin, tf.cos, tf.exp, tf.tanh, tf.sigmoid, tf.floor, tf.math.ceil, tf.round, tf.sign)),
        *(f(a) for f in (tf.nn.elu, tf.square, tf.negative, tf.nn.log_softmax, tf.nn.relu)),
        *(f(positive) for f in (tf.sqrt, tf.math.rsqrt, tf.math.log)),
        *(f(a, b) for f in (tf.maximum, tf.minimum, tf.math.squared_difference, tf.subtract, tf.less_equal)),
        *(f(a, [0, -1]) for f in (tf.reduce_sum, tf.reduce_mean, tf.reduce_prod, tf.reduce_min)),
        *tf.math.top_k(a, 2),
        tf.nn.gelu(a, approximate=True),
        a * tf.nn.relu6(a + 3) * (1 / 6),
        tf.clip_by_value(a * 2, -1, 1),
        tf.pow(positive, b),
        b / positive,
        tf.atan2(a, positive),
        whole // 3,
        whole % -3,
        tf.not_equal(whole, 1),
        tf.where((a > b) & ~(a >= 0.5) | (a < -0.9), a, b),
        tf.reduce_any(a > 0.8, 1),
        tf.reduce_all(a > -0.8, 2),
        tf.reduce_max(a, 1, keepdims=True),
        tf.argmax(a, 1),
        tf.argmin(a, -1, tf.int32),
        tf.cumsum(a, 1, exclusive=True, reverse=True),
        tf.add_n([a, positive, a * a]),
        tf.matmul(a, positive, transpose_a=True),
        tf.math.l2_normalize(a, -1),
    ]


def movement(x, indices):
    return [
        tf.transpose(x, [3, 0, 2, 1]),
        x[0, 1:, ::-2, tf.newaxis, :3],
        tf.slice(x, [0, 1, 2, 0], [1, -1, 3, 2]),
        *tf.split(x, 2, 2),
        *tf.split(x, [1, -1], 3),
        tf.stack(tf.unstack(x, axis=1)[::-1], -1),
        tf.tile(x[..., 0], [2, 1, 2]),
        tf.reverse(x, [2]),
        tf.pad(x, [[0, 0], [1, 0], [0, 2], [0, 0]], constant_values=0.5),
        *(tf.pad(x, [[0, 0], [2, 1], [0, 2], [0, 0]], mode) for mode in ("REFLECT", "SYMMETRIC")),
        tf.nn.depth_to_space(x, 2),
        tf.nn.space_to_depth(x, 2),
        tf.space_to_batch(x, [2, 3], [[1, 1], [0, 0]]),
        tf.batch_to_space(tf.transpose(x, [3, 1, 2, 0]), [2, 2], [[1, 0], [0, 2]]),
        tf.gather(x, indices, axis=2),
        tf.gather(x[0, :3], indices, batch_dims=1),
        tf.gather_nd(x[0], indices),
        tf.scatter_nd(indices, x[0, 0, :3], [4, 4, 4]),
        tf.one_hot(indices, 5, 0.75, -0.25, axis=1),
        tf.reverse_sequence(x[0, :3], indices[:, 0], seq_axis=1),
        tf.compat.v1.image.resize_bilinear(x, [7, 9]),
        tf.compat.v1.image.resize_bilinear(x, [7, 9], align_corners=True),
        tf.image.resize(x, [7, 9]),
        tf.compat.v1.image.resize_nearest_neighbor(x, [7, 9]),
        tf.compat.v1.image.resize_nearest_neighbor(x, [7, 9], align_corners=True),
        tf.image.resize(x, [7, 9], "nearest"),
        tf.nn.local_response_normalization(x, 1, 1.5, 0.3, 0.7),
        tf.nn.conv3d(x[..., tf.newaxis], uniform(2, 3, 2, 1, 2), [1, 1, 2, 1, 1], "SAME"),
    ]


def control_flow(x, steps):
    _, total = tf.while_loop(lambda i, _: i < steps[0], lambda i, y: (i + 1, tf.tanh(y + x)), (0, x))
    patched = xla.dynamic_update_slice(x, total[:1, :2], tf.concat([steps - 4, steps], 0))
    return [total, patched, tf.cond(steps[0] > 2, lambda: x * 2, lambda: x - 1), tf.where(x > 0)]


def suppression(boxes, scores):
    return [
        *tf.raw_ops.NonMaxSuppressionV4(
            boxes=boxes,
            scores=scores,
            max_output_size=6,
            iou_threshold=0.2,
            score_threshold=0.0,
            pad_to_max_output_size=True,
        )
    ]


def ssd_tail(regular):
    """No converter writes this operator without the Object Detection API, so the file is built table by table."""
    model, graph, node, code = schema.ModelT(), schema.SubGraphT(), schema.OperatorT(), schema.OperatorCodeT()
    model.version, model.subgraphs, model.operatorCodes = 3, [graph], [code]
    model.buffers = [schema.BufferT(), schema.BufferT()]
    anchors = np.concatenate([RANDOM.uniform(0, 1, (30, 2)), RANDOM.uniform(0.3, 0.6, (30, 2))], 1)
    model.buffers[1].data = np.frombuffer(anchors.astype(np.float32).tobytes(), np.uint8)
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.CUSTOM
    code.customCode = "TFLite_Detection_PostProcess"
    shapes = {"codes": [1, 30, 4], "logits": [1, 30, 4], "anchors": [30, 4]}
    graph.tensors = []
    for name in (*shapes, "boxes", "classes", "scores", "count"):
        tensor = schema.TensorT()
        tensor.name, tensor.shape, tensor.buffer = name, shapes.get(name, []), int(name == "anchors")
        graph.tensors.append(tensor)
    node.inputs, node.outputs = [0, 1, 2], [3, 4, 5, 6]
    graph.inputs, graph.outputs, graph.operators = [0, 1], node.outputs, [node]
    options = {"max_detections": 8, "max_classes_per_detection": 1, "detections_per_class": 4, "num_classes": 3}
    options |= {"use_regular_nms": regular, "nms_score_threshold": 0.1, "nms_iou_threshold": 0.3}
    options |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    node.customOptions = np.frombuffer(flexbuffers.Dumps(options), np.uint8)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def refused():
    function = tf.function(lambda x: tf.unique(tf.math.segment_sum(x, [0, 0, 1, 1]))[0])
    concrete = function.get_concrete_function(tf.TensorSpec([4]))
    (HERE / "unsupported.tflite").write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([concrete]).convert())


if __name__ == "__main__":
    networks()
    save_function("arithmetic", arithmetic, [uniform(2, 3, 4), uniform(3, 4)])
    save_function("movement", movement, [uniform(1, 4, 6, 4), np.array([[3, 0], [1, 2], [3, 0]], np.int32)])
    save_function("control_flow", control_flow, [uniform(2, 3), np.array([4], np.int32)])
    save_function("suppression", suppression, [uniform(20, 4), uniform(20)])
    for name in ("fast", "regular"):
        save(f"ssd_{name}", ssd_tail(name == "regular"), [uniform(1, 30, 4), np.abs(uniform(1, 30, 4))])
    refused()
