"""Creates the conda-forge environment of environment.yml, without root and without a conda client.

This runs on the machine's own Python, 3.8 or later, and so uses the standard library only.
"""

from __future__ import annotations

import asyncio
import fcntl
import hashlib
import importlib
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kiln-dev"
TRIPLET = "x86_64-conda-linux-gnu"
RATTLER = "py-rattler<=0.30.0"  # Older Pythons get the last release that supports them.
STANDALONE_PIP = "https://bootstrap.pypa.io/pip/pip.pyz"


def jobs() -> int:
    return int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))


def listed(section: str) -> list[str]:
    """The items of one top-level list in environment.yml."""
    items = []
    current = ""
    for line in (ROOT / "environment.yml").read_text().splitlines():
        if line[:1].isalpha():
            current = line.partition(":")[0]
        elif current == section and line.startswith("  - "):
            items.append(line[4:].strip())
    return items


def pip_command(scratch: Path) -> list[str]:
    """A way to run pip. Debian and Ubuntu ship a python3 that has neither pip nor ensurepip."""
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    ensurepip = importlib.util.find_spec("ensurepip")
    if ensurepip and ensurepip.origin:
        for wheel in Path(ensurepip.origin).parent.glob("_bundled/pip-*.whl"):
            return [sys.executable, str(wheel / "pip")]
    try:
        urllib.request.urlretrieve(STANDALONE_PIP, scratch / "pip.pyz")
    except OSError as failure:
        raise OSError(f"this Python has no pip, and fetching it failed ({failure}): install python3-pip") from failure
    return [sys.executable, str(scratch / "pip.pyz")]


async def install(prefix: Path, scratch: Path) -> None:
    quietly = ["--quiet", "--no-warn-script-location", "--only-binary=:all:"]
    environment = {**os.environ, "PIP_ROOT_USER_ACTION": "ignore", "PIP_USER": "0", "PIP_REQUIRE_VIRTUALENV": "0"}
    command = [*pip_command(scratch), "install", *quietly, "--target", str(scratch / "site"), RATTLER]
    subprocess.run(command, check=True, env=environment, stdout=sys.stderr)
    sys.path.insert(0, str(scratch / "site"))
    rattler = importlib.import_module("rattler")
    records = await rattler.solve(
        listed("channels"),
        listed("dependencies"),
        gateway=rattler.Gateway(cache_dir=scratch / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=CACHE / "packages", show_progress=sys.stderr.isatty())


def ensure() -> Path:
    """The environment's prefix. All checkouts with the same packages share one."""
    key = hashlib.sha256("\n".join(listed("channels") + listed("dependencies")).encode()).hexdigest()[:12]
    prefix = CACHE / f"env-{key}"
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            print(f"Installing the toolchain into {prefix} (once)", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                asyncio.run(install(prefix, Path(scratch)))
            complete.touch()
    return prefix


def activate() -> Path:
    """Puts this process and its children in the environment, and returns its prefix."""
    prefix = ensure()
    for inherited in ("PYTHONHOME", "PYTHONPATH"):
        os.environ.pop(inherited, None)
    os.environ.update(
        PATH=f"{prefix / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        CONDA_PREFIX=str(prefix),
        CMAKE_PREFIX_PATH=str(prefix),
        CC=str(prefix / "bin" / f"{TRIPLET}-gcc"),
        CXX=str(prefix / "bin" / f"{TRIPLET}-g++"),
        PYTHONNOUSERSITE="1",
    )
    return prefix
