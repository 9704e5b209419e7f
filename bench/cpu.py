#!/usr/bin/env python3
"""Times ONNX models on the CPU in FP32 at batch 1: Kiln beside ONNX Runtime, and OpenVINO if it is installed.

    cpu.py KILN MODEL.onnx... [--threads N] [--rounds N]

The three take turns, and each time is the best round's, so that other work on the machine matters less. Exits 0 if
every answer is within 1e-4 of ONNX Runtime's.
"""

import argparse
import importlib.util
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime as ort
from check_cases import mismatch
from check_zoo import Kiln, Tensors

SECONDS_PER_ROUND = 0.3

# Milliseconds for one inference, and its outputs.
Contender = Callable[[], tuple[float, Tensors]]


def timed(infer: Callable[[], Tensors]) -> Contender:
    def one_round() -> tuple[float, Tensors]:
        outputs = infer()
        seconds: list[float] = []
        while sum(seconds) < SECONDS_PER_ROUND:
            start = time.perf_counter()
            outputs = infer()
            seconds.append(time.perf_counter() - start)
        time.sleep(0.1)  # Its idle threads spin for a while.
        return statistics.median(seconds) * 1e3, outputs

    return one_round


def onnx_runtime(model: Path, image: np.ndarray, threads: int) -> Contender:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = ort.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
    names, feed = [output.name for output in session.get_outputs()], {session.get_inputs()[0].name: image}
    return timed(lambda: dict(zip(names, session.run(None, feed), strict=True)))


def open_vino(model: Path, image: np.ndarray, threads: int) -> Contender:
    core = importlib.import_module("openvino").Core()
    network = core.read_model(model)
    network.reshape(list(image.shape))
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(network, "CPU", settings).create_infer_request()

    def infer() -> Tensors:
        results = request.infer([image], share_inputs=True, share_outputs=True)
        return {name: result for port, result in results.items() for name in port.names}

    return timed(infer)


def kiln_bench(kiln: Kiln, model: Path, image: np.ndarray, outputs: list[str], threads: int) -> Contender:
    np.save(kiln.work / "x.npy", image)
    files = {name: kiln.work / f"y{i}.npy" for i, name in enumerate(outputs)}
    options = ["--device=cpu", f"--threads={threads}", f"--duration={SECONDS_PER_ROUND}", "--json"]
    options += [f"--input={kiln.work / 'x.npy'}", *(f"--output={name}={file}" for name, file in files.items())]

    def one_round() -> tuple[float, Tensors]:
        report = json.loads(kiln.call("bench", model, *options))
        return report["compute_ms"]["median"], {name: np.load(file) for name, file in files.items()}

    return one_round


def measure(kiln: Kiln, model: Path, threads: int, rounds: int) -> dict[str, float]:
    about = kiln.inspect(model)
    image = np.random.default_rng(0).random((1, *about["inputs"][0]["shape"][1:]), np.float32)
    contenders = {"onnxruntime": onnx_runtime(model, image, threads)}
    if importlib.util.find_spec("openvino"):
        contenders["openvino"] = open_vino(model, image, threads)
    want = contenders["onnxruntime"]()[1]
    contenders["kiln"] = kiln_bench(kiln, model, image, list(want), threads)

    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, contender in contenders.items():
            milliseconds, got = contender()
            best[name] = min(best[name], milliseconds)
            for output in want:
                if fault := mismatch(got[output], want[output], 1e-4):
                    sys.exit(f"{model.name}: {name}: {output}: {fault}")
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kiln")
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    ratios = []
    for model in args.models:
        with tempfile.TemporaryDirectory() as work:
            times = measure(Kiln(args.kiln, Path(work)), model, args.threads, args.rounds)
        ratios.append(min(ms for name, ms in times.items() if name != "kiln") / times["kiln"])
        print(
            model.stem,
            *(f"{name} {ms:.2f} ms" for name, ms in times.items()),
            f"{ratios[-1]:.2f}x",
            sep="\t",
            flush=True,
        )
    print(f"geometric mean over the faster peer: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
