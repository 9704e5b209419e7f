"""Frozen graphs and SavedModels, for what is not one operator's doing."""

import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from operator_cases import normal
from tensorflow.python.framework import meta_graph

tf1 = tf.compat.v1


def write_graph_def(graph, path):
    """Leaves out the attributes that have their default, as SavedModels do."""
    holder = tf1.MetaGraphDef(graph_def=graph)
    meta_graph.strip_graph_default_valued_attrs(holder)
    graph = holder.graph_def
    for node in [*graph.node, *(node for function in graph.library.function for node in function.node_def)]:
        node.ClearField("experimental_debug_info")
    content = text_format.MessageToString(graph).encode() if path.endswith("txt") else graph.SerializeToString()
    Path(path).write_bytes(content)


def tidy(folder):
    shutil.rmtree(Path(folder, "assets"), ignore_errors=True)
    Path(folder, "fingerprint.pb").unlink(missing_ok=True)


def trained_graph(recorder):
    """As a training script leaves it: fed by an iterator, with an is_training flag and two kinds of dropout."""
    image = normal(2, 4, 4, 2)
    with tf.Graph().as_default() as graph, tf1.Session() as session:
        batches = tf.data.Dataset.from_tensor_slices((image, [0, 1])).batch(2)
        x, _ = tf1.data.make_one_shot_iterator(batches).get_next()
        training = tf1.placeholder_with_default(False, [], "is_training")
        keep = tf1.placeholder(tf.float32, name="keep_prob")
        y = tf.nn.conv2d(x, normal(3, 3, 2, 3), 1, "SAME", name="conv")
        gamma, beta, mean = normal(3, 3)
        y = tf.cond(
            training,
            lambda: tf.nn.dropout(tf1.nn.fused_batch_norm(y, gamma, beta)[0], 0.5),
            lambda: tf1.nn.fused_batch_norm(y, gamma, beta, mean, gamma**2, is_training=False)[0],
        )
        y = tf.nn.relu(y, "relu") / keep * tf.floor(keep + tf.random.uniform(tf.shape(y)))
        y = tf1.nn.dropout(tf.reduce_mean(y, [1, 2], name="pooled"), rate=1 - keep)
        tf.nn.softmax(y, name="scores")
        for model in ("trained.pb", "trained.pbtxt"):
            write_graph_def(graph.as_graph_def(), model)

        def case(name, inputs, output, model="trained.pb", **options):
            feeds = {"keep_prob:0": 1, **{key if ":" in key else key + ":0": value for key, value in inputs.items()}}
            recorder.add(name, model, inputs, {output: session.run(output + ":0", feeds)}, **options)

        fed = {"IteratorGetNext": image, "keep_prob": np.float32(1)}
        case("fed_keep_probability", fed, "scores")
        case("text_graph", fed, "scores", "trained.pbtxt")
        case("fed_training_flag", {**fed, "is_training": np.False_}, "scores")
        case("pinned", {"IteratorGetNext": image}, "scores", pins=["keep_prob=1", "is_training=false"])
        case("cut_at_both_ends", {"conv:0": normal(2, 4, 4, 3)}, "relu")


def version_1_saved_model(recorder):
    """Two graphs under different tags, with a partitioned variable."""
    shutil.rmtree("tagged", ignore_errors=True)
    builder = tf1.saved_model.Builder("tagged")
    value = normal(1, 140)
    for tags in (["serve"], ["serve", "gpu"]):
        with tf.Graph().as_default(), tf1.Session() as session:
            tf1.set_random_seed(1)
            x = tf1.placeholder(tf.float32, [None, 140], "x")
            start = tf1.random_normal_initializer()
            partitioner = tf1.fixed_size_partitioner(2)
            weights = tf1.get_variable("weights", [140, 2], None, start, partitioner=partitioner, use_resource=False)
            bias = tf1.get_variable("bias", initializer=[1.0, 2.0])
            training = tf1.placeholder_with_default(False, [], "is_training")
            shift = tf.cond(training, lambda bias=bias: tf.identity(bias.assign_add([1, 1])), bias.read_value)
            y = x @ weights.as_tensor() + shift * len(tags)
            session.run(tf1.global_variables_initializer())
            signatures = {"predict": tf1.saved_model.predict_signature_def({"features": x}, {"x": y})}
            if len(tags) == 1:
                builder.add_meta_graph_and_variables(session, tags, signatures)
            else:
                builder.add_meta_graph(tags, signatures)
            options = {"tags": tags} if len(tags) > 1 else {}
            recorder.add(
                "_".join(["tags", *tags]), "tagged", {"features": value}, {"x": session.run(y, {x: value})}, **options
            )
            fed = {"features": value, "is_training": np.False_}
            recorder.add(
                f"writes_only_in_training_{len(tags)}", "tagged", fed, {"x": session.run(y, {x: value})}, **options
            )
    builder.save()
    tidy("tagged")


def write_version_1(recorder):
    trained_graph(recorder)
    version_1_saved_model(recorder)


SERIES = tf.TensorSpec([None, None, 3], name="series")


class Network(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(normal(3, 3))
        self.table = tf.Variable(normal(40, 3))
        self.calls = tf.Variable(0)
        self.memory = tf.Variable(normal(3))

    @tf.function
    def cell(self, state, row):
        return tf.tanh(state @ self.weights + row)

    @tf.function(input_signature=[SERIES])
    def recur(self, series):
        self.calls.assign_add(1)  # No output depends on it.
        states = tf.scan(self.cell, tf.transpose(series, [1, 0, 2]))
        return {"last": states[-1], "best": tf.math.top_k(states, 1).indices}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32, "tokens")])
    def embed(self, tokens):
        return {"vectors": tf.gather(self.table, tokens)}

    @tf.function
    def remember(self, series):
        self.memory.assign(series[0, -1])

    @tf.function(input_signature=[SERIES])
    def stateful(self, series):
        result = series + self.memory
        self.remember(series)
        return {"result": result}

    @tf.function(input_signature=[SERIES])
    def noisy(self, series):
        return {"result": tf.nn.dropout(series, 0.25)}


def write_version_2(recorder):
    """Four signatures, and shards so small that a variable spans several."""
    network = Network()
    signatures = {
        "serving_default": network.recur,
        **{name: getattr(network, name) for name in ("embed", "stateful", "noisy")},
    }
    shutil.rmtree("sharded", ignore_errors=True)
    shards = tf.train.experimental.MaxShardSizePolicy(300)
    tf.saved_model.save(
        network, "sharded", signatures, tf.saved_model.SaveOptions(experimental_sharding_callback=shards)
    )
    tidy("sharded")
    series, tokens = normal(2, 4, 3), np.arange(40, dtype=np.int32)[::-1]
    recorder.add("default_signature", "sharded", {"series": series}, network.recur(series))
    recorder.add(
        "other_signature", "sharded/saved_model.pb", {"tokens": tokens}, network.embed(tokens), signature="embed"
    )
