"""Every `labctl` line of the manual, run page by page on a small simulated table and with short trainings."""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from scipy.io import savemat
from typer.testing import CliRunner

import labctl
from labctl.cli.main import app
from labctl.devices.bench_file import preset_names
from labctl.store.masks import mask_path
from tests.calibration.conftest import calibrated, calibrated_home  # noqa: F401
from tests.calibration.tables import true_response
from tests.manual.outputs import check_output
from tests.manual.table_pages import fill_in_as_the_model_reads
from tests.measuring.tables import toml_text

ROOT = Path(__file__).parents[2]
FILES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md"))]
PAGES = {page.relative_to(ROOT).as_posix(): page.read_text("utf-8") for page in FILES}
SMALLER = {
    "train": "--dataset demo --steps 2 --set basis_size=8,8 --set two_pi=none",
    "deploy": "--images 10",
    "measure": "--images 100",
    "adapt": "--effort 0.02",
}
UNTIL_STOPPED = {"serve": [], "ui": ["--no-browser", "--port", "0"]}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


def commands(page):
    lines = (shlex.split(line, comments=True) for block in blocks(page, "sh") for line in block.splitlines())
    # tests/cli/test_demo.py runs the demo.
    return [words[1:] for words in lines if words[:1] == ["labctl"] and words[1:] != ["demo"]]


@pytest.fixture
def lab(calibrated, services_in_this_process, tmp_path, monkeypatch):  # noqa: F811
    """A folder with the files that the manual speaks of, where every preset is the small table."""
    monkeypatch.chdir(tmp_path)
    table = toml_text(calibrated.model_dump(mode="json", exclude_none=True))
    (presets := tmp_path / "presets").mkdir()
    for path in (Path("table.toml"), *(presets / f"{name}.toml" for name in preset_names())):
        path.write_text(table)
    monkeypatch.setattr("labctl.devices.bench_file.PRESETS", presets)
    shutil.copytree(ROOT / "config", "config")
    mask_path("m").rename(mask_path("m").with_stem("run42"))

    mask = labctl.load_mask("run42")
    savemat("phases.mat", {"phase": mask.phase_rad})
    torch.save({"phase": torch.tensor(mask.phase_rad)}, "model.pth")
    for number, layer in enumerate(mask.phase_rad, 1):
        cv2.imwrite(f"layer{number}.png", (layer / (2 * np.pi) % 1 * 255).astype(np.uint8))
    optics = {"wavelength_m", "pitch_m", "distances_m", "detectors"}
    Path("geometry.toml").write_text(toml_text(mask.geometry.model_dump(mode="json", include=optics)))
    waves = np.unwrap(np.angle(true_response(calibrated, calibrated.layers[0]))) / (2 * np.pi)
    np.savetxt("phase.csv", np.c_[np.arange(256), waves], delimiter=",")
    digits = labctl.load_dataset("demo").train
    for index in range(100):
        Path(f"cells/{digits.labels[index]}").mkdir(parents=True, exist_ok=True)
        cv2.imwrite(f"cells/{digits.labels[index]}/{index}.png", digits.images[index])
    return table


def smaller(words):
    words = ["demo" if word in ("mnist", "fashion-mnist") else word for word in words]
    # The full calibration is the fixture's, and the commands' own test repeats it.
    if words[0] == "calibrate" and words[1] == "--bench":
        return [*words, "camera"]
    if words[0] == "align":
        return [*words, "--seconds", "0.1"]
    # An option of the manual's own comes later, and wins.
    return [words[0], *SMALLER.get(words[0], "").split(), *words[1:]]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_the_commands_of_a_page(page, lab):
    with ExitStack() as running:
        for words in commands(page):
            if words[0] in UNTIL_STOPPED:
                command = [sys.executable, "-m", "labctl", *words, *UNTIL_STOPPED[words[0]]]
                process = running.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
                running.callback(process.kill)
                assert "127.0.0.1" in process.stdout.readline()
                continue
            if words[:2] == ["init", "table.toml"]:
                Path("table.toml").unlink()
            if words[:2] == ["measurements", "import"]:
                fill_in_as_the_model_reads(Path(words[2]), labctl.load_mask("run42"))
            result = CliRunner().invoke(app, smaller(words), catch_exceptions=False)
            assert result.exit_code == 0, f"{words}\n{result.output}"
            check_output(words, result.stdout)
            # The reader's own edits, which leave no real driver in the file.
            Path("table.toml").write_text(lab)


def test_the_python_example_is_the_notebooks():
    notebook = (ROOT / "examples/tour.ipynb").read_text("utf-8").replace('\\"', '"')
    for block in blocks("docs/how-to/python.md", "python"):
        assert not [line for line in block.splitlines() if line.split("  #")[0].strip() not in notebook]
    assert len(blocks("docs/how-to/python.md", "python")[0].splitlines()) < 15
