"""Seeds from the tests' models. Galleries are cut into one small model for each layer, which runs far faster."""

import io
import json
import re
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import onnx
from google.protobuf import descriptor_pb2, message_factory, text_format

from tools.environment import ROOT

DATA = ROOT / "tests" / "data"
Seeds = Iterator[bytes]


def new_companion(folder: Path) -> Path:
    """A place for the rest of a model. A seed that needs it starts with its name."""
    return folder / f"{len(list(folder.iterdir())) + 1:04}"


def ancestors(last: str, reads: Callable[[str], Iterable[str]]) -> set[str]:
    found, pending = {last}, [last]
    while pending:
        new = set(reads(pending.pop())) - found
        found |= new
        pending += new
    return found


def onnx_models(_: Path) -> Seeds:
    """ONNX's node tests, with their inputs, then all but the first, then none of them made constant."""
    yield from (path.read_bytes() for path in DATA.glob("models/unet*/*.onnx"))
    for test in sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir()):
        model = onnx.load(test / "model.onnx")
        if "_expanded" in test.name or not all(port.type.HasField("tensor_type") for port in model.graph.input):
            continue
        yield model.SerializeToString()
        while model.graph.input:
            tensor = onnx.load_tensor(test / f"test_data_set_0/input_{len(model.graph.input) - 1}.pb")
            tensor.name = model.graph.input.pop().name
            model.graph.initializer.append(tensor)
            if len(model.graph.input) <= 1 and model.ByteSize() < 4096:
                yield model.SerializeToString()


def keras_parts(path: Path) -> tuple[dict[str, Any], h5py.File]:
    if path.suffix == ".h5":
        file = h5py.File(path)
        return {**json.loads(file.attrs["model_config"]), "keras_version": str(file.attrs["keras_version"])}, file
    with zipfile.ZipFile(path) as archive:
        config = {**json.loads(archive.read("config.json")), **json.loads(archive.read("metadata.json"))}
        return config, h5py.File(io.BytesIO(archive.read("model.weights.h5")))


def copy_weights(source: h5py.File, names: list[str], path: Path) -> None:
    with h5py.File(path, "w") as target:
        if "model_weights" in source:
            target.attrs["layer_names"] = names
            for name in names:
                source.copy(source["model_weights"][name], target, name)
            return
        # A .keras file goes by class and counter.
        keys = {group["vars"].attrs["name"]: key for key, group in source["layers"].items()}
        kinds: list[str] = []
        for key in (keys[name] for name in names if name in keys):
            kind = re.sub(r"_\d+$", "", key)
            place = f"layers/{kind}_{kinds.count(kind)}" if kind in kinds else f"layers/{kind}"
            source.copy(source["layers"][key], target, place)
            kinds.append(kind)


def holds_a_weight(path: Path) -> bool:
    with h5py.File(path) as file:
        return bool(file.visititems(lambda _, item: isinstance(item, h5py.Dataset) or None))


def keras_cuts(path: Path, companions: Path) -> Seeds:
    model, weights = keras_parts(path)
    layers = {layer["name"]: layer for layer in model["config"]["layers"]}

    def reads(name: str) -> set[str]:
        return set(re.findall(r'\["([^"]+)", \d+, \d+', json.dumps(layers[name]["inbound_nodes"]))) & layers.keys()

    for last in layers:
        needed = ancestors(last, reads)
        kept = [name for name in layers if name in needed]
        inputs = [[name, 0, 0] for name in kept if layers[name]["class_name"] == "InputLayer"]
        cut = {"layers": [layers[name] for name in kept], "input_layers": inputs, "output_layers": [[last, 0, 0]]}
        if len(kept) <= 6 and layers[last]["class_name"] not in ("Flatten", "Reshape"):
            companion = new_companion(companions)
            copy_weights(weights, kept, companion)
            # Opening HDF5 takes far longer than importing a layer.
            name = companion.name if holds_a_weight(companion) else "0000"
            yield (name + json.dumps({**model, "config": cut})).encode()


def keras_architectures(companions: Path) -> Seeds:
    for path in sorted(DATA.glob("keras/*_keras2_h5/model.h5")) + sorted(DATA.glob("keras/*3_keras/model.keras")):
        if not path.parent.name.startswith("nesting"):
            yield from keras_cuts(path, companions)
    for path in sorted(DATA.glob("*/*/model.h5")) + sorted(DATA.glob("*/*/model.keras")):
        if path.stat().st_size < 100_000:
            companion = shutil.copyfile(path, new_companion(companions))
            yield (companion.name + json.dumps(keras_parts(path)[0])).encode()


def keras_files(_: Path) -> Seeds:
    paths = [*DATA.glob("*/*/model.h5"), *DATA.glob("*/*/model.keras")]
    return (path.read_bytes() for path in paths if path.stat().st_size < 42_000)


def graph_class() -> Any:
    schema = ROOT / "src/import/tensorflow/tensorflow_schema.proto"
    with tempfile.NamedTemporaryFile() as compiled:
        subprocess.run(["protoc", f"-I{schema.parent}", f"-o{compiled.name}", schema], check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(compiled.read()).file
    return message_factory.GetMessages(files)["kiln.tensorflow.pb.Graph"]


def graph_cuts(graph: Any, outputs: list[str]) -> Iterator[Any]:
    nodes = {node.name.decode(): node for node in graph.node}
    functions = {function.signature.name.decode(): function for function in graph.library.function}

    def reads(name: str) -> Iterable[str]:
        inputs = [text.decode().lstrip("^").partition(":")[0] for text in nodes[name].input] if name in nodes else []
        stored = (nodes.get(name) or functions[name]).SerializeToString()
        return inputs + [function for function in functions if function.encode() in stored]

    for last in outputs:
        needed = ancestors(last, reads)
        cut = type(graph)(node=[node for name, node in nodes.items() if name in needed])
        cut.library.function.extend(function for name, function in functions.items() if name in needed)
        yield cut


def graph_defs(_: Path) -> Seeds:
    cases = json.loads((DATA / "tensorflow/cases.json").read_text())
    for path in sorted(DATA.glob("tensorflow/*.pb")):
        graph = graph_class().FromString(path.read_bytes())
        graph.DiscardUnknownFields()
        outputs = {
            port[0].partition(":")[0] for case in cases if case["model"] == path.name for port in case["outputs"]
        }
        for number, cut in enumerate(graph_cuts(graph, sorted(outputs))):
            yield cut.SerializeToString()
            if number % 50 == 0:
                yield text_format.MessageToString(cut).encode()


def saved_models(companions: Path, part: Callable[[Path], bytes]) -> Seeds:
    for path in sorted(DATA.glob("**/saved_model.pb")):
        yield shutil.copytree(path.parent, new_companion(companions)).name.encode() + part(path.parent)


def index_rows(folder: Path) -> bytes:
    """The rows of a small index. Its one block ends with the offsets of every 16th row, the first being 0."""
    table = (folder / "variables/variables.index").read_bytes()
    empty_block = table.rindex(b"\0\0\0\0\1\0\0\0\0\xc0\xf2\xa1\xb0")
    block = table[: empty_block - 5]
    return block[: -4 * (int.from_bytes(block[-4:], "little") + 1)]


def darknet_models(companions: Path) -> Seeds:
    for path in sorted(DATA.glob("darknet/*/model.cfg")):
        companion = shutil.copyfile(path.with_suffix(".weights"), new_companion(companions))
        yield companion.name.encode() + path.read_bytes()


# The targets of targets.cpp. Each function takes the folder for companions.
SEEDS: dict[str, Callable[[Path], Seeds]] = {
    "onnx": onnx_models,
    "keras_json": keras_architectures,
    "keras_file": keras_files,
    "graph_def": graph_defs,
    "saved_model": lambda companions: saved_models(companions, lambda model: (model / "saved_model.pb").read_bytes()),
    "variables": lambda companions: saved_models(companions, index_rows),
    "darknet": darknet_models,
    "tflite": lambda _: (path.read_bytes() for path in DATA.glob("tflite/**/*.tflite")),
    "engine_graph": onnx_models,
}
