"""Conditions, loops and lists. Each is written both as TensorFlow 2 and as TensorFlow 1 spell it."""

import numpy as np
import tensorflow as tf
from operator_cases import normal

tf1 = tf.compat.v1
WEIGHTS = normal(3, 3)


def positive(x):
    return tf.reduce_sum(x) > 0


def two_results(x):
    return tf.cond(positive(x), lambda: (x * 2, tf.constant(1)), lambda: (x[:1] - 1, tf.constant(2)))


def one_predicate_twice(x):
    test = positive(x)
    y = tf.cond(test, lambda: x + 1, lambda: x)
    return tf.cond(test, lambda: tf.cond(test, lambda: y * y, lambda: y), lambda: y - x)


def nested_conditions(x):
    return tf.cond(positive(x), lambda: tf.cond(x[0, 0] > 1, lambda: x + 1, lambda: x * 3), lambda: -x)


def untaken_branch_would_fail(x, i):
    return tf.cond(i < tf.shape(x)[0], lambda: tf.gather(x, i), lambda: x[0])


def until_large(x):
    return tf.while_loop(lambda n, x: tf.reduce_sum(x) < 100, lambda n, x: (n + 1, tf.abs(x) * 2), (0, x))


def counted(x, n):
    return tf.while_loop(
        lambda i, _: i < n, lambda i, y: (i + 1, tf.tanh(y @ WEIGHTS + x)), (1, x), maximum_iterations=4
    )


def growing(x):
    def step(i, y):
        return i + 1, tf.concat([y, y[-1:] * 2], 0)

    return tf.while_loop(lambda i, _: i < 3, step, (0, x), (tf.TensorShape([]), tf.TensorShape([None, None])))[1]


def nested_loops(x):
    def inner(i, y):
        def step(j, z):
            return j + 1, tf.cond(tf.equal(j % 2, 0), lambda: z + x, lambda: z * 0.5)

        return i + 1, tf.while_loop(lambda j, _: j < i, step, (0, y))[1]

    return tf.while_loop(lambda i, _: i < 4, inner, (0, x))[1]


def loop_in_branch(x):
    return tf.cond(positive(x), lambda: until_large(x)[1], lambda: x)


def reads_what_it_writes(x):
    start = tf.TensorArray(tf.float32, 5, clear_after_read=False).write(0, x)
    return tf.while_loop(lambda i, _: i < 5, lambda i, a: (i + 1, a.write(i, a.read(i - 1) * x)), (1, start))[1].stack()


def lengthens(x):
    start = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    rows = tf.while_loop(lambda i, _: i < 3, lambda i, a: (i + 1, a.write(i, x + tf.cast(i, x.dtype))), (0, start))[1]
    return rows.concat(), rows.size()


def detections_for_each_image(x):
    def best(row):
        kept = tf.boolean_mask(row, row > 0)
        return tf.pad(kept, [[0, 4 - tf.shape(kept)[0]]])

    return tf.map_fn(best, x)


def asserted(x):
    with tf.control_dependencies([tf.debugging.assert_less(x, 100.0), tf1.Print(x[:0], []).op]):
        return x + 1


def define(case):
    x = np.abs(normal(2, 3)) + 0.1
    signs = [(-x,), (x + 1,)]
    for function in (two_results, one_predicate_twice, nested_conditions, loop_in_branch):
        case(function.__name__, function, x, others=signs)
    case("untaken_branch_would_fail", untaken_branch_would_fail, x, np.int32(1), others=[(x, np.int32(7))])
    branches = [(x, np.int32(i)) for i in (1, 2, -1, 9)]
    case(
        "cases", lambda x, i: tf.switch_case(i, [lambda: x, lambda: -x, lambda: x * x]), x, np.int32(0), others=branches
    )
    case("until_large", until_large, x, others=[(x + 100,)])
    case("counted", counted, x, np.int32(3), others=[(x, np.int32(n)) for n in (-2, 9)])
    for function in (growing, nested_loops, reads_what_it_writes, lengthens, asserted):
        case(function.__name__, function, x)
    case("scan", lambda x: tf.scan(lambda state, row: tf.tanh(state @ WEIGHTS + row), x), normal(4, 2, 3))
    case("nested_maps", lambda x: tf.map_fn(lambda rows: tf.map_fn(tf.cumsum, rows), x), normal(2, 3, 2))
    case("detections_for_each_image", detections_for_each_image, normal(3, 4))
