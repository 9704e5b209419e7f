"""Writes the case folders beside this file: galleries of layers, saved by Keras 2 and Keras 3 with their own answers.

Needs tensorflow, tf-keras, keras and scipy from PyPI. With a folder as its argument, it writes there instead, in more
formats and with an output for each layer, which shows which one is at fault.
"""

import json
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf_keras


def images(k):
    nn = k.layers
    x = k.Input((7, 8, 4), name="x")
    first = {"data_format": "channels_first"}
    line, volume = nn.Reshape((-1, 4))(x), nn.Reshape((7, 4, 2, 4))(x)
    layers = [
        *(
            nn.Conv2DTranspose(2, size, strides, padding)
            for size, strides in [(2, 2), (4, 2), (1, 2), (3, (2, 3)), (4, 1)]
            for padding in ["same", "valid"]
        ),
        nn.Conv2DTranspose(2, 3, 2, "same", output_padding=1),
        nn.Conv2DTranspose(2, 3, 2, "same", output_padding=0),
        nn.Conv2DTranspose(2, 3, 3, "valid", output_padding=1),
        nn.Conv2DTranspose(2, 3, dilation_rate=2),
        nn.Conv2D(4, 2, 2, "same", groups=2, activation="softmax"),
        nn.Conv2D(2, 3, activation=nn.LeakyReLU(0.1)),
        nn.DepthwiseConv2D(3, depth_multiplier=2, dilation_rate=2),
        nn.AveragePooling2D(3, 2, "same"),
        nn.GlobalMaxPooling2D(keepdims=True, **first),
        nn.ZeroPadding2D(((1, 0), (0, 2)), **first),
        nn.Cropping2D(((1, 0), (2, 1))),
        *(nn.UpSampling2D((2, 1), interpolation=name) for name in ["nearest", "bilinear", "bicubic", "lanczos3"]),
        nn.Resizing(5, 3, crop_to_aspect_ratio=True),
        nn.Resizing(3, 11, "nearest"),
        nn.CenterCrop(4, 5),
        nn.CenterCrop(9, 5),
        nn.RandomRotation(0.3),
        nn.Rescaling([1.0, 2.0, 3.0, 4.0], -1),
        nn.Normalization(mean=[0.1, 0.2, 0.3, 0.4], variance=[1.0, 2.0, 3.0, 4.0]),
        nn.BatchNormalization(axis=1, scale=False),
        nn.LayerNormalization(axis=[1, 3]),
        nn.GroupNormalization(2),
        nn.GroupNormalization(-1, axis=2, center=False),
        nn.UnitNormalization(axis=[1, 2]),
        nn.PReLU(shared_axes=[1, 2]),
        nn.ReLU(0.9, 0.1, 0.3),
        nn.Softmax(axis=[1, 2]),
        nn.Permute((3, 1, 2)),
        nn.EinsumDense("abcd,de->abe", (7, 3), "tanh", "be"),
        nn.Discretization([-0.5, 0.0, 0.7]),
        *(nn.Activation(name) for name in ["selu", "softsign", "gelu", "hard_sigmoid", "mish", "exponential"]),
    ]
    if k is keras:
        layers += [nn.RMSNormalization(), nn.AdaptiveAveragePooling2D(3), nn.AutoContrast((-3, 3))]
        layers.append(nn.SpectralNormalization(nn.Dense(2)))
        names = ["celu", "glu", "hard_shrink", "hard_silu", "leaky_relu", "log_sigmoid", "sparse_plus", "squareplus"]
        layers += [nn.Activation(name) for name in names]
    else:
        layers += [nn.LocallyConnected2D(2, (3, 2), (2, 3)), nn.ThresholdedReLU(0.5), nn.RandomCrop(4, 3)]
    on_lines = [
        nn.Conv1D(2, 3, padding="causal", dilation_rate=2),
        nn.Conv1DTranspose(2, 4, 2, "same"),
        nn.SeparableConv1D(2, 3, 2, "same", depth_multiplier=2),
        nn.MaxPooling1D(3, padding="same"),
        nn.UpSampling1D(2),
        nn.ZeroPadding1D((1, 2)),
        nn.Cropping1D((3, 0)),
    ]
    on_volumes = [nn.Conv3D(2, 2, padding="same"), nn.Conv3DTranspose(1, 2, 2), nn.AveragePooling3D(2)]
    pooled, other = nn.GlobalAveragePooling2D()(x), nn.Dense(4)(x)
    merges = [merge()([x, other]) for merge in [nn.Subtract, nn.Average, nn.Maximum, nn.Minimum]]
    merges += [nn.Multiply()([x, pooled]), nn.Dot((2, 1), normalize=True)([line, pooled]), nn.RepeatVector(2)(pooled)]
    outputs = [f(x) for f in layers] + [f(line) for f in on_lines] + [f(volume) for f in on_volumes]
    return [x], outputs + merges


def sequences(k):
    nn = k.layers
    tokens, x = k.Input((5,), dtype="int32", name="tokens"), k.Input((5, 4), name="x")
    masked = nn.Embedding(4, 4, mask_zero=True)(tokens)
    attended = nn.Dense(4)(masked)
    every = {"return_sequences": True}
    h, c = nn.LSTM(3, return_state=True)(x)[1:]
    film = nn.Reshape((5, 2, 2, 1))(x)
    outputs = [
        nn.SimpleRNN(3, go_backwards=True, **every)(x),
        nn.GRU(3, reset_after=False, recurrent_activation="hard_sigmoid")(x),
        nn.GRU(3, use_bias=False, **every)(masked),
        nn.LSTM(3, **every)(x, initial_state=[h, c]),
        nn.LSTM(3, go_backwards=True)(masked),
        *nn.Bidirectional(nn.LSTM(2, return_state=True, **every))(masked),
        nn.Bidirectional(nn.GRU(2), merge_mode="ave")(x),
        nn.Bidirectional(nn.GRU(2, **every), backward_layer=nn.LSTM(2, go_backwards=True, **every))(x),
        nn.RNN([nn.LSTMCell(3), nn.GRUCell(2)], **every)(x),
        nn.RNN(nn.SimpleRNNCell(2))(nn.Dense(3)(masked)),
        nn.ConvLSTM2D(2, 2, padding="same", **every)(film),
        nn.TimeDistributed(nn.Conv2D(2, 1))(film),
        nn.TimeDistributed(k.Sequential([nn.Dense(3), nn.BatchNormalization()]))(x),
        nn.GlobalAveragePooling1D()(masked),
        nn.GlobalAveragePooling1D()(nn.Concatenate()([masked, x])),
        nn.GlobalAveragePooling1D()(nn.Multiply()([masked, x])),
        nn.GRU(2)(nn.Masking()(nn.ReLU(threshold=0.5)(x))),
        *nn.MultiHeadAttention(2, 3, 2)(x, nn.Dense(3)(x), return_attention_scores=True),
        nn.MultiHeadAttention(2, 2, use_bias=False)(x, x, use_causal_mask=True),
        nn.GlobalAveragePooling1D()(nn.Add()([attended, nn.MultiHeadAttention(2, 2)(attended, attended)])),
        nn.MultiHeadAttention(2, 2, attention_axes=(2, 3))(film, film),
        nn.Attention(use_scale=True)([x, masked]),
        nn.Attention(score_mode="concat")([x, x], use_causal_mask=True),
        nn.AdditiveAttention()([masked, x]),
        nn.CategoryEncoding(4, "count")(tokens),
        nn.IntegerLookup(vocabulary=[3, 1], output_mode="multi_hot")(tokens),
    ]
    if k is keras:
        outputs += [
            nn.GroupQueryAttention(2, 4, 2, use_gate=True)(x, x),
            nn.MultiHeadAttention(2, 2, use_gate=True, sliding_window=2)(x, x),
            nn.ReversibleEmbedding(3, 4, tie_weights=False, logit_soft_cap=2.0)(x, reverse=True),
            nn.Pipeline([nn.Rescaling(2), nn.Dense(2)])(x),
        ]
    return [tokens, x], outputs


def functions(k):
    x = k.Input((4, 6, 4), name="x")
    y = k.layers.Dense(4)(x)
    outputs = [
        2 - x * y / 3,
        x[:, 1:, ::-2, None, 0],
        x[..., -1] if k is keras else x[:, :, :, -1],
        x**2,
        x + np.arange(4, dtype="float32"),
        -abs(x),
    ]
    if k is keras:
        ops = keras.ops
        return [x], [
            *outputs,
            *ops.split(x, [1, 3], axis=2),
            *ops.top_k(x, 2),
            ops.concatenate([x, y], 1),
            ops.stack([x, y], -1),
            ops.reshape(x, (-1, 8, 12)),
            ops.transpose(x, (0, 3, 1, 2)),
            ops.squeeze(ops.expand_dims(x, 2), 2),
            ops.mean(x, (1, 2), keepdims=True),
            ops.std(x, -1),
            ops.argmax(x, 2),
            ops.cumsum(x, 1),
            ops.clip(x, -0.5, 0.5),
            ops.where(x > 0, y, 0.25),
            ops.pad(x, ((0, 0), (1, 2), (0, 1), (0, 0)), "reflect"),
            ops.pad(x, ((0, 0), (1, 0), (0, 0), (0, 0)), constant_values=2),
            ops.tile(x, (1, 2, 1)),
            ops.repeat(x, 2, 1),
            ops.roll(ops.flip(x, 1), 2, 2),
            ops.take(x, [3, 0], 2),
            ops.einsum("bhwc,bhvc->bwv", x, y),
            ops.matmul(x, ops.swapaxes(y, 2, 3)),
            ops.softmax(x, 1),
            ops.gelu(x),
            ops.norm(x, axis=1),
            ops.cast(ops.cast(x * 3, "int32"), "float32"),
            ops.image.resize(x, (3, 9), antialias=True),
        ]
    return [x], [
        *outputs,
        *tf.split(x, [1, -1, 2], axis=2),
        *tf.unstack(x, axis=1)[:2],
        *tf.math.top_k(x, 2),
        tf.stack([x, y], -1),
        tf.reshape(x, [tf.shape(x)[0], -1, 3]),
        tf.transpose(x, [0, 3, 1, 2]),
        tf.squeeze(tf.expand_dims(x, 2), 2),
        tf.reduce_mean(x, (1, 2), keepdims=True),
        tf.math.reduce_std(x, -1),
        tf.argmax(x, 2),
        tf.cumsum(x, 1, exclusive=True),
        tf.clip_by_value(x, -0.5, 0.5),
        tf.where(x > 0, y, 0.25),
        tf.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]], "SYMMETRIC"),
        tf.tile(x, [1, 2, 1, 1]),
        tf.roll(tf.reverse(x, [1]), 2, 2),
        tf.gather(x, [3, 0], axis=2),
        tf.matmul(x, y, transpose_b=True),
        tf.nn.softmax(x, 1),
        tf.nn.gelu(x, approximate=True),
        tf.nn.swish(x) + tf.nn.relu6(y) + tf.nn.leaky_relu(x, 0.1) + tf.ones_like(x),
        tf.math.l2_normalize(x, -1),
        tf.norm(x, axis=1),
        tf.nn.depth_to_space(x, 2),
        tf.nn.space_to_depth(x, 2),
        tf.nn.max_pool(x, 3, 1, "SAME"),
        tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 2, 1], [1, 1, 1, 1], "SAME"),
        tf.image.resize(x, (3, 9), "bicubic"),
        tf.compat.v1.image.resize_bilinear(x, (7, 9)),
        tf.compat.v1.image.resize_bilinear(x, (7, 9), align_corners=True),
        tf.compat.v1.image.resize_nearest_neighbor(x, (7, 9), half_pixel_centers=True),
        graph_operator("Softplus", [x]),
        graph_operator("ConcatV2", [x, y], {2: -1}, N={"i": "2"}, Tidx={"type": "DT_INT32"}),
        graph_operator("Sub", [x], {0: np.float32(1.5)}),
        graph_operator("Mean", [x], {1: [1, 2]}, keep_dims={"b": True}, Tidx={"type": "DT_INT32"}),
    ]


def graph_operator(op, tensors, constants=None, **attributes):
    """A function as TensorFlow 2.0 to 2.3 recorded it."""
    constants = constants or {}
    names = [f"input{i}" for i in range(len(tensors) + len(constants))]
    node = {"name": op, "op": op, "input": names, "attr": {"T": {"type": "DT_FLOAT"}, **attributes}}
    return tf_keras.src.engine.base_layer.TensorFlowOpLayer(node, op, constants)(tensors)


def nesting(k):
    nn = k.layers
    a, b = k.Input((3,)), k.Input((3,))
    shared = nn.Dense(3)
    frozen = k.Sequential([k.Input((3,)), nn.BatchNormalization(), nn.Dense(3)])
    frozen.trainable = False
    middle = nn.Dense(3, trainable=False)(nn.BatchNormalization()(frozen(a)))
    pair = k.Model([a, b], [nn.Dense(3)(middle), nn.Subtract()([shared(a), shared(b)])])
    unbuilt = k.Sequential([nn.Dense(3), nn.LayerNormalization()])
    x, y = k.Input((3,), name="x"), k.Input((3,), name="y")
    once = pair([x, y])
    return [x, y], [*once, *pair([once[1], x]), unbuilt(unbuilt(y)), shared(y)]


def free_sizes(k):
    nn = k.layers
    x = k.Input((None, None, 2), name="x")
    layers = [nn.Conv2DTranspose(2, size, 2, "same") for size in (2, 3, 4)]
    layers += [nn.Conv2D(2, 4, 2, "same"), nn.UpSampling2D(interpolation="bilinear"), nn.CenterCrop(3, 4)]
    outputs = [layer(x) for layer in layers]
    return [x], [*outputs, nn.Bidirectional(nn.GRU(2, return_sequences=True))(nn.Reshape((-1, 2))(x))]


def cudnn(k, portable=False):
    """These layers need a GPU. The answer comes from their portable twins, for which Keras converts the weights."""
    nn = k.layers
    lstm = nn.LSTM if portable else tf_keras.src.layers.CuDNNLSTM
    gru = nn.GRU if portable else tf_keras.src.layers.CuDNNGRU
    x = k.Input((5, 4), name="x")
    y, h, c = lstm(3, return_sequences=True, return_state=True)(x)
    return [x], [
        y,
        lstm(3, go_backwards=True)(x, initial_state=[h, c]),
        gru(3, return_sequences=True)(x, initial_state=h),
        nn.Bidirectional(lstm(2, return_sequences=True))(x),
        nn.Bidirectional(gru(5))(x),
    ]


def audio(k):
    nn = k.layers
    x = k.Input((24, 2), name="x")
    line = nn.Flatten()(x)
    first = {"data_format": "channels_first"}
    mel = {"fft_length": 16, "sequence_stride": 5, "num_mel_bins": 4, "sampling_rate": 4000}
    return [x], [
        *(nn.STFTSpectrogram(mode, 6)(x) for mode in ["log", "magnitude", "psd", "real", "imag", "angle", "stft"]),
        nn.STFTSpectrogram("stft", 7, 4, 16, padding="same", expand_dims=True)(x),
        *(nn.STFTSpectrogram("psd", 4, expand_dims=e, **first)(nn.Permute((2, 1))(x)) for e in [False, True]),
        nn.MelSpectrogram(**mel)(line),
        nn.MelSpectrogram(**mel, sequence_length=11, window="hamming", top_db=9.0, ref_power=2.0)(line),
        nn.MelSpectrogram(**mel, sequence_length=12, window=None, power_to_db=False, mag_exp=1.0, max_freq=1500)(line),
    ]


def own_layers(k):
    """Layers and settings that only Keras 3 has."""
    nn = k.layers
    x, free = k.Input((4, 7, 3), name="x"), k.Input((None, None, 2), name="free")
    padded = {"pad_to_aspect_ratio": True}
    return [x, free], [
        nn.Resizing(5, 5, fill_value=0.5, **padded)(x),
        nn.Resizing(2, 9, "nearest", data_format="channels_first", **padded)(x),
        nn.Resizing(3, 7, **padded)(free),
        k.ops.image.resize(x, (6, 4), fill_value=-1, **padded),
        nn.Mosaic()(x),
        nn.GlobalAveragePooling2D()(nn.RandomCrop(2, 3)(x)),
        nn.TernaryDense(4, activation="tanh")(x),
        nn.TernaryDense(2, threshold=0.3, use_bias=False)(x),
    ]


def model_of(k, gallery, separate, **options):
    k.backend.clear_session()
    inputs, outputs = gallery(k, **options)
    nn = k.layers
    if separate:
        outputs = [
            nn.Identity(name=f"{i}_{y._keras_history[0].name}".replace(".", "_"))(y) for i, y in enumerate(outputs)
        ]
    else:
        outputs = [nn.Concatenate(name="all")([nn.Flatten()(nn.Rescaling(1)(y)) for y in outputs])]
    return k.Model(inputs, outputs)


def write(folder, k, gallery, file, separate):
    model = model_of(k, gallery, separate)
    inputs, output_names = model.inputs, model.output_names
    random = np.random.default_rng(0)
    for weight in model.weights:
        if weight.dtype in ("float32", tf.float32):
            low = 0.2 if "variance" in weight.name else -0.7
            weight.assign(random.uniform(low, 0.7, weight.shape).astype("float32"))
    tokens = np.array([[1, 3, 2, 0, 0], [0, 2, 0, 1, 3]], "int32")
    shapes = [[size or [2, 5, 6][axis] for axis, size in enumerate(x.shape)] for x in inputs]
    values = [random.normal(size=shape).astype("float32") for shape in shapes]
    if inputs[0].name == "tokens":
        values[0] = tokens

    folder.mkdir(parents=True, exist_ok=True)
    case = {"model": file, "producer": f"TensorFlow {tf.__version__}, {k.__name__} {k.__version__}", "tolerance": 1e-5}
    if file == "model.json":
        case["weights"] = "model.weights.h5" if k is keras else "weights.h5"
        (folder / file).write_text(model.to_json())
        model.save_weights(folder / case["weights"])
    else:
        model.save(folder / file)
    if gallery is cudnn:
        model = model_of(k, gallery, separate, portable=True)
        model.load_weights(folder / file)
    answers = tf.nest.flatten(model.predict_on_batch(values))
    for role, names, arrays in [("input", [x.name for x in inputs], values), ("output", output_names, answers)]:
        case[role + "s"] = [{"name": name, "file": f"{role}_{i}.npy"} for i, name in enumerate(names)]
        for i, array in enumerate(arrays):
            np.save(folder / f"{role}_{i}.npy", array)
    (folder / "case.json").write_text(json.dumps(case, indent=1) + "\n")


def main():
    separate = len(sys.argv) > 1
    root = Path(sys.argv[1]) if separate else Path(__file__).parent
    for gallery in [images, sequences, functions, nesting, free_sizes]:
        for k, version, usual in [(tf_keras, 2, "h5"), (keras, 3, "keras")]:
            for suffix in ["h5", "keras", "json"] if separate or gallery is nesting else [usual]:
                write(root / f"{gallery.__name__}_keras{version}_{suffix}", k, gallery, f"model.{suffix}", separate)
    write(root / "cudnn_keras2_h5", tf_keras, cudnn, "model.h5", separate)
    write(root / "audio_keras3_keras", keras, audio, "model.keras", separate)
    write(root / "own_layers_keras3_keras", keras, own_layers, "model.keras", separate)


if __name__ == "__main__":
    main()
