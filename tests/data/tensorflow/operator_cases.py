"""Cases for the operator tables: a name, a function and its inputs."""

import numpy as np
import tensorflow as tf

tf1 = tf.compat.v1
raw = tf.raw_ops
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int32)


def boxes(*shape, scale=1.0):
    corner = rng.uniform(-0.1, 0.6, (*shape, 2))
    return (np.concatenate([corner, corner + rng.uniform(0.2, 0.6, (*shape, 2))], -1) * scale).astype(np.float32)


def each(names, *arguments):
    return [getattr(tf.math, name)(*arguments) for name in names.split()]


def mathematics(case):
    x, y, cube = normal(2, 5), normal(5), normal(2, 3, 4)
    whole, divisors = ints(-7, -6, 0, 5, 9), ints(2, -4, 3, -3, 4)
    everywhere = "abs asinh atan ceil cos cosh erf erfc exp expm1 floor negative rint sigmoid sign sin sinh square tan"
    case("unary", lambda x: each(everywhere + " tanh reciprocal softplus softsign", x), x)
    case("unit_domain", lambda x: each("acos asin atanh log log1p sqrt rsqrt", x), np.abs(np.tanh(x)))
    binary = "add subtract multiply maximum minimum squared_difference floordiv floormod"
    compare = " equal not_equal less less_equal greater greater_equal"
    case("binary", lambda x, y: each(binary + compare + " atan2 divide", x, y), x, y)
    case("binary_integer", lambda x, y: each(binary + compare, x, y), whole, divisors)
    case("truncating", lambda x, y: [tf.truncatediv(x, y), tf.truncatemod(x, y), raw.Div(x=x, y=y)], whole, divisors)
    lenient = {"incompatible_shape_error": False}  # What Python's == and != set.
    case("lenient", lambda x: [raw.Equal(x=x, y=x[0], **lenient), raw.NotEqual(x=[1, 2], y=[1, 2, 3], **lenient)], x)
    case("ties", tf.round, np.float32([-2.5, -0.5, 0.5, 1.5, 2.5]))
    case("special", lambda x: each("is_nan is_inf is_finite", x), np.float32([0, np.inf, -np.inf, np.nan]))
    zeros = np.float32([0, 2, 0, 3]), np.float32([0, 0, 4, 5])
    case("no_nan", lambda x, y: each("divide_no_nan multiply_no_nan xdivy xlogy xlog1py", x, y), *zeros)
    bits = tf.bitwise
    case(
        "bits", lambda x: [bits.bitwise_xor(x, 5), bits.invert(x), bits.left_shift(x, 2), bits.right_shift(x, 1)], whole
    )
    case("casts", lambda x: [tf.cast(x * 9, t) for t in (tf.int8, tf.int64, tf.bool, tf.float16, tf.float64)], x)
    case("select_rows", lambda x: [tf1.where(x[:, 0] > 0, x, -x), tf.where(x > 0, x, 2.0)], x)
    case("clip", lambda x: raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=0.3), x)
    reductions = "reduce_sum reduce_mean reduce_prod reduce_min reduce_max reduce_euclidean_norm"
    case("reduce", lambda x: [each(reductions, x, axes) for axes in ([-1, 0], [], None)], cube)
    case("reduce_flags", lambda x: each("reduce_any reduce_all", x > -1, 1, True), cube)
    case("integer_mean", tf.reduce_mean, ints(-7, -6, 0, 5, 1))
    case("positions", lambda x: [tf.argmax(x, -2), tf.argmin(x, 0, tf.int32)], cube)
    case("running", lambda x: [tf.cumsum(x, 1, True, True), tf.math.cumprod(x, -1)], cube)
    case(
        "products", lambda a, b: [tf.matmul(a, b, transpose_b=True), tf.einsum("bij,kj->kbi", a, b)], cube, normal(5, 4)
    )
    case("tensordot", lambda a: tf.tensordot(a, normal(4, 3, 2), [[1, 2], [1, 0]]), cube)
    case("cross", tf.linalg.cross, normal(2, 3), normal(2, 3))
    bounds = np.float32([[-1, 0, 0, 2]])
    case("search", lambda v: [tf.searchsorted(bounds, v, side) for side in ("left", "right")], np.float32([[0, 1, 3]]))
    case("bucketize", lambda x: raw.Bucketize(input=x, boundaries=[-1, 0, 0.5]), x)
    case("large_uniform_constant", lambda x: tf.reduce_sum(x * tf.constant(2.0, shape=[1000, 5]), 0), y)


def arrays(case):
    x, cube, image = normal(3, 4), normal(2, 3, 4), normal(2, 4, 6, 4)
    case("shapes", lambda x: [raw.Shape(input=x), raw.Size(input=x), raw.Rank(input=x), raw.ZerosLike(x=x)], cube)
    case("reshape", lambda x: tf.reshape(x, [tf.shape(x)[0], -1]), cube)
    case("join", lambda x: [tf.concat([x, -x], -2), tf.stack([x, -x], -1), tf.unstack(x, 3, 1)], cube)
    case("split", lambda x: [tf.split(x, 2, -1), tf.split(x, [1, -1, 2], 2)], cube)
    case("squeeze", lambda x: tf.squeeze(x[:, None, :1], [-2]), cube)
    case("tile", lambda x: [tf.tile(x, [2, 1]), tf.broadcast_to(x, [2, 3, 4]), tf.repeat(x, 2, 0)], x)
    case("broadcast_shape", lambda a, b: tf.broadcast_dynamic_shape(tf.shape(a), tf.shape(b)), cube, normal(3, 1))
    case("pad", lambda x: [tf.pad(x, [[1, 0], [2, 1]], mode, 1.5) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")], x)
    case("roll", lambda x: [tf.roll(x, [1, -6, 2], [0, -1, 0]), tf.reverse(x, [0, -1])], cube)
    case("reverse_sequence", lambda x, n: tf.reverse_sequence(x, n, 1, 0), cube, ints(2, 3))
    case("range", lambda x: [tf.range(tf.shape(x)[1], -3, -2), tf.range(0.5, 2, 0.4), tf.linspace(x[0, 0], 2, 4)], x)
    case("one_hot", lambda i: tf.one_hot(i, 3, 2.0, -1.0, 0), ints(0, -1, 2, 3))
    case("depth", lambda x: [tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x, 2)], image)
    case("to_batch", lambda x: tf.space_to_batch(x, [3, 2], [[1, 1], [0, 2]]), image)
    case("from_batch", lambda x: tf.batch_to_space(x, [2, 3], [[1, 0], [2, 1]]), normal(12, 2, 2, 1))


def indexing(case):
    x, cube, rows = normal(4, 3), normal(2, 3, 4), ints([2], [0], [2])
    case("slices", lambda x: [x[-1], x[:, ::-1], x[..., None, 1:-1], x[None, 1, ..., 3:0:-2], x[:, 5:], x[-9:9]], cube)
    case("slice_at", lambda x, i: [x[:, i], x[..., i::i], tf.slice(x, [0, i, 1], [-1, 1, 2])], cube, np.int32(2))
    picks = ints([1, 0], [2, 2])
    case(
        "gather",
        lambda x, i: [tf.gather(x, i, axis=axis, batch_dims=n) for axis in (1, 2) for n in (0, 1)],
        cube,
        picks,
    )
    case("gather_nd", lambda x: [tf.gather_nd(x, [[1, 2], [0, 0]]), tf.gather_nd(x, [[2], [1]], 1)], cube)
    scatters = [getattr(tf, "tensor_scatter_nd_" + name) for name in ("add", "sub", "max", "min")]
    case("scatter", lambda x: [[f(x, rows, x[:3]) for f in scatters], tf.scatter_nd(rows, x[:3], [4, 3])], x)
    case("scatter_update", lambda x: tf.tensor_scatter_nd_update(x, [[1, 2], [3, 0]], x[0, :2]), x)
    update = {"begin": [3, 1], "end": [0, 3], "strides": [-2, 1]}
    case("slice_update", lambda x: raw.TensorStridedSliceUpdate(input=x, value=-x[:2, :2], **update), x)
    unsorted = "unsorted_segment_sum unsorted_segment_prod unsorted_segment_max unsorted_segment_min"
    case("unsorted_segments", lambda x, i: each(unsorted, x, i, 3), x, ints(2, -1, 0, 2))
    ordered = "segment_sum segment_prod segment_max segment_min segment_mean"
    case("sorted_segments", lambda x, i: each(ordered, x, i), x, ints(0, 0, 2, 2))
    case("where", lambda x: [tf.where(x > 0), tf.boolean_mask(x, x[:, 0] > 0)], x, others=[(-np.abs(x),)])
    case("partition", lambda x, i: tf.dynamic_partition(x, i, 3), x, ints(2, 0, 2, 2))
    case("stitch", lambda x: tf.dynamic_stitch([[3, 0], [1, 2]], [x[:2], x[2:]]), x)
    case("sets", lambda i: [list(tf.unique(i)), list(tf1.setdiff1d(i, [1, 7]))], ints(4, 1, 4, 9, 1, 3))
    case("top_k", lambda x: [list(tf.math.top_k(x, 2)), tf.math.in_top_k([0, 1, 2, 0], x, 2), tf.argsort(x)], x)
    case("permutation", tf.math.invert_permutation, ints(2, 0, 3, 1))
    linalg = tf.linalg
    case("diagonals", lambda x: [linalg.diag(x), linalg.diag_part(x), linalg.set_diag(x, x[..., 0])], cube)
    case("band", lambda x: [linalg.band_part(x, 1, -1), linalg.band_part(x, 0, 1)], cube)
    case("tensor_diagonal", lambda x: [linalg.tensor_diag(x[:2]), linalg.tensor_diag_part(x[:3])], x)
    case("sparse_to_dense", lambda v: tf1.sparse_to_dense([[0, 1], [2, 0]], [3, 2], v, 7.0), normal(2))


def windows(case):
    x, volume, line = normal(1, 7, 6, 2), normal(1, 3, 4, 4, 2), normal(2, 9, 2)
    kernel, even, cubic = normal(3, 2, 2, 3), normal(4, 4, 2, 2), normal(2, 2, 3, 2, 2)
    paddings = "SAME", "VALID"
    explicit = [[0, 0], [2, 0], [1, 3], [0, 0]]
    case("conv", lambda x: [tf.nn.conv2d(x, kernel, 2, p) for p in (*paddings, explicit)], x)
    case("conv_dilated", lambda x: tf.nn.conv2d(x, kernel, 1, "SAME", dilations=[2, 3]), x)
    case("conv_grouped", lambda x: tf.nn.conv2d(x, normal(2, 2, 1, 4), 1, "SAME"), x, fixed=[-1])
    case("conv_3d", lambda x: tf.nn.conv3d(x, cubic, [1, 1, 2, 2, 1], "SAME"), volume)
    case("depthwise", lambda x: tf.nn.depthwise_conv2d(x, kernel, [1, 2, 2, 1], "SAME"), x)
    case("atrous", lambda x: [tf.nn.atrous_conv2d(x, kernel, 2, p) for p in paddings], x, fixed=[-1])
    case(
        "atrous_depthwise",
        lambda x: tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "SAME", dilations=[3, 2]),
        x,
        fixed=[-1],
    )
    case("atrous_1d", lambda x: tf1.nn.convolution(x, kernel[0], "SAME", dilation_rate=[3]), line, fixed=[-1])
    case("atrous_pool", lambda x: tf.nn.pool(x, [2, 2], "MAX", padding="VALID", dilations=[2, 2]), x, fixed=[-1])

    def transposed(x, kernel, stride, padding, extra):
        size = tf.shape(x)
        return tf.nn.conv2d_transpose(x, kernel, [size[0], *tf.unstack(size[1:3] * stride + extra), 2], stride, padding)

    small = x[:, :3, :2]
    case(
        "transposed_same",
        lambda x: [transposed(x, even[:k, :k], 2, "SAME", e) for k in (1, 2, 3, 4) for e in (0, -1)],
        small,
    )
    case("transposed_valid", lambda x: [transposed(x, even, 3, "VALID", extra) for extra in (1, 3)], small)
    case("transposed_3d", lambda x: tf.nn.conv3d_transpose(x, cubic, [1, 3, 7, 4, 2], [1, 2, 1], "SAME"), volume)
    case("pool", lambda x: [f(x, [3, 2], 2, p) for f in (tf.nn.max_pool2d, tf.nn.avg_pool2d) for p in paddings], x)
    case("pool_3d", lambda x: [f(x, 2, [1, 3, 2], "SAME") for f in (tf.nn.max_pool3d, tf.nn.avg_pool3d)], volume)
    case(
        "pool_positions",
        lambda x: [list(tf.nn.max_pool_with_argmax(x, 3, 2, "SAME", include_batch_in_index=b)) for b in (False, True)],
        np.round(normal(2, 4, 5, 2)),
    )
    case(
        "patches",
        lambda x: [tf.image.extract_patches(x, [1, 2, 3, 1], [1, 3, 2, 1], [1, 2, 1, 1], p) for p in paddings],
        x,
    )
    case("grey_dilation", lambda x: tf.nn.dilation2d(x, kernel[..., 0], [1, 2, 2, 1], "SAME", "NHWC", [1] * 4), x)


def networks(case):
    x, first = normal(2, 2, 3, 4) * 3, normal(2, 4, 2, 3)
    gamma, beta, mean = normal(3, 4)
    nn = tf.nn
    case(
        "activations",
        lambda x: [f(x) for f in (nn.relu6, nn.elu, nn.selu, nn.leaky_relu, nn.gelu, nn.silu, nn.log_softmax)],
        x,
    )
    case("bias_first", lambda x: nn.bias_add(x, beta, "NCHW"), first)
    case("batch_norm", lambda x: tf1.nn.fused_batch_norm(x, gamma, beta, mean, gamma**2, is_training=False)[0], x)
    case("batch_norm_training", lambda x: tf1.nn.fused_batch_norm(x, gamma, beta, data_format="NCHW"), first)
    case("response_norm", lambda x: [nn.lrn(x), nn.lrn(x, 1, 2, 0.1, 0.75)], x)
    case(
        "cross_entropy", lambda x: list(raw.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=[1, 3])), x[0, :, 0]
    )
    q = tf.quantization
    case(
        "fake_quant",
        lambda x: [q.fake_quant_with_min_max_args(x), q.fake_quant_with_min_max_vars(x, 0.3, 2, 4, True)],
        x,
    )
    levels = rng.integers(0, 256, 9).astype(np.uint8)

    def restored(x, dtype):
        stored = tf.constant(levels.view(dtype.as_numpy_dtype), dtype)
        return [x * q.dequantize(stored, -1.3, 2.1, mode) for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")]

    case("stored_in_bytes", lambda x: [restored(x, dtype) for dtype in (tf.quint8, tf.qint8)], normal(9))
    case("fake_quant_channels", lambda x: q.fake_quant_with_min_max_vars_per_channel(x, -(gamma**2), beta**2, 5), x)
    case(
        "round_trip",
        lambda x: [q.quantize_and_dequantize_v2(x, -2, 3, s, 6, g) for s in (False, True) for g in (False, True)],
        x,
    )


def images(case):
    x = normal(1, 4, 5, 2)
    sizes = [7, 3], [1, 10]
    for name in ("nearest_neighbor", "bilinear", "bicubic"):
        resize = getattr(tf1.image, "resize_" + name)
        for grid in ("legacy", "align_corners", "half_pixel_centers"):
            flags = {} if grid == "legacy" else {grid: True}
            case(f"{name}_{grid}", lambda x, resize=resize, flags=flags: [resize(x, s, **flags) for s in sizes], x)
    case("resize_bytes", lambda x: tf1.image.resize_bilinear(x, tf.shape(x)[1:3] * 2), np.uint8(np.abs(x) * 80))
    case("nearest_inexact", lambda x: tf1.image.resize_nearest_neighbor(x, [82, 1]), x[:, :2, :1], fixed=[-3])
    case("area", lambda x: [tf1.image.resize_area(x, s, aligned) for s in sizes for aligned in (False, True)], x)
    case("letterbox", lambda x: tf.image.resize_with_pad(x, 12, 12), normal(20, 14, 1), fixed=[-1])
    kernels = "bilinear", "bicubic", "lanczos3", "gaussian", "mitchellcubic"
    case("antialias", lambda x: [tf.image.resize(x, [6, 2], kernel, antialias=True) for kernel in kernels], x)
    crops = np.float32([[0.1, 0.2, 0.9, 0.7], [0.8, 1.2, -0.2, 0.1]])
    case(
        "crop",
        lambda x, b: [
            tf.image.crop_and_resize(x, b, [1, 0], s, m, 9) for s, m in (([3, 4], "bilinear"), ([1, 3], "nearest"))
        ],
        normal(2, 4, 5, 2),
        crops,
    )
    colours = rng.uniform(size=(2, 4, 3)).astype(np.float32)
    case("colours", lambda x: [tf.image.rgb_to_hsv(x), tf.image.hsv_to_rgb(x), tf.image.adjust_contrast(x, 2)], colours)

    pixels, scores = boxes(20, scale=416), rng.uniform(size=20).astype(np.float32)
    none = [(pixels, scores * 0)]
    case("suppress_pixels", lambda b, s: tf.image.non_max_suppression(b, s, 30, 0.3, 0.2), pixels, scores, others=none)
    case(
        "suppress_padded",
        lambda b, s: list(
            raw.NonMaxSuppressionV4(
                boxes=b,
                scores=s,
                max_output_size=25,
                iou_threshold=0.3,
                score_threshold=0.2,
                pad_to_max_output_size=True,
            )
        ),
        pixels,
        scores,
    )
    case(
        "suppress_softly",
        lambda b, s: tf.image.non_max_suppression_with_scores(b, s, 30, 0.3, 0.2, 0.4),
        pixels,
        scores,
    )
    by_class = rng.uniform(size=(2, 12, 3)).astype(np.float32)
    combined = tf.image.combined_non_max_suppression
    case("combined", lambda b, s: list(combined(b, s, 4, 7, 0.4, 0.3)), boxes(2, 12, 1), by_class)
    case(
        "combined_pixels",
        lambda b, s: list(combined(b, s, 20, 50, 0.3, 0.5, clip_boxes=False)),
        boxes(2, 12, 3, scale=416),
        by_class,
    )
    case("combined_padded", lambda b, s: list(combined(b, s, 2, 50, 0.3, 0.9, True)), boxes(2, 12, 1), by_class)


def define(case):
    for family in (mathematics, arrays, indexing, windows, networks, images):
        family(case)
