"""Packs the built programs, with every library that they need beyond glibc, into dist/kiln-*.tar.xz."""

import hashlib
import json
import lzma
import os
import re
import shutil
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.environment import CACHE, ROOT, TRIPLET, jobs

BUILD = ROOT / "build"
PREFIX = Path(os.environ["CONDA_PREFIX"])
PROGRAMS = ("kiln", "kiln-nvrtc", "kiln_gpu_tests")
TIMESTAMP = 1_700_000_000  # Of every file, so that the same files give the same archive.
GLIBC = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|util))\.so\.\d+")
# Packages whose code is compiled into the programs, and so is not found among the libraries.
HEADER_ONLY = ("cli11", "flatbuffers", "nlohmann_json", "onnx")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def libraries_of(programs: list[Path]) -> dict[str, Path]:
    """Each library that loading the programs needs, by the name that it is asked for."""
    found: dict[str, Path] = {}
    waiting = list(programs)
    while waiting:
        for name in output_of("patchelf", "--print-needed", waiting.pop()).split():
            if name not in found and not GLIBC.fullmatch(name):
                found[name] = (PREFIX / "lib" / name).resolve(strict=True)
                waiting.append(found[name])
    return found


def install(source: Path, target: Path, run_path: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    output_of(f"{TRIPLET}-strip", "--strip-unneeded", "-o", target, source)
    # Unlike RUNPATH, RPATH comes before LD_LIBRARY_PATH, where an older libstdc++ often is.
    output_of("patchelf", "--force-rpath", "--set-rpath", run_path, target)


def empty_icu_data(library: Path) -> None:
    """Empties ICU's 32 MB of tables. HDF5 links them through curl for its S3 driver, which Kiln never uses."""
    source = f"const char icudt{library.suffix[1:]}_dat[64] = {{0}};"
    command = [os.environ["CC"], "-shared", "-nostdlib", "-xc", "-", "-o", str(library)]
    subprocess.run(command, input=source, text=True, check=True)


def copy_licences(libraries: list[Path], folder: Path) -> None:
    bundled = {str(library.relative_to(PREFIX.resolve())) for library in libraries}
    for record in (PREFIX / "conda-meta").glob("*.json"):
        package = json.loads(record.read_text())
        if package["name"] in HEADER_ONLY or bundled.intersection(package["files"]):
            (folder / package["name"]).mkdir(parents=True)
            (folder / package["name"] / "SPDX").write_text(f"{package['license']}\n")
            texts = Path(package["extracted_package_dir"]) / "info" / "licenses"
            if texts.is_dir():
                shutil.copytree(texts, folder / package["name"], dirs_exist_ok=True)


def compressed_member(file: Path, stage: Path) -> bytes:
    """One tar member as an xz stream. Streams can be joined, so the libraries' are kept for the next time."""
    content = file.read_bytes()
    header = tarfile.TarInfo(str(file.relative_to(stage.parent)))
    header.size, header.mode = len(content), 0o755 if os.access(file, os.X_OK) else 0o644
    header.mtime = TIMESTAMP
    member = header.tobuf() + content + bytes(-len(content) % tarfile.BLOCKSIZE)
    kept = CACHE / "xz" / hashlib.sha256(member).hexdigest()
    if kept.exists():
        return kept.read_bytes()
    stream = lzma.compress(member, filters=[{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 6}])
    if file.parent.name == "lib":
        kept.parent.mkdir(exist_ok=True)
        partial = kept.with_suffix(f".{os.getpid()}")
        partial.write_bytes(stream)
        partial.rename(kept)
    return stream


def main() -> None:
    version = output_of(BUILD / "bin" / "kiln", "--version").split()[-1]
    stage = BUILD / "package" / f"kiln-{version}-linux-x86_64"
    shutil.rmtree(stage, ignore_errors=True)

    programs = [BUILD / "bin" / name for name in PROGRAMS]
    libraries = libraries_of(programs)
    for program in programs:
        install(program, stage / "bin" / program.name, "$ORIGIN/../lib")
    for name, library in libraries.items():
        install(library, stage / "lib" / name, "$ORIGIN")
    for library in (stage / "lib").glob("libicudata.so.*"):
        empty_icu_data(library)
    copy_licences(list(libraries.values()), stage / "licenses")
    shutil.copy(ROOT / "README.md", stage)
    shutil.copytree(ROOT / "docs", stage / "docs")

    files = sorted(path for path in stage.rglob("*") if path.is_file())
    with ThreadPoolExecutor(jobs()) as pool:
        streams = list(pool.map(lambda file: compressed_member(file, stage), files))
    archive = ROOT / "dist" / f"{stage.name}.tar.xz"
    archive.parent.mkdir(exist_ok=True)
    archive.write_bytes(b"".join([*streams, lzma.compress(bytes(2 * tarfile.BLOCKSIZE))]))
    print(f"{archive.relative_to(ROOT)}: {archive.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
