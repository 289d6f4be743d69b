"""What each command of the manual must print. Figures are compared with what the workspace has stored."""

import re
from itertools import pairwise
from pathlib import Path

import numpy as np

import labctl

# By a command's first words. Each pattern must be found, and {--name} stands for that option's value.
PATTERNS = {
    "adapt": [r"{--mask} adapted to bench small \(SIMULATED\)", r"The twin predicts +[6-9]\d\.\d%"],
    "align": [r"Stopped after [1-9]\d* frames?"],
    "bench use": [r"simulated bench small", r"table\.toml"],
    "bundle export": [
        r"Wrote run42\.zip",
        r"Masks +run42\n",
        r"Calibration results +5",
        r"Measurements +1\n",
    ],
    "bundle import": [r"has mask run42 already"],
    "calibrate": [r"small \(SIMULATED\): calibration [0-9a-f]{12}", r"-(camera|response)-\w+ .* yes"],
    "campaign export": [r"Wrote 4 measurements to results\.csv"],
    "campaign report": [r"small \(simulated\), demo, corrections: all", r"Wrote report.report\.html"],
    "campaign resume": [r"quick is finished", r"small \(SIMULATED\) +4 of 4 +0"],
    "campaign run": [r"Trainings +4\b", r"Measurements +4,|small \(SIMULATED\) +4 of 4 +0"],
    "campaign status": [r"quick is finished", r"small \(SIMULATED\) +4 of 4 +0"],
    "deploy": [r"mask {--mask} on bench small \(SIMULATED\)", r"\b10 validation images"],
    "disk": [r"The workspace .* takes \d", r"Calibration results +\d"],
    "doctor": [r"small \(SIMULATED\)", r"ok +camera", r"ok +light"],
    "init": [r"Wrote \w+\.toml", r"labctl doctor --bench \w+\.toml"],
    "laser off": [r"small", r"the shutter is closed", r"the laser is off"],
    "laser on": [r"simulated bench small is on, set to 1 mW"],
    "masks compare": [r"In the model", r"On small \(simulated\)", r"run42 is better"],
    "masks delete": [r"Deleted:\n  mask spare", r'1 measurement will stay, under the name "spare \(deleted '],
    "masks note": [r"kept with mask run42"],
    "masks rename": [r"run43 is now called spare"],
    "measurements delete": [r"Deleted:\n  measurement 2, of spare"],
    "prune": [r"the room that deleted measurements have left"],
    "masks export": [r"Wrote run42"],
    "masks import": [r"Imported {--name}: 2 x 48 x 48 neurons", r"532 nm, pitch 36 µm"],
    "masks list": [r"run42 +robust +demo +2x48x48", r"run43 +robust"],
    "masks show": [r"Mask run43", r"Recipe +robust"],
    "measure": [r"mask {--mask} on bench small \(SIMULATED\)", r"\b100 test images"],
    "measurements import": [
        r"mask run42 on bench thz-scanner",
        r"imported from readings\.csv",
        r"Gap +0\.0 ",
    ],
    "measurements list": [r"run42 .* 10 demo validation", r"run42 .* 100 demo test"],
    "measurements show": [
        r"Measurement [12]: mask run42",
        r"The bench got (every image right|\d+ of 100 images wrong)",
    ],
    "measurements template": [r"Wrote the images to show", r"Fill in readings\.csv"],
    "recipes": [r"\nbaseline +steps=", r"\nrobust "],
    "status": [r"small \(simulated\) at tcp://127\.0\.0\.1", r"Showing +run42"],
    "train": [r"Mask {--name}: \w+ on (demo|cells)"],
}


def check_output(words, printed):
    """Asserts that `labctl` with these words has printed what it did. A new command needs its patterns."""
    command = " ".join(words[:2])
    if command not in PATTERNS:
        command = words[0]
    assert command in PATTERNS, f"Say in {__file__} what {words} must print."
    options = dict(pairwise(words))
    for pattern in PATTERNS[command]:
        pattern = re.sub(r"\{(--\w+)\}", lambda match: re.escape(options[match[1]]), pattern)
        assert re.search(pattern, printed), f"{words} printed no {pattern!r}:\n{printed}"
    for file in re.findall(r"(?:^Wrote|measurements to) (\S+\.\w+)", printed, re.MULTILINE):
        assert Path(file).stat().st_size > 0
    if command in ("deploy", "measure", "measurements show"):
        _check_measurement(printed)
    if command in ("train", "masks import"):
        _check_accuracy(options["--name"], printed)


def _check_measurement(printed):
    stored = labctl.load_measurement(int(re.search(r"Measurement (\d+):", printed)[1]))
    in_model = np.mean(stored.sim_readings.argmax(axis=1) == stored.labels)
    on_bench = np.mean(stored.bench_readings.argmax(axis=1) == stored.labels)
    assert re.search(rf"Model accuracy +{in_model:.1%}", printed), printed
    assert re.search(rf"Bench accuracy +{on_bench:.1%}", printed), printed
    assert re.search(rf"Gap +{100 * (in_model - on_bench):.1f} points", printed), printed


def _check_accuracy(name, printed):
    mask = labctl.load_mask(name)
    if mask.held_out is None:
        assert "Accuracy" not in printed
        return
    readings = mask.readings["test"]
    scores = readings if mask.geometry.head == "max" else mask.head.scores(readings)
    accuracy = np.mean(scores.argmax(axis=1) == mask.held_out.test.labels)
    assert re.search(rf"Accuracy:? +{accuracy:.2%}", printed), printed
