"""Checks what surrounds an inference: loading, calls with new device buffers, and streaming from host memory.

Usage: python3 transfer.py KILN MODEL.onnx... --batch 1 32
Loading and new buffers are judged at batch 1, and streaming on uint8 inputs (zoo/make.py --uint8) at larger batches.
Exits 0 if every answer is right and every limit is met.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime as ort
from check_cases import mismatch
from scoreboard import TOLERANCE

MOST_LOAD_MS = 150
MOST_ADDED_US = 5
LEAST_STREAMED = 0.85
BUS_US_PER_BYTE = 24 / 2**20  # Each way, at the same time.
COLUMNS = "model batch open_ms load_ms setup_ms compute_us added_us latency_us bus_us pageable pinned verdict"


def measure(model: Path, batch: int, args: argparse.Namespace, work: Path) -> bool:
    """Prints a row, and says whether it passes."""
    reference = ort.InferenceSession(str(model), providers=["CPUExecutionProvider"])
    source, names = reference.get_inputs()[0], [output.name for output in reference.get_outputs()]
    takes_bytes, rng, size = source.type == "tensor(uint8)", np.random.default_rng(0), (2, *source.shape[1:])
    images = rng.integers(256, size=size, dtype=np.uint8) if takes_bytes else rng.random(size, np.float32)
    order = rng.permutation(batch) % len(images)
    np.save(work / "x.npy", images[order])

    def call(*arguments: str | Path) -> str:
        return subprocess.check_output([args.kiln, *arguments, "--device", args.device], text=True)

    engine = (args.engines or work) / f"{model.stem}_{batch}.kiln"
    if not engine.exists():
        shape = "x".join(map(str, (batch, *size[1:])))
        call("build", model, "-o", engine, "--fp16", "--effort", "0", "--shapes", shape)
    files = [f"--input={work / 'x.npy'}", *(f"--output={name}={work / f'y{i}.npy'}" for i, name in enumerate(names))]
    report = json.loads(call("bench", engine, *files, "--duration", args.duration, "--json"))
    outputs = [np.load(work / f"y{i}.npy") for i in range(len(names))]
    wrong = any(
        mismatch(got, answers[image], TOLERANCE)
        for output, answers in zip(outputs, reference.run(None, {source.name: images}), strict=True)
        for got, image in zip(output, order, strict=True)
    )

    compute, rotating, latency = (report[f"{key}_ms"]["median"] * 1e3 for key in ("compute", "rotating", "latency"))
    bus = BUS_US_PER_BYTE * max(batch * images[0].nbytes, sum(output.nbytes for output in outputs))
    shares = {memory: max(compute, bus) / (report["streamed_ms"][memory] * 1e3) for memory in ("pageable", "pinned")}
    failures = {
        "answer": wrong or not report["outputs_agree"],
        "load": batch == 1 and report["load_ms"] > MOST_LOAD_MS,
        "added": batch == 1 and rotating - compute > MOST_ADDED_US,
        **{memory: batch > 1 and takes_bytes and share < LEAST_STREAMED for memory, share in shares.items()},
    }
    failed = ",".join(name for name, fails in failures.items() if fails)
    times = [report[f"{key}_ms"] for key in ("open_device", "load", "setup")]
    times += [compute, rotating - compute, latency, bus]
    cells = [*(f"{time:.1f}" for time in times), *(f"{share:.0%}" for share in shares.values())]
    print_row([model.stem, str(batch), *cells, f"FAIL:{failed}" if failed else "pass"])
    return not failed


def print_row(cells: list[str]) -> None:
    print(cells[0].ljust(22), *(cell.rjust(10) for cell in cells[1:]), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kiln")
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--batch", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--engines", type=Path, metavar="DIR", help="use MODEL_BATCH.kiln there; build those missing")
    parser.add_argument("--duration", default="1.5", metavar="SECONDS")
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    ort.set_default_logger_severity(3)
    print_row(COLUMNS.split())
    with tempfile.TemporaryDirectory() as work:
        passed = [measure(model, batch, args, Path(work)) for model in args.models for batch in args.batch]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
