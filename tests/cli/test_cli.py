"""The kiln program, used as a person would use it. KILN names the program."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
import onnx.parser

ROOT = Path(__file__).resolve().parents[2]
KILN = os.environ.get("KILN", ROOT / "build/bin/kiln")
UNET = ROOT / "examples/unet"


class CliTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.x = np.random.default_rng(0).standard_normal((2, 4, 5, 3)).astype(np.float32)
        self.save("x.npy", self.x)
        self.model("relu.onnx", "g (float[N,4,5,3] x) => (float[N,4,5,3] y) { inner = Neg(x) y = Relu(inner) }")

    def model(self, name, text, rename=None):
        model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 13, "mine": 1]>' + text)
        rename = rename or {}
        for port in (*model.graph.input, *model.graph.output):
            port.name = rename.get(port.name, port.name)
        for names in (names for node in model.graph.node for names in (node.input, node.output)):
            names[:] = [rename.get(name, name) for name in names]
        onnx.save(model, self.folder / name)

    def save(self, name, array):
        np.save(self.folder / name, array)

    def load(self, name):
        return np.load(self.folder / name)

    def call(self, words, status):
        words = words.split() if isinstance(words, str) else words
        device = [] if "--device" in words or len(words) < 2 else ["--device", "cpu"]
        done = subprocess.run([KILN, *words, *device], cwd=self.folder, capture_output=True, text=True, timeout=120)
        self.assertEqual(done.returncode, status, done.stderr)
        return done

    def kiln(self, words):
        return self.call(words, 0).stdout

    def refused(self, words, *causes, status=1):
        """The command fails, names the causes, and leaves every file as it was."""

        def contents():
            return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}

        before = contents()
        done = self.call(words, status)
        for cause in causes:
            self.assertIn(cause, done.stderr)
        self.assertEqual(done.stdout, "")
        self.assertEqual(contents(), before)

    def assert_relu(self, name="y.npy"):
        np.testing.assert_array_equal(self.load(name), np.maximum(-self.x, 0), strict=True)


class Jobs(CliTest):
    def test_a_keras_model_is_built_run_and_timed(self):
        self.kiln(["build", UNET / "unet.h5", "-o", "unet.kiln", "--fp16"])
        files = ["--input", UNET / "image.npy", "--output"]
        self.kiln(["run", "unet.kiln", *files, "mask=run.npy"])
        report = json.loads(
            self.kiln(["bench", "unet.kiln", *files, "bench.npy", "--duration=0", "--profile", "--json"])
        )
        for name in ("run.npy", "bench.npy"):
            np.testing.assert_allclose(self.load(name), np.load(UNET / "keras_mask.npy"), atol=1e-4)
        self.assertGreater(min(report[key]["median"] for key in ("compute_ms", "rotating_ms")), 0)
        self.assertGreater(min(report["streamed_ms"].values()), 0)
        self.assertGreater(report["load_ms"], report["setup_ms"])
        self.assertTrue(report["outputs_agree"])

        about = json.loads(self.kiln("inspect unet.kiln --json"))
        self.assertEqual((about["precision"], about["inputs"][0]["shape"]), ("fp16", [-1, 64, 64, 3]))
        steps = about["plans"][0]["steps"]
        self.assertEqual({step["device"] for step in steps}, {"cpu"})
        self.assertEqual([step["name"] for step in steps], [step["name"] for step in report["steps"]])
        self.assertIn(steps[0]["tactic"], self.kiln("inspect unet.kiln"))
        self.assertIn(steps[0]["name"], self.kiln("bench unet.kiln --duration 0 --profile"))

    def test_an_engine_of_format_1_opens(self):
        kept = Path(__file__).with_name("format1")  # y.npy is ONNX Runtime's answer.
        self.kiln(["verify", kept / "engine.kiln", "--input", kept / "x.npy", "--expect", kept / "y.npy"])

    def test_names_may_hold_colons_and_slashes_and_inputs_may_be_scalars(self):
        names = {"a": "in/a:0", "k": "keep:0", "s": "/sum:0"}
        self.model("m.onnx", "g (float[N,3] a, float k) => (float[N,3] s, float t) { s = Add(a, k) t = Neg(k) }", names)
        self.save("a.npy", np.ones((5, 3), np.float32))
        self.save("k.npy", np.float32(2))
        self.kiln("build m.onnx -o m.kiln --shapes in/a:0:2x3,keep:0: --inputs in/a:0,keep:0 --outputs /sum:0,t")
        for source in ("m.onnx", "m.kiln"):
            self.kiln(f"run --input in/a:0=a.npy --input keep:0=k.npy {source} --output /sum:0=s.npy --output t=t.npy")
            np.testing.assert_array_equal(self.load("s.npy"), np.full((5, 3), 3, np.float32), strict=True)
            np.testing.assert_array_equal(self.load("t.npy"), np.float32(-2), strict=True)
        self.refused("run m.kiln --input in/a:0=a.npy", '"keep:0" is not given')
        self.refused("run m.kiln --input in/a:0=a.npy --input keep:0=k.npy --output y.npy", "2 outputs", "/sum:0")

    def test_names_on_run_cut_the_graph(self):
        self.kiln("run relu.onnx --input x.npy --output inner=inner.npy")
        np.testing.assert_array_equal(self.load("inner.npy"), -self.x)
        self.kiln("run relu.onnx --input inner=inner.npy --output y.npy")
        self.assert_relu()

    def test_a_path_may_hold_an_equals_sign(self):
        (self.folder / "lr=0.1").mkdir()
        self.save("lr=0.1/x.npy", self.x)
        self.kiln("run relu.onnx --input lr=0.1/x.npy --output lr=0.1/y.npy")
        self.assert_relu("lr=0.1/y.npy")

    def test_a_path_may_start_at_home(self):
        with mock.patch.dict(os.environ, HOME=str(self.folder)):
            self.kiln("run relu.onnx --input x=~/x.npy --output y=~/y.npy")
        self.assert_relu()

    def test_random_inputs_are_not_zeros(self):
        self.kiln("bench relu.onnx --duration 0 --shapes 3x4x5x3 --output inner=y.npy")
        self.assertEqual(np.count_nonzero(self.load("y.npy")), 3 * 4 * 5 * 3)

    def test_an_engine_can_be_rebuilt_but_not_changed_in_passing(self):
        self.kiln("build relu.onnx -o a.kiln --no-tf32")
        self.kiln("run a.kiln --input x.npy --no-tf32")
        self.refused("run a.kiln --input x.npy --fp16", "built for fp32-no-tf32")
        self.refused("run a.kiln --input x.npy --outputs inner", "is an engine")
        self.kiln("build a.kiln -o b.kiln --fp16 --shapes 1x4x5x3 --shapes 4x4x5x3")
        self.assertEqual(len(json.loads(self.kiln("inspect b.kiln --json"))["plans"]), 2)

    def test_verify_fails_beyond_its_tolerance(self):
        self.assertTrue(json.loads(self.kiln("verify relu.onnx --json"))["passed"])
        self.save("near.npy", np.maximum(-self.x, 0) * 1.01)
        self.assertIn("FAILED", self.call("verify relu.onnx --input x.npy --expect y=near.npy", 1).stdout)
        self.kiln("verify relu.onnx --input x.npy --expect near.npy --tolerance 0.02")

    def test_progress_shows_only_on_a_terminal(self):
        command = ["build", "relu.onnx", "-o", "a.kiln", "--shapes", "1x4x5x3", "--device", "cpu"]
        self.assertEqual(self.call(command, 0).stderr, "")
        screen, terminal = os.openpty()
        subprocess.run([KILN, *command], cwd=self.folder, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
        os.close(terminal)
        self.assertIn(b"planning", os.read(screen, 4096))
        os.close(screen)

    def test_control_characters_in_names_stay_text(self):
        self.model("m.onnx", "g (float[1] x) => (float[1] y) { y = Neg(x) }", {"y": "a\x1b[2J\nb"})
        self.assertIn(r"a\x1b[2J\x0ab", self.kiln("inspect m.onnx"))
        self.assertEqual(json.loads(self.kiln("inspect m.onnx --json"))["outputs"][0]["name"], "a\x1b[2J\nb")


class Arrays(CliTest):
    def test_any_order_and_float_type_gives_the_same_answer(self):
        for array in (np.asfortranarray(self.x), self.x.astype(">f4"), np.asfortranarray(self.x.astype(">f8"))):
            self.save("other.npy", array)
            self.kiln("run relu.onnx --input other.npy --output y.npy")
            self.assert_relu()

    def test_outputs_keep_their_type(self):
        for name, dtype in {"bool": bool, "uint8": "u1", "int64": "i8", "float16": "f2", "double": "f8"}.items():
            self.model("m.onnx", f"g ({name}[N] x) => ({name}[N] y) {{ y = Identity(x) }}")
            for array in (np.array([1, 0, 1], dtype), np.zeros(0, dtype)):
                self.save("x.npy", array)
                self.kiln("run m.onnx --input x.npy --output y.npy")
                np.testing.assert_array_equal(self.load("y.npy"), array, strict=True)

    def test_only_exact_values_become_integers(self):
        self.model("bytes.onnx", "g (uint8[2] x) => (float[2] y) { y = Cast<to = 1>(x) }")
        self.save("whole.npy", np.array([0.0, 255.0]))
        self.assertIn("0, 255", self.kiln("run bytes.onnx --input whole.npy"))
        for values in ([0.25, 1.0], [0, 256], [-1, 0], [np.nan, 0]):
            self.save("lossy.npy", np.array(values))
            self.refused("run bytes.onnx --input lossy.npy", "takes uint8", "cannot hold")

    def test_channels_first_needs_its_option(self):
        self.save("nchw.npy", self.x.transpose(0, 3, 1, 2))
        self.refused("run relu.onnx --input nchw.npy", "--input-layout nchw")
        self.kiln("run relu.onnx --input nchw.npy --input-layout nchw --output y.npy")
        self.assert_relu()


class Refusals(CliTest):
    def setUp(self):
        super().setUp()
        self.kiln("build relu.onnx -o relu.kiln")
        for name in ("old.kiln", "old.npy"):
            (self.folder / name).write_text("precious")

    def test_missing_truncated_and_foreign_files(self):
        self.refused("build absent.onnx -o old.kiln", "absent.onnx", "No such file")
        self.refused("run absent.kiln --input x.npy --output old.npy", "absent.kiln", "No such file")
        self.refused("run relu.kiln --input absent.npy --output old.npy", "absent.npy", "No such file")
        self.refused("build x.npy -o old.kiln", "x.npy")
        self.refused("inspect old.kiln", "old.kiln", "not a Kiln engine")
        self.refused("run relu.kiln --input relu.onnx", "relu.onnx", "not a .npy")
        for whole in (self.folder / "relu.onnx", self.folder / "relu.kiln", UNET / "unet.h5"):
            for share in (0, 0.5):
                cut = self.folder / f"cut{whole.suffix}"
                cut.write_bytes(whole.read_bytes()[: int(whole.stat().st_size * share)])
                self.refused(f"run {cut.name} --input x.npy --output old.npy", cut.name)
        for size in (7, 40, 200):
            (self.folder / "cut.npy").write_bytes((self.folder / "x.npy").read_bytes()[:size])
            self.refused("run relu.kiln --input cut.npy --output old.npy", "cut.npy", "truncated")

    def test_unsupported_operators_are_all_listed(self):
        self.model("odd.onnx", "g (float[1] x) => (float[1] y) { a = mine.Frob(x) b = Neg(a) y = mine.Twiddle(b) }")
        self.refused("build odd.onnx -o old.kiln", "odd.onnx", "Frob", "Twiddle")

    def test_inputs_of_the_wrong_name_type_or_shape(self):
        arrays = {
            "int32": (self.x.astype(np.int32), "has type int32", "takes float32"),
            "complex": (self.x.astype(np.complex64), "'<c8' is not supported"),
            "objects": (self.x.astype(object), "is not supported"),
            "huge": (self.x.astype(np.float64) * 1e300, "cannot hold"),
            "narrow": (self.x[:, :, :4], "[2,4,4,3]", "[?,4,5,3]"),
            "single": (self.x[0], "batch axis"),
        }
        for source in ("relu.onnx", "relu.kiln"):
            self.refused(f"run {source} --input image=x.npy --output old.npy", source, '"image"')
            self.refused(f"run {source} --input x.npy --output mask=old.npy", source, '"mask"')
            for name, (array, *causes) in arrays.items():
                self.save(f"{name}.npy", array)
                self.refused(f"run {source} --input {name}.npy --output old.npy", *causes)
        self.refused("build relu.onnx -o old.kiln --shapes 1x9x5x3", "[1,9,5,3]", "[?,4,5,3]")

    def test_an_output_may_not_be_an_input(self):
        for source in ("relu.onnx", "x.npy"):
            (self.folder / f"soft-{source}").symlink_to(source)
            (self.folder / f"hard-{source}").hardlink_to(self.folder / source)
            for path in (source, f"./{source}", f"soft-{source}", f"hard-{source}"):
                self.refused(f"run relu.onnx --input x.npy --output {path}", "would overwrite", source)
        self.refused("build relu.onnx -o soft-relu.onnx", "would overwrite")
        self.refused("bench relu.kiln --output relu.kiln", "would overwrite")

    def test_an_output_may_not_be_a_models_external_data(self):
        self.model("m.onnx", "g (float[2] x) => (float[2] y) { y = Add(x, w) }")
        model = onnx.load(self.folder / "m.onnx")
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(2, np.float32), "w"))
        onnx.save(model, self.folder / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
        self.refused("build m.onnx -o w.bin", "would overwrite")

    def test_outputs_that_cannot_be_written(self):
        self.refused("build relu.onnx -o absent/a.kiln", "absent/a.kiln", "No such file")
        self.refused("build relu.onnx -o .", "Is a directory")
        self.refused("run relu.onnx --input x.npy --output y=a.npy --output inner=./a.npy", "two outputs")

    def test_an_output_is_written_through_a_link(self):
        for target in ("old.npy", "new.npy"):
            (self.folder / f"to-{target}").symlink_to(target)
            self.kiln(f"run relu.kiln --input x.npy --output to-{target}")
            self.assert_relu(target)

    def test_a_memory_limit_that_is_too_small(self):
        self.refused(["build", UNET / "unet.h5", "-o", "old.kiln", "--memory-limit", "10KiB"], "needs", "10.0 KiB")

    def test_bad_usage(self):
        for words in ("", "fly", "build relu.onnx", "run relu.onnx --frob"):
            self.refused(words, "error", status=2)
        for option in ("--device gpu", "--shapes 1x?x3", "--precision fp8", "--memory-limit lots", "--duration -1"):
            self.refused(f"bench relu.onnx {option}", "error", status=2)
        self.assertIn("bench", self.kiln("--help"))
