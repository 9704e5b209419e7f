"""TensorFlow files with their weights cut out, and filled in again without TensorFlow.

A skeleton is a .tar.xz of the files and of holes.json, which says where each weight goes and how it is drawn. A
SavedModel's index holds a checksum of every variable, so filling must give the very bytes that were cut out.
"""

import io
import json
import math
import tarfile
from pathlib import Path
from typing import Any

import numpy as np

SKELETONS = Path(__file__).resolve().parent / "tensorflow"
HOLES = "holes.json"

Recipe = dict[str, Any]  # seed, shape, mean, std, and the axes over which a kernel sums to zero


def draw(recipe: Recipe) -> np.ndarray:
    """Uses only raw bits and exactly rounded arithmetic, which are the same on every machine and NumPy."""
    count, axes = math.prod(recipe["shape"]), tuple(recipe["axes"])
    bits = np.random.PCG64(recipe["seed"]).random_raw(count // 4 + 1)
    values = bits.view("<i2")[:count].astype(np.float32).reshape(recipe["shape"])
    if axes:
        values -= np.roll(values, 1, axes)
    values *= np.float32(recipe["std"] / 65536 * math.sqrt(6 if axes else 12))
    values += np.float32(recipe["mean"])
    return values


def cut(folder: Path, weights_file: str, recipes: list[Recipe], name: str) -> None:
    """Writes the skeleton of the files in `folder`, one of which holds what the recipes draw."""
    files = {str(path.relative_to(folder)): path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}
    whole, kept, holes, end = files[weights_file], b"", [], 0
    for start, recipe in sorted(((whole.index(draw(r).tobytes()[:64]), r) for r in recipes), key=lambda pair: pair[0]):
        kept += whole[end:start]
        holes.append([len(kept), recipe])
        end = start + 4 * math.prod(recipe["shape"])
    files[weights_file] = kept + whole[end:]
    files[HOLES] = json.dumps({weights_file: holes}).encode()
    with tarfile.open(SKELETONS / f"{name}.tar.xz", "w:xz") as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(path)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def fill(name: str, folder: Path) -> None:
    with tarfile.open(SKELETONS / f"{name}.tar.xz") as archive:
        files = {member.name: file.read() for member in archive if (file := archive.extractfile(member))}
    holes = json.loads(files.pop(HOLES))
    for path, kept in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        with (folder / path).open("wb") as target:
            end = 0
            for position, recipe in holes.get(path, []):
                target.write(kept[end:position] + draw(recipe).tobytes())
                end = position
            target.write(kept[end:])
