import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.instruments.wire import FakeInstrument

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "reference" / "drivers.md").read_text("utf-8")
HOW_TO = (ROOT / "docs" / "how-to" / "write-a-driver.md").read_text("utf-8")
BLOCKS = dict(re.findall(r"```\w+\n# ([^\n]+)\n(.*?)```", HOW_TO, re.DOTALL))
REST_OF_BENCH = """
wavelength_nm = 532
neurons = [200, 200]
neuron_pitch_um = 36
distances_mm = [100, 100]
input = { slm = "panel", left_px = 0 }
layers = [{ slm = "panel", left_px = 400 }]
slms.panel = { driver = "unused", shape_px = [768, 1024], pitch_um = 36 }
camera.driver = "unused"
"""


class FakeServo(FakeInstrument):
    driver, kind = "servo", "shutter"
    command_end = b"\n"
    is_open = False

    def answer(self, command):
        self.is_open = {"OPEN": True, "SHUT": False}.get(command, self.is_open)
        return {"ID?": "SERVO v2", "DOOR?": "0"}.get(command, str(int(self.is_open))) + "\r\n"


def install(folder):
    """What pip leaves behind for the page's pyproject.toml."""
    project = tomllib.loads(BLOCKS["pyproject.toml"])["project"]
    info = folder / f"servo_shutter-{project['version']}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    ((group, names),) = project["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in names.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))


@pytest.mark.parametrize("way", ["module", "plug-in"])
def test_the_example_works_locally_and_over_the_wire(plug_in, tmp_path, way):
    fake, lab, site = FakeServo(), tmp_path / "our läb", tmp_path / "site"
    plug_in(fake)
    lab.mkdir()
    site.mkdir()
    table = BLOCKS[f"bench.toml, with a {way}"].replace('"COM5"', f'"{fake.cable.port}", reply_timeout_s = 5')
    (lab / "bench.toml").write_text(REST_OF_BENCH + table)
    (lab / "test_servo_shutter.py").write_text(BLOCKS["test_servo_shutter.py"])
    ((lab if way == "module" else site) / "servo_shutter.py").write_text(BLOCKS["servo_shutter.py"])
    if way == "plug-in":
        install(site)
    # -P and the import mode keep the lab's folder off the path, so labctl must find the module itself.
    command = [sys.executable, "-P", "-m", "pytest", "--import-mode=importlib", "-k", "each_state"]
    environment = os.environ | {"PYTHONPATH": str(site), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = subprocess.run(command, cwd=lab, env=environment, capture_output=True, text=True, timeout=120)
    assert " 2 passed" in result.stdout, result.stdout + result.stderr
    assert fake.commands.count("OPEN") == 6
    assert not fake.is_open


def test_the_page_names_every_driver_and_serial_option():
    from labctl_drivers import cobolt, obis, sc10, smc100, thorlabs_pm

    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    names = set(project["entry-points"]["labctl.drivers"])
    for options in (
        cobolt.CoboltOptions,
        obis.ObisOptions,
        sc10.Sc10Options,
        smc100.Smc100Options,
        thorlabs_pm.ThorlabsPmOptions,
    ):
        names |= set(options.model_fields)
    assert not {name for name in names if f"`{name}`" not in PAGE}


def test_only_the_contract_suite_imports_pytest():
    sources = [path for top in ("labctl", "drivers", "calibration") for path in (ROOT / top).rglob("*.py")]
    pattern = re.compile(r"^\s*(import|from) (pytest|labctl\.testing|labctl import testing)", re.MULTILINE)
    folders = {path.parent for path in sources if pattern.search(path.read_text("utf-8"))}
    assert folders == {ROOT / "labctl" / "testing"}
