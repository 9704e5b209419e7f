#!/usr/bin/env python3
"""Measures what a shape that an engine has never seen costs, without NVRTC, on zoo models with their sizes freed.

    new_shapes.py KILN [MODEL...] [--device cpu|cuda] [--shape 2x320x512x3]

`extra_ms` is how much longer the first call takes than later ones, and `ratio` is the time of those against an engine
tuned for the shape. The timed outputs are checked against ONNX Runtime. Exits 0 within 20 ms and 1.3x.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from check_jobs import Job, filled
from check_zoo import Kiln, Tensors, onnx_runtime_answer

PROFILE = ["--min-shapes=1x128x128x3", "--opt-shapes=1x416x416x3", "--max-shapes=4x640x640x3"]
MOST_EXTRA_MS, MOST_RATIO = 20, 1.3


def with_free_sizes(path: Path) -> Path:
    model = onnx.load(path)
    del model.graph.value_info[:]
    for port in (*model.graph.input, *model.graph.output):
        dimensions = port.type.tensor_type.shape.dim
        for axis in range(1, len(dimensions) - 1):
            dimensions[axis].dim_param = f"{port.name}_{axis}"
    onnx.save(model, path)
    return path


def timed(job: Job, engine: Path, images: np.ndarray, want: Tensors) -> Any:
    work = job.kiln.work
    np.save(work / "x.npy", images)
    files = {name: work / f"y{i}.npy" for i, name in enumerate(job.outputs)}
    options = [f"--input={work / 'x.npy'}", f"--device={job.device}", "--duration=0.3", "--json"]
    options += [f"--output={name}={path}" for name, path in files.items()]
    report = json.loads(job.kiln.without_compiler().call("bench", engine, *options))
    job.compare({name: np.load(path) for name, path in files.items()}, want, len(images))
    return report


def measure(name: str, work: Path, args: argparse.Namespace) -> bool:
    job = Job(Kiln(args.kiln, work), with_free_sizes(filled(f"{name}.onnx", work)), args.device)
    images = job.images(*map(int, args.shape.split("x")))
    ranged = work / "ranged.kiln"
    with ThreadPoolExecutor() as pool:  # Only the tuned build uses the GPU's time.
        options = ["--fp16", "--effort=0", f"--device={args.device}", *PROFILE]
        building = pool.submit(job.kiln.call, "build", job.model, "-o", ranged, *options)
        answer = pool.submit(onnx_runtime_answer, job.model, images)
        job.build("--fp16", "--shapes", args.shape)
        building.result()
    general, tuned = (timed(job, engine, images, answer.result()) for engine in (ranged, job.engine))
    extra, tuned_extra = (report["setup_ms"] for report in (general, tuned))
    slow, fast = (report["compute_ms"]["median"] for report in (general, tuned))
    passed = bool(extra <= MOST_EXTRA_MS and slow <= MOST_RATIO * fast)
    figures = (general["load_ms"] - extra, extra, tuned_extra, slow, fast, slow / fast)
    print(name, *(f"{figure:.3f}" for figure in figures), "met" if passed else "missed", sep="\t", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kiln")
    parser.add_argument("models", nargs="*", default=["mobilenetv2", "yolov4"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--shape", default="2x320x512x3")
    args = parser.parse_args()
    print("model\tload_ms\textra_ms\ttuned_extra_ms\tgeneral_ms\ttuned_ms\tratio\ttargets", flush=True)
    passed = True
    for name in args.models:
        with tempfile.TemporaryDirectory() as work:
            try:
                passed &= measure(name, Path(work), args)
            except RuntimeError as failure:
                print(name, failure, sep="\t", flush=True)
                passed = False
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
