"""The kernel's cache, as separate processes meet it."""

import os
import subprocess
import sys

from labctl.optics.fused import butterflies, compilation

# Prints whether it compiled, after checking one transform. Its argument stands for the user's cache folder.
SCRIPT = """
import pathlib, sys
import numpy as np, platformdirs
platformdirs.user_cache_path = lambda *_, **__: pathlib.Path(sys.argv[1])
from labctl.optics.fused import compilation, path, processor, steps

reports = []
compilation.run_sweeps.load(lambda *report: reports.append(report[1:]))
field = np.random.default_rng(0).random((1, 37, 21))
for length in (40, 77):
    transform = [*steps.fourier_transform(0, 37, length, length), *steps.fourier_transform(1, 21, 54, 54)]
    found = path.FusedPath((37, 21), transform).forward(field)
    assert np.allclose(found, np.fft.fft2(field, (length, 54)), atol=1e-3)
assert "torch" not in sys.modules
assert ("numba" in sys.modules) == bool(reports)
print({(): "loaded", ((0, 1), (1, 1)): "compiled"}[tuple(reports)], processor.LANES)
"""


def start(cache, **environment):
    command = [sys.executable, "-c", SCRIPT, str(cache)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment)


def outcome(process):
    printed = process.communicate()[0]
    assert process.returncode == 0
    return printed.split()


def test_of_two_processes_at_once_one_compiles_and_says_so(tmp_path):
    processes = [start(tmp_path), start(tmp_path)]
    assert sorted(outcome(process)[0] for process in processes) == ["compiled", "loaded"]


def test_a_damaged_file_is_not_loaded(tmp_path):
    compilation.run_sweeps.load()
    code = compilation.run_sweeps.cache_file().read_bytes()
    for name, content in (("whole", code), ("cut", code[:-1]), ("empty", b"")):
        (tmp_path / name).write_bytes(content)
        assert bool(compilation._stored(tmp_path / name)) == (name == "whole")


def test_the_plainest_processor_works_even_without_a_cache(tmp_path):
    (tmp_path / "a file").touch()
    process = start(tmp_path / "a file", NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    assert outcome(process) == ["compiled", "4"]


def test_a_change_to_an_inlined_file_or_to_the_processor_gets_another_cache(tmp_path, monkeypatch):
    files = {compilation.run_sweeps.cache_file()}
    (tmp_path / "changed.py").write_text("# Changed.")
    monkeypatch.setattr(butterflies.__spec__, "origin", str(tmp_path / "changed.py"))
    files.add(compilation.run_sweeps.cache_file())
    monkeypatch.setattr(compilation.processor, "FEATURES", "+another")
    files.add(compilation.run_sweeps.cache_file())
    assert len(files) == 3
