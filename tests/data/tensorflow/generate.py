"""Writes the models in this folder and TensorFlow's answers. Run it here, with TensorFlow 2.19.

cases.json lists each case's model, import options and tensors; tensors.bin holds the tensors' elements.
"""

import json
import os
from pathlib import Path

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

import control_cases
import numpy as np
import operator_cases
import tensorflow as tf
import whole_models

tf1 = tf.compat.v1


class Recorder:
    def __init__(self):
        self.cases = []
        self.elements = bytearray()
        self.offsets = {}

    def store(self, name, array):
        array = np.asarray(array)
        data = array.tobytes()
        if data not in self.offsets:
            self.offsets[data] = len(self.elements)
            self.elements += data
        return [name, array.dtype.name, array.shape, self.offsets[data]]

    def add(self, name, model, inputs, outputs, **options):
        """`inputs` and `outputs` map names to arrays."""
        tensors = {
            role: [self.store(*entry) for entry in named.items()]
            for role, named in (("inputs", inputs), ("outputs", outputs))
        }
        self.cases.append({"name": name, "model": model, **tensors, **options})

    def write(self):
        lines = ",\n".join(json.dumps(case, separators=(",", ":")) for case in self.cases)
        Path("cases.json").write_text(f"[\n{lines}\n]\n")
        Path("tensors.bin").write_bytes(self.elements)


def write_graph(recorder, model, define, suffix=""):
    """Puts each case that `define` states into one graph twice: with fixed sizes, and with free ones."""
    graph = tf.Graph()

    def case(name, function, *arrays, fixed=(), others=()):
        """`fixed` lists the axes of each input that stay fixed. `others` are more inputs for the same nodes."""
        for variant in (name + suffix, name + suffix + "_free"):
            with graph.name_scope(f"{len(recorder.cases)}"):
                inputs = []
                for array in map(np.asarray, arrays):
                    free = [size if axis - array.ndim in fixed else None for axis, size in enumerate(array.shape)]
                    inputs.append(tf1.placeholder(array.dtype, free if variant.endswith("_free") else array.shape, "x"))
                outputs = list({y.name: y for y in tf.nest.flatten(function(*inputs))}.values())
            for i, feeds in enumerate((arrays, *others)):
                fed = {x.name: np.asarray(feed) for x, feed in zip(inputs, feeds, strict=True)}
                with tf1.Session(graph=graph) as session:
                    answers = session.run({y.name: y for y in outputs}, fed)
                recorder.add(variant + (f"_{i}" if i else ""), model, fed, answers)

    with graph.as_default():
        define(case)
    whole_models.write_graph_def(graph.as_graph_def(), model)


def main():
    recorder = Recorder()
    write_graph(recorder, "operators.pb", operator_cases.define)
    write_graph(recorder, "functional_control.pb", control_cases.define, "_v2")
    tf1.disable_control_flow_v2()
    write_graph(recorder, "switch_and_merge.pb", control_cases.define, "_v1")
    whole_models.write_version_1(recorder)
    tf1.enable_control_flow_v2()
    whole_models.write_version_2(recorder)
    recorder.write()


if __name__ == "__main__":
    main()
