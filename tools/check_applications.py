"""Saves well-known models with their own frameworks, and checks Kiln's answers against theirs. Too slow for CI.

    python tools/check_applications.py build/bin/kiln [NAME...] [--keras 2] [-- KILN_OPTION...]

A NAME is a model of keras.applications, or resnet, vit or detr from Hugging Face. With none, all are checked.
The former need tensorflow (and tf-keras for --keras 2); the latter torch, transformers, timm and onnx.
"""

import argparse
import importlib
import json
import multiprocessing
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

CHECKER = Path(__file__).resolve().parent.parent / "bench" / "check_cases.py"
HUGGING_FACE = {
    "resnet": ("AutoModelForImageClassification", "microsoft/resnet-50", ["logits"]),
    "vit": ("AutoModelForImageClassification", "google/vit-base-patch16-224", ["logits"]),
    "detr": ("AutoModelForObjectDetection", "facebook/detr-resnet-50", ["logits", "pred_boxes"]),
}
Arrays = dict[str, NDArray[Any]]


def write_case(folder: Path, model: str, inputs: Arrays, outputs: Arrays) -> None:
    case: dict[str, Any] = {"model": model}
    for role, arrays in [("input", inputs), ("output", outputs)]:
        case[role + "s"] = [{"name": name, "file": f"{role}_{i}.npy"} for i, name in enumerate(arrays)]
        for i, array in enumerate(arrays.values()):
            np.save(folder / f"{role}_{i}.npy", array)
    (folder / "case.json").write_text(json.dumps(case))


def save_keras(keras: Any, name: str, root: Path) -> None:
    import tensorflow as tf

    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    shape = [size or 224 for size in model.input_shape[1:]]
    rng = np.random.default_rng(0)
    images = rng.uniform(0, 255, (4, *shape)).astype("float32")
    # With random weights, the signal dies out unless the batch norms have seen real statistics.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            # With offsets of zero a deep ResNet is chaotic: Keras itself lands 5e-4 from its float64 answer.
            for weight, low in ((layer.gamma, 0.5), (layer.beta, 0.0)):
                if weight is not None:
                    weight.assign(rng.uniform(low, low + 1, weight.shape).astype("float32"))
    model(images, training=True)
    image = images[:1]
    answer = model(image, training=False).numpy()

    for form in ["h5", "keras", "savedmodel"]:
        folder = root / f"{name}_{form}"
        folder.mkdir()
        names = model.layers[0].name, model.output_names[0]
        if form == "savedmodel":
            model.export(str(folder / "model.savedmodel"))
            signature = tf.saved_model.load(str(folder / "model.savedmodel")).signatures["serving_default"]
            names = next(iter(signature.structured_input_signature[1])), next(iter(signature.structured_outputs))
        else:
            model.save(str(folder / f"model.{form}"))
        write_case(folder, f"model.{form}", {names[0]: image}, {names[1]: answer})


def save_hugging_face(name: str, root: Path) -> None:
    import torch

    loader, repository, outputs = HUGGING_FACE[name]
    model = getattr(importlib.import_module("transformers"), loader).from_pretrained(repository).eval()
    image = torch.randn(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    folder = root / f"{name}_onnx"
    folder.mkdir()
    with torch.no_grad():
        answers = model(image)
        ports = {"input_names": ["image"], "output_names": outputs, "dynamic_axes": {"image": {0: "batch"}}}
        torch.onnx.export(model, (image[:1],), str(folder / "model.onnx"), dynamo=False, **ports)
    write_case(folder, "model.onnx", {"image": image.numpy()}, {output: answers[output].numpy() for output in outputs})


def save(package: str, name: str, root: Path) -> None:
    if name in HUGGING_FACE:
        save_hugging_face(name, root)
    else:
        save_keras(importlib.import_module(package), name, root)


def main() -> int:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kiln")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--keras", choices=["2", "3"], default="3")
    options = parser.parse_args(sys.argv[1:split])
    package = "keras" if options.keras == "3" else "tf_keras"
    names = options.names or [
        *(name for name in dir(importlib.import_module(package).applications) if name[0].isupper()),
        *HUGGING_FACE,
    ]
    failed = []
    for name in names:
        with tempfile.TemporaryDirectory() as root:
            # A process for each, since TensorFlow never gives a model's memory back.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(save, package, name, Path(root)).result()
            print(f"{name}: ", end="", flush=True)
            if subprocess.run([sys.executable, CHECKER, options.kiln, root, *sys.argv[split:]], check=False).returncode:
                failed.append(name)
    print(f"{len(names) - len(failed)} of {len(names)} models match in every format. Failed: {failed or 'none'}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
