import os

import pytest

from labctl.devices.bench import Bench
from labctl.devices.bench_file import load_bench, preset_names
from labctl.devices.clock import RealClock
from labctl.errors import LabctlError
from labctl.service.connection import connect
from labctl.service.keys import Keys


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("wavelenght_nm = 532", "unknown key 'wavelenght_nm'. Did you mean wavelength_nm?"),
        ("slms.panel.settle = 5", "slms.panel: unknown key 'settle'. Did you mean settle_ms?"),
        ('layers = [{ slm = "panel", left = 16 }]', "layers.1: unknown key 'left'. Did you mean left_px?"),
        ("layers = [{ fixed = 5 }]", "layers.1.fixed: "),
        ("input.left_px = 1", "overlap on 'panel'"),
        ("input.left_px = 17", "does not fit on 'panel'"),
        ("neuron_pitch_um = 1e308", "does not fit"),
        ("slms.panel.shape_px = [16, 100000]", "less than or equal to 8192"),
        ("distances_mm = [1]", "need 2 distances_mm"),
        ("wavelength_nm = nan", "finite"),
        ('slms."a/b" = {}', "a name is 1 to 64 letters"),
        (
            'slms.dmd = { driver = "x", shape_px = [1, 1], pitch_um = 1, frame_period_ms = 8 }\n'
            "slms.panel.frame_period_ms = 16",
            "frame_period_ms differ (panel has 16, dmd has 8)",
        ),
        ("version = 2", "needs a newer labctl"),
        ('slms.camera = { driver = "x", shape_px = [1, 1], pitch_um = 1 }', "cannot be called 'camera'"),
        ('service.address = "bench-pc.invalid:5555"', "not loopback, so it needs a server_key"),
        ('camera.address = "127.0.0.1.invalid:5555"', "not loopback, so it needs a server_key"),
        ('camera.address = "tcp://*:5555"', "a host and a port"),
        ('camera.address = "ipc:///socket"', "a host and a port"),
        ('service.server_key = "abc"', "64 hexadecimal digits"),
        ('camera.address = "localhost:5"\nlaser.address = "127.0.0.1:5"', "given twice"),
    ],
)
def test_a_bad_bench_file_is_refused_in_one_line(table, line, message):
    with pytest.raises(LabctlError) as refusal:
        table.write(line)
    assert message in str(refusal.value)
    assert "my table.toml" in str(refusal.value)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('camera.driver = "baslr"', "camera: No driver is called 'baslr'. Did you mean basler"),
        ('camera.driver = "no_such_module:Camera"', "camera: Cannot load the driver"),
        ('camera.driver = "sim-camera"', "camera: .* simulated driver"),
        ("[simulation]", "drives a real instrument"),
    ],
)
def test_drivers_are_checked_before_any_device_is_opened(table, line, message):
    with pytest.raises(LabctlError, match=message):
        Bench(table.write(line))
    assert not (table.folder / "log").exists()


def test_presets_are_found_by_name_in_any_case():
    assert [load_bench(name.upper()).name for name in preset_names()] == preset_names()
    with pytest.raises(LabctlError, match="Did you mean sim-ideal"):
        load_bench("sim_ideal")


def test_a_file_extends_a_preset_under_a_name_of_its_own(tmp_path):
    path = tmp_path / "tablé 2.toml"
    path.write_bytes('extends = "sim"\r\n[slms.slm1]\r\nsettle_ms = 1\r\n'.encode("utf-8-sig"))
    config, preset = load_bench(path), load_bench("sim")
    assert config.name == "tablé 2"
    assert config.slms == preset.slms | {"slm1": preset.slms["slm1"].changed(settle_ms=1)}
    path.write_text(f'extends = "{path.name}"', "utf-8")
    with pytest.raises(LabctlError, match="extends itself"):
        load_bench(path)


def test_paths_and_modules_are_found_beside_the_bench_file(table, monkeypatch):
    monkeypatch.syspath_prepend(table.folder.parent)
    (table.folder / "labs_own_camera.py").write_text("from tests.service.fakes import Camera")
    config = table.write('camera.driver = "labs_own_camera:Camera"', 'slms.panel.flatness_image = "a/b.bmp"')
    assert config.slms["panel"].flatness_image == str(table.folder / "a" / "b.bmp")
    with Bench(config) as bench:
        assert bench.camera.identity() == {"model": "fake camera"}


def test_the_simulated_clock_goes_on_from_one_command_to_the_next():
    config = load_bench("sim-ideal")
    with connect(config) as remote:
        list(remote.acquire([None] * 3, 0.05))
    with Bench(config) as bench:
        assert 0.15 <= bench.context.clock.now_s() < 5


def test_a_private_service_reports_why_it_cannot_start():
    config = load_bench("sim-ideal").changed(camera={"driver": "sim-kamera"})
    with pytest.raises(LabctlError, match="Did you mean sim-camera"), connect(config):
        pass


def test_the_real_clock_never_wakes_early():
    clock = RealClock()
    for duration_s in (0, 0.0005, 0.003):
        start_s = clock.now_s()
        clock.sleep(duration_s)
        assert clock.now_s() - start_s >= duration_s


def test_keys_are_private_stable_and_checked(home, run_labctl):
    keys = Keys()
    assert run_labctl("keys").stdout.strip() == keys.own().public.hex()
    assert os.name == "nt" or not (home / "keys" / "secret.key").stat().st_mode & 0o077
    run_labctl("keys", "allow", "gpu 1.lab", "AB" * 32)
    for name, key, message in [
        ("../x", "ab" * 32, "cannot name"),
        ("x", "ab", "64"),
        ("gpu 1.lab", "cd" * 32, "another key"),
    ]:
        with pytest.raises(LabctlError, match=message):
            keys.allow(name, key)
    assert keys.clients() == {"gpu 1.lab": "ab" * 32}


@pytest.mark.parametrize("line", ["wavelength_nm = 632,8", "wavelength_nm =\xa0532"])
def test_a_line_that_is_not_toml_is_quoted(tmp_path, line):
    (tmp_path / "b.toml").write_bytes(f'extends = "sim"\r\n{line}\r\n'.encode())
    with pytest.raises(LabctlError) as refusal:
        load_bench(tmp_path / "b.toml")
    assert str(refusal.value).endswith(repr(line))
