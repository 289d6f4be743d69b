import json
import subprocess
import sys

import pytest

import labctl

SMALL = ["--dataset", "demo", "--steps", 8, "--set", "shape=32,32", "--set", "distances_m=[0.03, 0.03]"]


def test_train_list_and_show(run_labctl, tmp_path):
    settings = tmp_path / "my settings.toml"
    settings.write_bytes('\ufeffpropagation = "fresnel"\r\nneighbours = 4\r\n'.encode())
    trained = run_labctl(
        "train", "--name", "run42", "--recipe", "C", *SMALL, "--settings", settings, "--json"
    )
    result = json.loads(trained.stdout)
    assert {"name", "accuracy", "roughness", "displayed_roughness", "efficiency", "seconds"} <= result.keys()
    assert "Training sparse-roughness" in trained.stderr
    mask = labctl.load_mask("run42")
    assert (mask.geometry.layers, mask.geometry.propagation) == (1, "fresnel")
    assert mask.origin.settings["neighbours"] == 4
    assert f"{result['accuracy']:.2%}" in run_labctl("masks", "list").stdout
    assert mask.content_hash in run_labctl("masks", "show", "run42", "--picture", "m.png").stdout
    assert (tmp_path / "m.png").read_bytes().startswith(b"\x89PNG")

    assert "Did you mean run42?" in run_labctl("masks", "show", "run24", check=False).stderr
    assert "masks never change" in run_labctl("train", "--name", "RUN42", check=False).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--recipe", "smoth"], "Did you mean smooth"),
        (["--set", "roughness=1"], "or roughness_weight?"),
        (["--set", "spacing=1"], "wavelength_m, pitch_m, shape, distances_m"),
        (["--dataset", "demo", "--set", "distances_m=67,67,67"], "a hop of 67 m is too long"),
        (["--set", "steps"], "KEY=VALUE"),
        (["--set", "learning_rate=0,3"], "learning_rate"),
        (["--steps", 0], "steps"),
        (["--dataset", "mnist"], "train-images-idx3-ubyte.gz"),
        (["--dataset", "demo", "--bench", "simm"], "sim"),
    ],
)
def test_a_mistake_gives_one_line_and_stores_nothing(run_labctl, arguments, cause):
    (line,) = run_labctl("train", "--name", "m", *arguments, check=False).stderr.splitlines()
    assert cause in line
    assert labctl.list_masks() == []


def test_recipes_lists_every_geometry_setting(run_labctl):
    printed = run_labctl("recipes").stdout
    assert [key for key in labctl.Geometry.model_fields if key not in printed] == []


def test_a_bench_gives_the_geometry():
    of_bench = labctl.geometry_for(10, "sim")
    assert of_bench.distances_m == pytest.approx(labctl.Geometry().distances_m)
    assert of_bench.changed(distances_m=labctl.Geometry().distances_m) == labctl.Geometry()
    folded = labctl.geometry_for(47, "sim-folded")
    assert (folded.shape, folded.classes) == ((150, 150), 47)


@pytest.mark.parametrize("arguments", [["--help"], ["masks", "list"]])
def test_quick_commands_import_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "labctl", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    assert not {line.split("|")[-1].strip() for line in lines} & {"numpy", "torch", "matplotlib", "zmq"}
