#!/usr/bin/env python3
"""Writes the skeletons in zoo/tensorflow/ from the zoo's Keras models. Needs tensorflow and tf-keras.

Each model is also left whole under --out, with an input and TensorFlow's answer, for `kiln verify --expect`.
"""

import argparse
import json
import lzma
import tempfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tensorflow as tf
import tf_keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from zoo import skeleton


def seeded_model(name: str) -> tuple[Any, list[skeleton.Recipe]]:
    recipes: list[skeleton.Recipe] = []
    with tempfile.NamedTemporaryFile(suffix=".h5") as path:
        Path(path.name).write_bytes(lzma.decompress((skeleton.SKELETONS.parent / f"{name}.h5.xz").read_bytes()))
        model = tf_keras.models.load_model(path.name, compile=False)
        with h5py.File(path.name) as file:
            for layer in model.layers:
                for weight in layer.weights:
                    stored = file["model_weights"][layer.name][weight.name]
                    if "fill" in stored.attrs:
                        recipes.append({"seed": len(recipes), "shape": stored.shape} | json.loads(stored.attrs["fill"]))
                        weight.assign(skeleton.draw(recipes[-1]))
    return model, recipes


def export(name: str, out: Path) -> None:
    model, recipes = seeded_model(name)
    takes_bytes = name == "mobilenetv2"
    image = np.random.default_rng(0).random((1, *model.input_shape[1:]), np.float32)

    def predict(x: Any) -> Any:
        return model(tf.cast(x, tf.float32) / 127.5 - 1 if takes_bytes else x, training=False)

    given = (image * 256).astype(np.uint8) if takes_bytes else image
    np.savez(out / f"{name}.npz", given, *tf.nest.flatten(predict(given)))
    function = tf.function(predict).get_concrete_function(tf.TensorSpec(model.input_shape, given.dtype, "image"))
    if name == "yolov4":
        model.save(out / name, signatures=function, save_traces=False)
        weights_file = "variables/variables.data-00000-of-00001"
    else:
        weights_file = "frozen.pb"
        (out / name).mkdir(exist_ok=True)
        graph = convert_variables_to_constants_v2(function).graph.as_graph_def()
        (out / name / weights_file).write_bytes(graph.SerializeToString())
    skeleton.cut(out / name, weights_file, recipes, name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    for name in ("mobilenetv2", "inception150", "yolov4"):
        export(name, out)


if __name__ == "__main__":
    main()
