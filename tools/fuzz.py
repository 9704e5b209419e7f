"""Fuzzes an importer with libFuzzer, under AddressSanitizer and UndefinedBehaviorSanitizer.

    ./dev exec python tools/fuzz.py SEED... [--weights FILE] [--seconds 600]

The seeds are model files, and their format chooses the importer. Inputs that fail are left in build-fuzz/.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build-fuzz"
TRIPLET = "x86_64-conda-linux-gnu"


def build() -> Path:
    prefix = Path(os.environ["CONDA_PREFIX"])
    toolchain = f"--target={TRIPLET} --sysroot={prefix / TRIPLET / 'sysroot'}"
    # Without NDEBUG_SANITIZER, Abseil's tables would change their layout from that of the installed libraries.
    checks = "-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -DNDEBUG_SANITIZER"
    settings = {
        "CMAKE_BUILD_TYPE": "Fuzz",
        "CMAKE_CXX_COMPILER": "clang++-22",
        "CMAKE_CXX_FLAGS": f"{toolchain} {checks} -gline-tables-only",
        "OpenMP_CXX_FLAGS": "-fopenmp=libgomp",
        "OpenMP_CXX_LIB_NAMES": "gomp",
        "OpenMP_gomp_LIBRARY": prefix / "lib" / "libgomp.so",
    }
    definitions = [f"-D{name}={value}" for name, value in settings.items()]
    subprocess.run(["cmake", "-S", ROOT, "-B", BUILD, "-G", "Ninja", "--log-level=WARNING", *definitions], check=True)
    subprocess.run(["cmake", "--build", BUILD, "--target", "kiln_fuzz_import"], check=True)
    return BUILD / "bin" / "kiln_fuzz_import"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seeds", nargs="+", type=Path)
    parser.add_argument("--weights", default="", help="as kiln's --weights")
    parser.add_argument("--seconds", type=int, default=600)
    options = parser.parse_args()
    program = build()
    environment = {
        **os.environ,
        "KILN_FUZZ_WEIGHTS": options.weights,
        "ASAN_OPTIONS": "detect_container_overflow=0:detect_leaks=0",  # The libraries are not instrumented.
    }
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(options.seeds):
            shutil.copyfile(seed, Path(corpus) / str(number))
        limits = [f"-max_total_time={options.seconds}", "-timeout=60", "-rss_limit_mb=4096"]
        command = [str(program), *limits, f"-artifact_prefix={BUILD}/", corpus]
        return subprocess.run(command, check=False, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
