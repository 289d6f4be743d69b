import signal
import sys
import time

import numpy as np
import psutil
import pytest

from labctl.devices.bench import Bench
from labctl.devices.control import Pattern
from labctl.devices.protocols import BenchContext, DeviceError, DeviceSetup, DisplayChanged
from labctl.errors import LabctlError
from labctl.testing import SlmContract, bench_around
from labctl_drivers.display.encodings import palette
from labctl_drivers.display.monitors import Monitor, choose_monitor, names_in_device_path
from labctl_drivers.display.slm import DisplaySlm
from tests.video.emulators import basler_table
from tests.video.xserver import COLUMNS, ROWS, display_table, x_server

SANTEC_VECTORS = {0: (0, 0, 0), 1: (0, 0, 16), 511: (96, 224, 240), 512: (128, 0, 0), 1023: (224, 224, 240)}


@pytest.fixture
def screen(tmp_path):
    with x_server(tmp_path) as server:
        yield server


def noise(bits=8, shape=(ROWS, COLUMNS)):
    return np.random.default_rng(bits).integers(
        1 << bits, size=shape, dtype=np.uint8 if bits <= 8 else np.uint16
    )


def shows_grey(screen, levels):
    return np.array_equal(screen.rgb(), np.dstack([levels] * 3))


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def window_processes():
    commands = {child: child.as_dict(["cmdline"])["cmdline"] or [] for child in psutil.Process().children()}
    return [child for child, command in commands.items() if "labctl_drivers.display" in command]


class TestDisplayContract(SlmContract):
    @pytest.fixture
    def table(self, screen):
        return display_table()

    @pytest.fixture
    def read_panel(self, screen):
        return lambda: screen.rgb()[:, :, 1]


def test_santec_levels_reach_the_screen_in_their_three_channels(screen, open_driver):
    slm = open_driver("slm", display_table(bits=10, encoding="santec"))
    levels = noise(10)
    assert len(np.unique(levels)) == 1024
    slm.show(levels)
    rgb = screen.rgb()
    for level, colour in SANTEC_VECTORS.items():
        assert (rgb[levels == level] == colour).all()
    bits = np.unpackbits(rgb, axis=2)
    assert np.array_equal(bits[:, :, [0, 1, 2, 8, 9, 10, 16, 17, 18, 19]] @ 2 ** np.arange(9, -1, -1), levels)
    assert bits.sum() == np.bitwise_count(levels).sum()
    with pytest.raises(DeviceError, match="beyond the panel's top level"):
        slm.show(np.full_like(levels, 1024))
    with pytest.raises(DeviceError, match="takes uint16"):
        slm.show(noise(8))


def test_santec_is_refused_at_120_hz(screen, open_driver):
    screen.set_mode(ROWS, COLUMNS, 120)
    with pytest.raises(DeviceError, match="runs at 120 Hz"):
        open_driver("slm", display_table(bits=10, encoding="santec"))


def test_a_dmd_gets_black_or_full_white(screen, open_driver):
    mirrors = noise(1)
    open_driver("slm", display_table(bits=1)).show(mirrors)
    assert shows_grey(screen, 255 * mirrors)


def test_a_panel_narrower_than_its_signal_is_placed_at_its_offset(screen, open_driver):
    shape = (ROWS, COLUMNS - 8)
    slm = open_driver("slm", display_table(shape_px=shape, signal_columns=COLUMNS, column_offset_px=3))
    levels = np.asfortranarray(noise(shape=shape))
    slm.show(levels)
    assert shows_grey(screen, np.pad(levels, ((0, 0), (3, 5))))


def test_the_window_handles_events_while_nobody_calls_the_driver(screen, open_driver):
    slm = open_driver("slm", display_table())
    slm.show(noise())
    screen.run("xdotool", "mousemove", 40, 50, "click", 1, "key", "Escape", "alt+F4")
    # Unmapping loses the window's pixels. Only a window that hears of its return paints them again.
    window = screen.window()
    (process,) = window_processes()
    process.suspend()
    screen.run("xdotool", "windowunmap", "--sync", window, "windowmap", "--sync", window)
    assert not shows_grey(screen, noise())
    process.resume()
    # The pointer is over the window, so this also shows that it is hidden.
    eventually(lambda: shows_grey(screen, noise()))


@pytest.mark.parametrize(
    ("disturb", "message"),
    [
        (lambda screen: screen.set_mode(100, 120, 60), "resolution, rate or place"),
        (lambda screen: screen.run("xrandr", "--output", "screen", "--gamma", "1:0.8:0.6"), "gamma"),
        (
            lambda screen: screen.run("xdotool", "windowmove", "--sync", screen.window(), 9, 9),
            "not on its monitor",
        ),
        (lambda screen: screen.run("xdotool", "windowunmap", "--sync", screen.window()), "hidden"),
        (lambda screen: window_processes()[0].kill(), "process has ended"),
    ],
    ids=["mode", "night light", "moved", "hidden", "killed"],
)
def test_a_display_change_is_raised_from_check_and_show(screen, open_driver, disturb, message):
    slm = open_driver("slm", display_table())
    slm.show(noise())
    disturb(screen)
    with pytest.raises(DisplayChanged, match=message):
        slm.check()
    with pytest.raises(DisplayChanged, match=message):
        slm.show(noise())


def test_a_change_that_was_undone_still_counts_until_the_driver_is_opened_again(screen, open_driver):
    slm = open_driver("slm", display_table())
    window = screen.window()
    screen.run("xdotool", "windowsize", window, 50, 50, "windowsize", "--sync", window, COLUMNS, ROWS)
    with pytest.raises(DisplayChanged):
        slm.show(noise())
    slm.close()
    open_driver("slm", display_table()).show(noise())
    assert shows_grey(screen, noise())


def test_a_display_change_voids_the_batch_and_the_next_one_works(screen, monkeypatch):
    panels = {"slm": display_table()}
    planes = {"input": {"slm": "slm", "left_px": 0}, "layers": [{"slm": "slm", "left_px": 16}]}
    config = bench_around("camera", basler_table(monkeypatch)).changed(slms=panels, **planes)
    pattern = Pattern("slm", noise())
    with Bench(config) as bench:
        bench.show([bench.upload(pattern)])
        screen.run("xdotool", "windowmove", "--sync", screen.window(), 9, 9)
        with pytest.raises(DisplayChanged, match="slm"):
            list(bench.acquire([None, None], 0.001))
        assert len(list(bench.acquire([None, None], 0.001))) == 2
        assert shows_grey(screen, noise())
    assert not window_processes()


def test_a_frozen_window_meets_a_deadline_and_is_ended_on_closing(screen, open_driver):
    slm = open_driver("slm", display_table())
    slm._panel = slm._panel.changed(timeout_s=0.2)
    (process,) = window_processes()
    process.suspend()
    with pytest.raises(DisplayChanged, match="did not answer"):
        slm.show(noise())
    slm.close()
    assert not process.is_running()


def test_the_mask_outlasts_an_interrupt_and_a_second_slm_on_its_monitor_is_refused(screen, tmp_path):
    bench = bench_around("slm", display_table())
    context = BenchContext(bench, clock=None, state_dir=tmp_path)
    slm = DisplaySlm(DeviceSetup("first", bench.slms["slm"], context))
    try:
        (process,) = window_processes()
        process.send_signal(signal.SIGINT)
        with pytest.raises(DeviceError, match="already belongs to first"):
            DisplaySlm(DeviceSetup("second", bench.slms["slm"], context))
        slm.show(noise())
        assert shows_grey(screen, noise())
    finally:
        slm.close()
    assert not window_processes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monitor": "HDMI-2"}, r'No monitor is called "HDMI-2".*"screen" \(163 x 121'),
        ({"allow_primary": False}, "main"),
    ],
)
def test_a_missing_monitor_never_falls_back_to_the_main_screen(screen, open_driver, options, message):
    desktop = screen.rgb()
    with pytest.raises(DeviceError, match=message):
        open_driver("slm", display_table(**options))
    assert np.array_equal(screen.rgb(), desktop)
    assert not window_processes()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can be without a desktop")
def test_no_desktop_is_one_line(open_driver, monkeypatch, capfd):
    monkeypatch.setenv("XDG_SESSION_TYPE", "x11")
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(DeviceError, match="DISPLAY"):
        open_driver("slm", display_table())
    assert "Traceback" not in capfd.readouterr().err


def test_a_frame_that_does_not_fit_the_signal_is_refused(open_driver):
    with pytest.raises(DeviceError, match="signal_columns"):
        open_driver("slm", display_table(column_offset_px=4))


@pytest.mark.parametrize(("encoding", "bits"), [("grey", 10), ("grey", 6), ("santec", 8)])
def test_an_encoding_takes_only_its_own_depth(encoding, bits):
    with pytest.raises(DeviceError, match="cannot carry"):
        palette(encoding, bits)


def windows_monitor(model, port, left, **changes):
    path = rf"\\?\DISPLAY#{model}#5&1a2b&0&UID{port}#{{e6f07b5f-ee97-4a90-b076-33f57bf4eaa7}}"
    names = ("Generic PnP Monitor", *names_in_device_path(path))
    return Monitor(names, (1080, 1920), (0, left), (8, 8, 8), 60, primary=left == 0)._replace(**changes)


def test_a_monitor_is_found_by_identity_in_any_order():
    monitors = [windows_monitor("DEL4100", 1, 0), windows_monitor("HOE0001", 2, 1920)]
    assert choose_monitor(monitors, "hoe0001", (1080, 1920), allow_primary=False) == 1
    assert choose_monitor(monitors[::-1], "HOE0001", (1080, 1920), allow_primary=False) == 0
    monitors.append(windows_monitor("HOE0001", 3, -1920))
    assert choose_monitor(monitors, "HOE0001#5&1a2b&0&UID3", (1080, 1920), allow_primary=False) == 2
    for name, message in {
        "HOE0001": "Several",
        "Generic PnP Monitor": "Several",
        "1": "No",
        "": "Set",
    }.items():
        with pytest.raises(LabctlError, match=f"^{message} .*UID3"):
            choose_monitor(monitors, name, (1080, 1920), allow_primary=False)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shape_px": (1920, 1080)}, "unrotated"),
        ({"shape_px": (864, 1536)}, "100 % scale"),
        ({"channel_bits": (10, 10, 10)}, "Set 8"),
        ({"corner_px": (0, 0)}, "mirrors"),
    ],
)
def test_a_monitor_that_would_alter_the_mask_is_refused(changes, message):
    monitors = [windows_monitor("DEL4100", 1, 0), windows_monitor("HOE0001", 2, 1920, **changes)]
    with pytest.raises(LabctlError, match=message):
        choose_monitor(monitors, "HOE0001", (1080, 1920), allow_primary=False)
