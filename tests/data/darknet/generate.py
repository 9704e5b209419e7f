#!/usr/bin/env python3
"""Writes random weights for the .cfg files beside this one, and the answers of OpenCV's Darknet reader.

Needs opencv-python 4.
"""

import json
from pathlib import Path

import cv2
import numpy as np

HERE = Path(__file__).parent
RANDOM = np.random.default_rng(0)


def weights(outputs, terms, normalised, dense=False):
    kernel = [RANDOM.normal(0, terms**-0.5, outputs * terms)]
    statistics = [RANDOM.uniform(0.7, 1.5, outputs) for _ in range(3 * normalised)]
    return [RANDOM.normal(0, 0.5, outputs), *(kernel + statistics if dense else statistics + kernel)]


def save(name, header, layers, shape, outputs):
    """`layers` has the arguments of weights() for each weighted layer. `outputs` maps Kiln's names to OpenCV's."""
    folder = HERE / name
    numbers = np.concatenate([part for layer in layers for part in weights(*layer)]).astype(np.float32)
    (folder / "model.weights").write_bytes(np.array(header, np.int32).tobytes() + numbers.tobytes())
    image = RANDOM.random(shape, np.float32)
    np.save(folder / "input_0.npy", image)
    net = cv2.dnn.readNetFromDarknet(str(folder / "model.cfg"), str(folder / "model.weights"))
    net.setInput(image)
    case = {"model": "model.cfg", "weights": "model.weights", "inputs": [{"name": "input", "file": "input_0.npy"}]}
    case["outputs"] = [{"name": output, "file": f"output_{i}.npy"} for i, output in enumerate(outputs)]
    for output, answer in zip(case["outputs"], net.forward(list(outputs.values())), strict=True):
        if output["name"].startswith(("yolo", "region")):
            assert answer.all(), "OpenCV suppressed a box: make the anchors smaller"
            answer[..., 5:] /= answer[..., 4:5]  # OpenCV multiplies by the objectness.
        if output["name"].startswith("softmax"):
            answer.shape = (shape[0], -1, 1, 1)
        np.save(folder / output["file"], answer)
    (folder / "case.json").write_text(json.dumps(case, indent=1) + "\n")


if __name__ == "__main__":
    v4 = [(8, 27, 1), (4, 36, 1), (8, 9, 1), (14, 24, 0), (4, 24, 1), (7, 108, 0)]
    save(
        "yolov4",
        [0, 2, 5, 9, 0],
        v4,
        (2, 3, 16, 24),
        {"yolo_12": "yolo_12", "yolo_18": "yolo_18", "conv_11": "conv_11"},
    )
    save("yolov2", [0, 1, 0, 9], [(8, 27, 1), (8, 72, 1), (16, 40, 0)], (2, 3, 16, 24), {"region_8": "detection_out"})
    classifier = [(8, 27, 1), (8, 8, 0), (8, 8, 0), (5, 8, 0, True)]
    save("classifier", [0, 2, 0, 9, 0], classifier, (1, 3, 6, 8), {"softmax_10": "softmax_10"})
