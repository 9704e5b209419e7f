"""The jobs of docs/recipes.md on narrow models: on the CPU, and on the GPU where there is one."""

import json
import os
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "bench"))

import check_jobs  # noqa: E402
from check_zoo import Kiln  # noqa: E402

KILN = os.environ.get("KILN", ROOT / "build/bin/kiln")


def three_unseen_sizes(job):
    job.build("--fp16", "--min-shapes=1x32x32x3", "--opt-shapes=1x64x32x3", "--max-shapes=4x256x256x3")
    for shape in ((1, 96, 160, 3), (3, 32, 224, 3), (2, 256, 64, 3)):
        images = job.images(*shape)
        job.compare(job.run(images), job.reference(images), len(images))


class OnCpu(unittest.TestCase):
    device = "cpu"

    def check(self, work, name):
        """Does the job, and then compares its engine with the framework's stored answer."""
        folder = ROOT / "tests/data/models" / name
        case = json.loads((folder / "case.json").read_text())
        kiln = Kiln(KILN, Path(self.enterContext(tempfile.TemporaryDirectory())))
        job = check_jobs.Job(kiln, folder / case["model"], self.device, effort=1)
        work(job)
        expected = [f"--expect={port['name']}={folder / port['file']}" for port in case["outputs"]]
        kiln.call("verify", job.engine, "--device", self.device, "--input", folder / "input_0.npy", *expected)

    def test_a_saved_model_is_complete_for_batches_up_to_four(self):
        self.check(check_jobs.saved_model, "yolov4_savedmodel")

    def test_a_batch_beyond_the_profile_runs(self):
        self.check(check_jobs.beyond_profile, "yolov4_resnet18_onnx")

    def test_a_keras_unet_needs_no_workspace(self):
        self.check(check_jobs.no_workspace, "unet_keras2_h5")

    def test_a_frozen_graph_takes_bytes_within_a_memory_limit(self):
        self.check(check_jobs.memory_share, "mobilenetv2_tf1_switch_pb")

    def test_a_frozen_classifier_is_fed_channels_first(self):
        self.check(check_jobs.channels_first, "classifier150_tf1_pb")

    def test_one_engine_runs_three_unseen_sizes(self):
        self.check(three_unseen_sizes, "unet_dynamic_hw_onnx")


@unittest.skipUnless(os.path.exists("/dev/nvidiactl"), "no NVIDIA GPU")
class OnGpu(OnCpu):
    device = "cuda"
