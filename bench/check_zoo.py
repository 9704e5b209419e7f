#!/usr/bin/env python3
"""Builds and runs zoo models, and compares every output with a reference.

    check_zoo.py KILN MODEL... [--device cpu|cuda] [--jobs N]

An .onnx file is compared with ONNX Runtime. An .h5 file is compared with Keras on the CPU (this needs tensorflow and
tf-keras), and with Kiln's own CPU answer on a GPU. A GPU is checked in FP16, default FP32 and --no-tf32, and every step
must run there. Exits 0 if every answer is right.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from check_cases import mismatch

Tensors = dict[str, np.ndarray]

# Build options and the relative L2 error allowed.
MODES = {"fp16": (["--fp16"], 1.5e-2), "tf32": ([], 1.5e-2), "fp32": (["--no-tf32"], 1e-4)}


class Kiln:
    """The program under test, working in one scratch folder."""

    def __init__(self, program: str, work: Path, environment: dict[str, str] | None = None) -> None:
        self.program, self.work, self.environment = program, work, environment

    def without_compiler(self) -> "Kiln":
        """As on a machine that has only the driver."""
        absent = {"KILN_NVRTC": "/nonexistent", "KILN_CACHE_DIR": str(self.work / "empty-cache")}
        return Kiln(self.program, self.work, {**os.environ, **absent})

    def call(self, *arguments: str | Path) -> str:
        command = [self.program, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, check=False, env=self.environment)
        if done.returncode:
            raise RuntimeError(f"kiln {arguments[0]}: exit {done.returncode}: {' '.join(done.stderr.split())[:400]}")
        return done.stdout

    def inspect(self, file: Path) -> Any:
        return json.loads(self.call("inspect", file, "--json"))

    def run(self, file: Path, image: np.ndarray, outputs: list[str], device: str, *options: str) -> Tensors:
        np.save(self.work / "x.npy", image)
        files = {name: self.work / f"y{i}.npy" for i, name in enumerate(outputs)}
        named = [f"--output={name}={path}" for name, path in files.items()]
        self.call("run", file, "--device", device, "--input", self.work / "x.npy", *named, *options)
        return {name: np.load(path) for name, path in files.items()}


def onnx_runtime_answer(model: Path, image: np.ndarray) -> Tensors:
    import onnxruntime as ort

    ort.set_default_logger_severity(3)
    session = ort.InferenceSession(str(model), providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {session.get_inputs()[0].name: image}), strict=True))


def keras_answer(model: Path, image: np.ndarray) -> Tensors:
    import tf_keras

    net = tf_keras.models.load_model(model, compile=False)
    answers = net(image, training=False)
    return dict(
        zip(net.output_names, map(np.asarray, answers if isinstance(answers, list) else [answers]), strict=True)
    )


def check_mode(
    kiln: Kiln, model: Path, image: np.ndarray, want: Tensors, args: argparse.Namespace, mode: str
) -> tuple[str, str]:
    """The largest relative L2 error among the outputs, and the verdict."""
    options, tolerance = MODES[mode]
    device = args.device
    engine, shape = kiln.work / "engine.kiln", "x".join(map(str, image.shape))
    kiln.call(
        "build", model, "-o", engine, "--device", device, "--shapes", shape, "--effort", str(args.effort), *options
    )
    got = kiln.run(engine, image, list(want), device)
    faults = [f"{name}: {fault}" for name in want if (fault := mismatch(got[name], want[name], tolerance))]
    steps = [step for plan in kiln.inspect(engine)["plans"] for step in plan["steps"]]
    faults += [f"{step['name']} runs on {step['device']}" for step in steps if step["device"] != device]
    if any(got[name].shape != want[name].shape for name in want):
        return "", faults[0]
    error = max(float(np.linalg.norm(got[name] - want[name]) / np.linalg.norm(want[name])) for name in want)
    return f"{error:.1e}", faults[0] if faults else "right"


def check(model: Path, args: argparse.Namespace) -> list[tuple[str, str, str]]:
    """Mode, error and verdict for each mode that the device is checked in."""
    with tempfile.TemporaryDirectory() as work:
        kiln = Kiln(args.kiln, Path(work))
        try:
            about = kiln.inspect(model)
            shape = (args.batch, *about["inputs"][0]["shape"][1:])
            image = np.random.default_rng(args.seed).random(shape, np.float32)
            if model.suffix == ".onnx":
                want = onnx_runtime_answer(model, image)
            elif args.device == "cpu":
                want = keras_answer(model, image)
            else:
                want = kiln.run(model, image, [output["name"] for output in about["outputs"]], "cpu")
        except RuntimeError as failure:
            return [("reference", "", str(failure))]
        rows = []
        for mode in args.modes or (["fp32"] if args.device == "cpu" else MODES):
            try:
                rows.append((mode, *check_mode(kiln, model, image, want, args, mode)))
            except RuntimeError as failure:
                rows.append((mode, "", str(failure)))
        return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kiln")
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--modes", nargs="+", choices=MODES, help="check only these")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--effort", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="models checked at once")
    args = parser.parse_args()
    print("model", "mode", "l2_error", "answer", sep="\t")
    passed = True
    with ThreadPoolExecutor(args.jobs) as pool:
        for model, rows in zip(args.models, pool.map(lambda model: check(model, args), args.models), strict=True):
            for row in rows:
                print(model.name, *row, sep="\t", flush=True)
                passed &= row[-1] == "right"
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
