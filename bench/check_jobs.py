#!/usr/bin/env python3
"""Does the five jobs of docs/recipes.md at full size, side by side, and checks them against Kiln's CPU answers.

    check_jobs.py KILN [JOB...] [--device cpu|cuda] [--effort N]

Every engine is run without NVRTC. Exits 0 if every job is right.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from check_cases import mismatch
from check_zoo import Kiln, Tensors
from zoo import make, skeleton


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise RuntimeError(otherwise)


class Job:
    """A model with one image input, the engine built from it, and the largest error seen so far."""

    def __init__(self, kiln: Kiln, model: Path, device: str, effort: int = 2) -> None:
        self.kiln, self.model, self.device, self.effort = kiln, model, device, effort
        self.engine = kiln.work / "engine.kiln"
        about = kiln.inspect(model)
        self.port, self.outputs = about["inputs"][0], [output["name"] for output in about["outputs"]]
        self.tolerance = 1e-4 if device == "cpu" else 1.5e-2
        self.error = 0.0

    def shape(self, batch: int) -> str:
        return "x".join(map(str, (batch, *self.port["shape"][1:])))

    def images(self, batch: int, *size: int) -> np.ndarray:
        values = np.random.default_rng(batch).random((batch, *(size or self.port["shape"][1:])), np.float32)
        return (values * 256).astype(np.uint8) if self.port["dtype"] == "uint8" else values

    def build(self, *options: str) -> int:
        """Returns the most memory that a plan of the engine needs."""
        self.kiln.call(
            "build", self.model, "-o", self.engine, f"--device={self.device}", f"--effort={self.effort}", *options
        )
        plans = self.kiln.inspect(self.engine)["plans"]
        require({step["device"] for plan in plans for step in plan["steps"]} == {self.device}, "a step runs elsewhere")
        return max(int(plan["memory_bytes"]["total"]) for plan in plans)

    def run(self, images: np.ndarray, *options: str) -> Tensors:
        return self.kiln.without_compiler().run(self.engine, images, self.outputs, self.device, *options)

    def reference(self, images: np.ndarray) -> Tensors:
        return self.kiln.run(self.model, images, self.outputs, "cpu")

    def compare(self, got: Tensors, want: Tensors, batch: int) -> None:
        """Each image on its own, so that one in the wrong place shows."""
        for name in self.outputs:
            for mine, right in zip(got[name], want[name][:batch], strict=True):
                fault = mismatch(mine, right, self.tolerance)
                require(not fault, f"batch {batch}, {name}: {fault}")
                self.error = max(self.error, float(np.linalg.norm(mine - right) / np.linalg.norm(right)))

    def check_batches(self, *batches: int) -> None:
        images = self.images(max(batches))
        want = self.reference(images)
        for batch in batches:
            self.compare(self.run(images[:batch]), want, batch)


def saved_model(job: Job) -> None:
    job.build("--fp16", "--shapes", job.shape(1), "--max-shapes", job.shape(4))
    job.check_batches(1, 3, 4)


def beyond_profile(job: Job) -> None:
    job.build("--fp16", "--shapes", job.shape(2))
    job.check_batches(1, 5)


def no_workspace(job: Job) -> None:
    needed = job.build("--fp16", "--shapes", job.shape(1))
    job.build("--fp16", "--shapes", job.shape(1), "--memory-limit", str(needed))
    job.check_batches(1)


def memory_share(job: Job) -> None:
    needed = job.build("--shapes", job.shape(8), "--memory-limit", "30%")
    images = job.images(8)
    want = job.reference(images)
    job.compare(job.run(images), want, 8)
    # 30% of most cards is plenty, so a limit that binds is tried too.
    job.compare(job.run(images, "--memory-limit", str(needed - 1), "--effort=0"), want, 8)


def channels_first(job: Job) -> None:
    job.build()
    images = job.images(2)
    given = images.transpose(0, 3, 1, 2)
    job.compare(job.run(given, "--input-layout", "nchw"), job.reference(images), 2)
    try:
        job.run(given)
    except RuntimeError as refusal:
        require("exit 1" in str(refusal) and "--input-layout nchw" in str(refusal), str(refusal))
    else:
        raise RuntimeError("channels first was accepted without its option")


# What each job does, and its full-size model: a TensorFlow skeleton and the path within it, or a file of the zoo.
JOBS: dict[str, tuple[Callable[[Job], None], str]] = {
    "saved_model": (saved_model, "yolov4/"),
    "beyond_profile": (beyond_profile, "yolov4_resnet18.onnx"),
    "no_workspace": (no_workspace, "unet.h5"),
    "memory_share": (memory_share, "mobilenetv2/frozen.pb"),
    "channels_first": (channels_first, "inception150/frozen.pb"),
}


def filled(name: str, folder: Path) -> Path:
    if "/" in name:
        skeleton.fill(name.split("/")[0], folder / name.split("/")[0])
    else:
        maker = make.make_h5 if name.endswith(".h5") else make.make_onnx
        maker(make.ZOO / f"{name}.xz", folder / name, np.random.default_rng(0))
    return folder / name


def attempt(name: str, args: argparse.Namespace) -> bool:
    start, (work, model) = time.perf_counter(), JOBS[name]
    with tempfile.TemporaryDirectory() as folder:
        try:
            job = Job(Kiln(args.kiln, Path(folder)), filled(model, Path(folder)), args.device, args.effort)
            work(job)
            error, verdict = f"{job.error:.1e}", "right"
        except RuntimeError as failure:
            error, verdict = "", str(failure)
    print(f"{name}\t{time.perf_counter() - start:.1f}\t{error}\t{verdict}", flush=True)
    return verdict == "right"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kiln")
    parser.add_argument("jobs", nargs="*", default=list(JOBS), metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--effort", type=int, default=2)
    args = parser.parse_args()
    print("job\tseconds\tl2_error\tanswer", flush=True)
    with ThreadPoolExecutor(len(JOBS)) as pool:
        return int(not all(list(pool.map(lambda name: attempt(name, args), args.jobs))))


if __name__ == "__main__":
    sys.exit(main())
