"""A training that cannot go on says why, and `auto` says when it leaves a GPU unused."""

import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from labctl.errors import LabctlError
from labctl.learning import fitting
from labctl.learning.datasets import Split
from labctl.learning.recipes import get_recipe
from labctl.learning.training_optics import NominalOptics
from labctl.optics.geometry import Geometry
from labctl.progress import no_progress


def train(folder, **settings):
    recipe = get_recipe("baseline", steps=30, **settings)
    geometry = Geometry(shape=(32, 32), distances_m=(0.04, 0.04), detectors=[(4, 4, 4, 4), (20, 20, 4, 4)])
    images = np.random.default_rng(0).integers(256, size=(40, 4, 4), dtype=np.uint8)
    table = NominalOptics(geometry, (4, 4), recipe)
    return fitting.fit(table, Split(images, np.arange(40) % 2), recipe, 0, folder / "run.pt", no_progress)


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"learning_rate": 1e38}, "learning_rate from 1e"),
        ({"learning_rate": 6e4}, "learning_rate from 60000"),
        ({"roughness_weight": 1e30}, "weights"),
        ({"efficiency_weight": 1e300}, "weights"),
    ],
)
def test_a_training_that_diverges_names_the_setting_and_leaves_no_checkpoint(tmp_path, settings, remedy):
    with pytest.raises(LabctlError, match=f"diverged at step .*{remedy}"):
        train(tmp_path, **settings)
    assert not (tmp_path / "run.pt").exists()


def test_torch_running_out_of_memory_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting.Trainer, "step", lambda self: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(LabctlError, match=r"not enough memory.*batch_size"):
        train(tmp_path)


@pytest.mark.parametrize(("listing", "notes"), [(b"GPU 0: NVIDIA RTX A2000", 1), (b"No devices found.", 0)])
def test_auto_says_once_that_it_leaves_a_gpu_unused(monkeypatch, capsys, listing, notes):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stdout=listing))
    fitting._say_if_a_gpu_is_unused.cache_clear()
    assert fitting.choose_device("cpu") == "cpu"
    assert capsys.readouterr().err == ""
    assert [fitting.choose_device("auto") for _ in range(2)] == ["cpu", "cpu"]
    assert capsys.readouterr().err.count("was built without CUDA") == notes
