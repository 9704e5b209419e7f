"""Fuzzes the importers with libFuzzer, under AddressSanitizer and UndefinedBehaviorSanitizer. See docs/fuzzing.md."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from fuzz.seeds import SEEDS
from tools.environment import ROOT, TRIPLET, jobs

BUILD = ROOT / "build-fuzz"
LIMITS = ["-timeout=120", "-rss_limit_mb=3072", "-malloc_limit_mb=1024"]


def build() -> None:
    prefix = Path(os.environ["CONDA_PREFIX"])
    toolchain = f"--target={TRIPLET} --sysroot={prefix / TRIPLET / 'sysroot'}"
    # Without NDEBUG_SANITIZER, Abseil's tables would change their layout from that of the installed libraries.
    checks = "-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -DNDEBUG_SANITIZER"
    settings = {
        "CMAKE_BUILD_TYPE": "Fuzz",
        "CMAKE_CXX_COMPILER": "clang++-22",
        "CMAKE_CXX_FLAGS": f"{toolchain} {checks} -D_GLIBCXX_ASSERTIONS -O1 -gline-tables-only",
        "OpenMP_CXX_FLAGS": "-fopenmp=libgomp",
        "OpenMP_CXX_LIB_NAMES": "gomp",
        "OpenMP_gomp_LIBRARY": prefix / "lib" / "libgomp.so",
    }
    if not (BUILD / "build.ninja").exists():
        options = [f"-D{name}={value}" for name, value in settings.items()]
        subprocess.run(["cmake", "-S", ROOT, "-B", BUILD, "-G", "Ninja", "--log-level=WARNING", *options], check=True)
    subprocess.run(["cmake", "--build", BUILD, "--parallel", str(jobs()), "--target", "kiln_fuzz"], check=True)


def libfuzzer(target: str, folder: Path, arguments: list[str]) -> bool:
    environment = {
        **os.environ,
        "KILN_FUZZ_TARGET": target,
        # The libraries are not instrumented. A smaller quarantine makes the fork for HDF5 quicker.
        "ASAN_OPTIONS": "detect_container_overflow=0:quarantine_size_mb=32:handle_abort=1",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }
    command = [str(BUILD / "bin" / "kiln_fuzz"), *LIMITS, *arguments]
    return subprocess.run(command, check=False, cwd=folder, env=environment).returncode == 0


def prepare(target: str) -> Path:
    """The target's folder, with fresh seeds. Its corpus is kept from run to run."""
    folder = BUILD / "runs" / target
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for name in ("seeds", "companions", "models"):
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir()
    converted = target == "engine_graph"
    for number, seed in enumerate(SEEDS[target](folder / "companions")):
        (folder / ("models" if converted else "seeds") / str(number)).write_bytes(seed)
    if converted and not libfuzzer("engine_graph_seeds", folder, ["-runs=0", "-verbosity=0", "models"]):
        sys.exit("fuzz: cannot make the seeds of engine_graph")
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("target", nargs="?", choices=["all", *SEEDS], default="all")
    parser.add_argument("seconds", nargs="?", type=int, default=600, help="for each target")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run this one input instead")
    options = parser.parse_args()
    build()
    search = [f"-max_total_time={options.seconds}", "-mutate_depth=3", "-print_final_stats=1", "corpus", "seeds"]
    arguments = [str(options.replay.resolve())] if options.replay else search
    targets = SEEDS if options.target == "all" else [options.target]
    failed = [target for target in targets if not libfuzzer(target, prepare(target), arguments)]
    for target in failed:
        print(f"fuzz: {target} failed; the input is in {BUILD / 'runs' / target}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
