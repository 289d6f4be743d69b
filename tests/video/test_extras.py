import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from labctl.devices.protocols import DeviceError
from tests.video.xserver import display_table

PANEL = {"shape_px": (104, 128), "pitch_um": 8}
TABLES = {
    "glfw": ("display", "slm", display_table()),
    "pypylon": ("basler", "camera", {"driver": "basler", "options": {"transport": "emulator"}}),
    "harvesters": ("genicam", "camera", {"driver": "genicam", "options": {"producer": "absent.cti"}}),
    "slmsuite": ("slmsuite", "slm", {"driver": "slmsuite-slm", "options": {"model": "santec"}, **PANEL}),
}
PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]


@pytest.mark.parametrize("library", TABLES)
def test_a_missing_library_names_the_install_command(open_driver, monkeypatch, library):
    extra, kind, table = TABLES[library]
    assert any(line.startswith(library) for line in PROJECT["optional-dependencies"][extra])
    for name in [name for name in sys.modules if name.startswith(f"{library}.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(DeviceError, match=rf'pip install "\.\[{extra}\]".*pip install {library}'):
        open_driver(kind, table)


def test_libraries_are_imported_only_when_a_device_is_opened():
    entries = PROJECT["entry-points"]["labctl.drivers"]
    names = ("display", "slmsuite-slm", "slmsuite-camera", "opencv", "basler", "genicam")
    modules = ", ".join(entries[name].partition(":")[0] for name in names)
    script = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert not {*TABLES, "moderngl", "genicam", "cv2", "torch"} & set(loaded.split())


def test_the_window_and_sdk_libraries_have_an_upper_bound():
    extras = PROJECT["optional-dependencies"]
    assert all("<" in requirement for requirement in extras["display"] + extras["slmsuite"])
