"""Building for GPUs and loading on them, against the stand-in libraries of tests/stubs. No kernel is run."""

import json
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx.numpy_helper
from test_cli import KILN, ROOT, CliTest

STUBS = Path(os.environ.get("KILN_STUBS", ROOT / "build/stubs"))
DRIVER = {"LD_LIBRARY_PATH": STUBS / "driver"}
STUB_NVRTC = {"KILN_NVRTC": STUBS / "nvrtc/libnvrtc.so.12"}
NO_NVRTC = {"KILN_NVRTC": "absent.so"}
BUILD = "build net.onnx -o net.kiln --target sm_80"
RUN = "run net.kiln --input image.npy --device cuda"


class GpuTest(CliTest):
    def setUp(self):
        super().setUp()
        self.cache = self.folder / "cache/cuda"
        self.model(
            "net.onnx",
            "g (float[1,8,6,6] x) => (float[1,8,6,6] y) { a = Conv(x, w) b = Softmax<axis=1>(a) y = Conv(b, w) }",
        )
        self.weights = np.random.default_rng(1).standard_normal((8, 8, 1, 1)).astype(np.float32)
        model = onnx.load(self.folder / "net.onnx")
        model.graph.initializer.append(onnx.numpy_helper.from_array(self.weights, "w"))
        onnx.save(model, self.folder / "net.onnx")
        self.save("image.npy", np.ones((1, 8, 6, 6), np.float32))
        (self.folder / "libcuda.so.1").touch()  # Hides a real driver.

    def stderr(self, words, status=0, program=KILN, **settings):
        usual = {"KILN_CACHE_DIR": self.cache.parent, "LD_LIBRARY_PATH": self.folder}
        environment = os.environ | {name: str(value) for name, value in (usual | settings).items()}
        done = subprocess.run(
            [program, *words.split()], cwd=self.folder, env=environment, capture_output=True, text=True, timeout=120
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stderr

    def fails(self, words, *causes, status=1, **settings):
        message = self.stderr(words, status, **settings)
        for cause in causes:
            self.assertIn(cause, message)

    def engine(self, name="net.kiln"):
        return (self.folder / name).read_bytes()


class Targets(GpuTest):
    def test_an_engine_built_without_a_gpu_loads_on_any_card_of_its_architecture(self):
        self.stderr(f"{BUILD} --fp16")
        about = json.loads(self.kiln("inspect net.kiln --json"))
        self.assertEqual({step["device"] for step in about["plans"][0]["steps"]}, {"cuda"})
        shutil.rmtree(self.cache)
        for count in (14, 108):
            self.assertNotIn("afresh", self.stderr(RUN, STUB_MULTIPROCESSORS=count, **DRIVER, **NO_NVRTC))
        self.assertIn("planned afresh", self.stderr(RUN, STUB_ARCH=86, **DRIVER))
        self.kiln("verify net.kiln")

    def test_it_holds_the_same_kernels_and_weights_as_one_built_on_the_card(self):
        self.stderr(BUILD)
        self.stderr("build net.onnx -o card.kiln --device cuda --effort 0", **DRIVER)
        # Only the manifest, which comes first and names the card, and the table of sections may differ.
        offline, card = (self.engine(name) for name in ("net.kiln", "card.kiln"))
        self.assertEqual(*(data[data.index(b"launches") : data.rindex(b"\x7fELF") + 1000] for data in (offline, card)))

    def test_a_program_without_its_worker_builds_the_same_engine(self):
        self.stderr(BUILD)
        shutil.rmtree(self.cache)
        self.stderr("build net.onnx -o alone.kiln --target sm_80", program=shutil.copy(KILN, self.folder))
        self.assertEqual(self.engine("alone.kiln"), self.engine())

    def test_options_that_cannot_apply_are_refused(self):
        self.fails("build net.onnx -o net.kiln --target sm_12", "sm_12", "sm_75, sm_80")
        self.fails(f"{BUILD} --device cpu", "cannot be the CPU")
        self.fails(f"{BUILD} --effort 2", "--effort", status=2)
        self.fails(f"{BUILD} --memory-limit 30%", "in bytes")


class Libraries(GpuTest):
    def test_an_unusable_driver_or_card_is_explained(self):
        run = "run net.onnx --input image.npy --device cuda"
        self.fails(run, "cannot be loaded", "525", "--device cpu")
        self.fails(run, "too old", "CUDA 11.8", "525", STUB_CUDA=11080, **DRIVER)
        self.fails(run, "cannot start", STUB_INIT=803, **DRIVER)
        self.fails(run, "compute capability 5.2", "6.0", STUB_ARCH=52, **DRIVER)

    def test_a_driver_for_cuda_12_0_gets_plain_edges(self):
        self.stderr(BUILD)
        self.assertIn("stub: typed edge", self.stderr(RUN, **DRIVER))
        self.assertIn("stub: plain edge", self.stderr(RUN, LD_LIBRARY_PATH=STUBS / "driver_12_0", STUB_CUDA=12000))

    def test_kernels_too_new_for_the_driver_are_explained(self):
        self.stderr(BUILD)
        self.fails(RUN, "too new for this driver", "kiln build", STUB_CUDA=12040, STUB_LOADS_KERNELS=0, **DRIVER)

    def test_a_missing_or_unsuitable_nvrtc_is_explained(self):
        self.fails(BUILD, "absent.so", "pip install nvidia-cuda-nvrtc)", **NO_NVRTC)
        self.fails(BUILD, "is not NVRTC", KILN_NVRTC=STUBS / "driver/libcuda.so.1")
        self.fails(BUILD, "NVRTC 11.8 is too old", STUB_NVRTC=118, **STUB_NVRTC)
        self.fails(BUILD.replace("sm_80", "sm_120"), "cannot compile for sm_120", "CUDA 13", **STUB_NVRTC)
        on_card = "build net.onnx -o net.kiln --device cuda"
        self.fails(on_card, "newer than the driver", "-cu12", STUB_CUDA=12040, STUB_NVRTC=130, **DRIVER, **STUB_NVRTC)

    def test_nvrtc_12_is_chosen_for_an_old_card_or_driver_and_gets_only_options_that_it_knows(self):
        both = {"LD_LIBRARY_PATH": f"{STUBS / 'driver'}:{STUBS / 'nvrtc'}"}
        pascal = "build net.onnx -o net.kiln --target sm_61 --fp16"
        self.fails(pascal, "sm_61 computes in FP32", "stub got -arch=sm_61 -std=c++20 -default-device -w\n", **both)
        on_card = "build net.onnx -o net.kiln --device cuda"
        self.fails(on_card, "NVRTC 12.4", "-w -minimal\n", STUB_CUDA=12040, STUB_NVRTC=124, **both)


class Cache(GpuTest):
    def entries(self):
        return {path.name: path.read_bytes() for path in self.cache.iterdir()}

    def test_concurrent_builds_share_it(self):
        with ThreadPoolExecutor() as pool:
            notes = pool.map(lambda i: self.stderr(f"build net.onnx -o {i}.kiln --target sm_80"), range(3))
        self.assertEqual(list(notes), [""] * 3)
        files = {path.name: path.stat().st_ino for path in self.cache.iterdir()}
        self.assertEqual({len(name) for name in files}, {32})
        self.stderr(BUILD)
        self.assertEqual({path.name: path.stat().st_ino for path in self.cache.iterdir()}, files)
        self.assertEqual({self.engine(f"{i}.kiln") for i in range(3)}, {self.engine()})

    def test_damaged_entries_are_rebuilt(self):
        self.stderr(BUILD)
        engine, entries = self.engine(), self.entries()
        self.assertGreater(len(entries), 1)
        for i, (name, data) in enumerate(entries.items()):
            flipped = data[:99] + bytes([data[99] ^ 1]) + data[100:]
            (self.cache / name).write_bytes([flipped, data[:-1], b""][i % 3])
        self.stderr(BUILD)
        self.assertEqual((self.engine(), self.entries()), (engine, entries))

    def test_an_unwritable_folder_warns_once(self):
        message = self.stderr(BUILD, KILN_CACHE_DIR=self.folder / "image.npy/cache")
        self.assertEqual(message.count("warning: builds are not being cached"), 1)
        self.kiln("verify net.kiln")

    def test_untuned_builds_keep_it_within_its_limit(self):
        self.cache.mkdir(parents=True)
        old = [".kiln-killed.tmp", "notes.txt", *(f"{i:032x}" for i in range(30))]
        for i, name in enumerate(old):
            (self.cache / name).write_bytes(bytes(50_000))
            os.utime(self.cache / name, (time.time() - 9000 + i,) * 2)
        self.stderr(BUILD, KILN_CACHE_MIB=1)
        entries = self.entries()
        self.assertEqual([name in entries for name in (*old[:3], old[-1])], [False, True, False, True])
        del entries["notes.txt"]
        self.assertLessEqual(sum(map(len, entries.values())), 1 << 20)
        self.assertTrue(entries.keys() - set(old))
        self.fails(BUILD.replace("sm_80", "sm_75"), "KILN_CACHE_MIB", KILN_CACHE_MIB="1G")
