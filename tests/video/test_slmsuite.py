import gc
import os
from functools import partial

import numpy as np
import pytest

from labctl.devices.protocols import BenchContext, DeviceError, DeviceSetup
from labctl.testing import CameraContract, SlmContract, bench_around
from labctl_drivers.slmsuite_loading import load_model
from labctl_drivers.slmsuite_slm import SlmsuiteSlm
from tests.video import slmsuite_stand_ins as stand_ins
from tests.video.slmsuite_stand_ins import COLUMNS, ROWS

SIMULATED = "slmsuite.hardware.slms.simulated:SimulatedSLM"
VENDORS = {
    "santec": stand_ins.santec,
    "hamamatsu": stand_ins.hamamatsu,
    "holoeye": stand_ins.holoeye,
    "meadowlark": stand_ins.meadowlark,
    "meadowlark pcie": partial(stand_ins.meadowlark, link="PCIE_MODERN_3"),
}


def slm_table(model, bits=8, reconfigure=False, **arguments):
    options = {"model": model, "arguments": arguments, "reconfigure": reconfigure}
    panel = {"shape_px": (ROWS, COLUMNS), "pitch_um": 9.2, "bits": bits, "settle_ms": 0}
    return {"driver": "slmsuite-slm", "timeout_s": 60, "options": options, **panel}


def with_options(table, **options):
    return table | {"options": table["options"] | options}


@pytest.fixture(params=list(VENDORS))
def vendor(request):
    return request.param


@pytest.fixture
def sdk(vendor, monkeypatch):
    with VENDORS[vendor](monkeypatch) as sdk:
        yield sdk


@pytest.fixture
def table(vendor, sdk, tmp_path):
    lut = tmp_path / "slm5001_at532.lut"
    lut.touch()
    if vendor.startswith("meadowlark"):
        return slm_table("Meadowlark", lut_path=str(lut))
    return slm_table(
        vendor, **{"santec": {"bits": 10}, "holoeye": {"preselect": "name:pluto"}}.get(vendor, {})
    )


def only(*vendors):
    return pytest.mark.parametrize("vendor", vendors)


@pytest.fixture
def sensor():
    return stand_ins.Sensor()


@pytest.fixture
def camera_table(monkeypatch, sensor):
    """A table for the camera that `create` returns, named as a lab would name its own function."""

    def camera_table(create=None, **options):
        monkeypatch.setattr(
            stand_ins, "create", create or partial(stand_ins.QueuedCamera, sensor), raising=False
        )
        return {"driver": "slmsuite-camera", "options": {"model": f"{stand_ins.__name__}:create"} | options}

    return camera_table


class TestVendorContract(SlmContract):
    @pytest.fixture
    def read_panel(self, sdk):
        return lambda: sdk.frames[-1]


class TestQueuedCameraContract(CameraContract):
    @pytest.fixture
    def table(self, camera_table):
        return camera_table()

    @pytest.fixture
    def set_light(self, sensor):
        return sensor.set_light


def test_a_grating_on_the_simulated_slm_moves_the_spot_on_the_simulated_camera(
    open_driver, camera_table, capfd
):
    slm = open_driver("slm", slm_table(SIMULATED, resolution=[COLUMNS, ROWS]))
    far_field = partial(
        load_model("slmsuite.hardware.cameras.simulated:SimulatedCamera", {}), slm._slm, gain=200
    )
    camera = open_driver("camera", camera_table(far_field, queued_frames=0))
    assert camera.set_exposure(1) == 1
    for periods in (0, 8, 32):
        slm.show(np.tile(np.arange(COLUMNS) * periods * 256 // COLUMNS, (ROWS, 1)).astype(np.uint8))
        frame = camera.capture()
        row, column = np.unravel_index(frame.argmax(), frame.shape)
        assert (row, abs(column - COLUMNS // 2)) == (ROWS // 2, periods)
    assert capfd.readouterr().out == ""


def test_opening_writes_no_frame_and_passes_the_benchs_wavelength_and_pitch(vendor, sdk, table, open_driver):
    slm = open_driver("slm", table)
    assert sdk.frames == []
    assert slm._slm.wav_um == pytest.approx(0.532)
    assert slm._slm.pitch_um[0] == (8 if vendor == "holoeye" else 9.2)


def test_a_failed_write_is_an_error(sdk, table, open_driver):
    slm = open_driver("slm", table)
    sdk.write_status = 1 - sdk.success
    with pytest.raises(DeviceError, match="write the frame"):
        slm.show(np.zeros((ROWS, COLUMNS), np.uint16 if table["bits"] > 8 else np.uint8))


@only("santec")
def test_frames_that_slmsuite_would_crop_or_convert_are_refused(sdk, table, open_driver):
    slm = open_driver("slm", table)
    shape = (ROWS, COLUMNS)
    for levels in (np.zeros((200, 200), np.uint16), np.full(shape, np.nan), np.full(shape, 1024, np.uint16)):
        with pytest.raises(DeviceError):
            slm.show(levels)
    assert sdk.frames == []


@only("santec")
def test_another_panel_than_the_bench_files_is_refused_and_closed_once(sdk, table, open_driver):
    with pytest.raises(DeviceError, match=r"has shape_px = \[104, 128\] and bits = 10"):
        open_driver("slm", table | {"bits": 8})
    gc.collect()
    assert sdk.library.SLM_Disp_Close.call_count == 1


@only("santec")
@pytest.mark.parametrize(("table_nm", "wavelength_nm"), [(532, 532), (1001, 1001), (633, 632.8)])
def test_santecs_table_is_left_alone_when_it_fits(sdk, table, open_driver, table_nm, wavelength_nm):
    sdk.table_nm = table_nm
    open_driver("slm", table, wavelength_nm=wavelength_nm)
    sdk.library.SLM_Ctrl_WriteWL.assert_not_called()


@only("santec")
def test_santecs_table_is_rewritten_only_with_permission(sdk, table, open_driver):
    sdk.table_nm = 1064
    with pytest.raises(DeviceError, match="for 1064 nm, not 532 nm"):
        open_driver("slm", table)
    assert sdk.table_nm == 1064
    slm = open_driver("slm", with_options(table, reconfigure=True))
    assert sdk.table_nm == 532
    sdk.fault = 1
    with pytest.raises(DeviceError, match="overheated"):
        slm.check()


@only("hamamatsu")
def test_hamamatsu_is_switched_from_dvi_and_rebooted_only_with_permission(sdk, table, open_driver):
    sdk.mode = 0
    with pytest.raises(DeviceError, match="DVI mode"):
        open_driver("slm", table)
    gc.collect()
    assert (sdk.library.Reboot.call_count, sdk.library.Close_Dev.call_count) == (0, 1)
    assert open_driver("slm", with_options(table, reconfigure=True)).identity()["serial"] == "LSH0000001"
    assert sdk.library.Reboot.call_count == 1


@only("meadowlark", "meadowlark pcie")
def test_meadowlark_needs_its_own_lut_loaded(sdk, table, open_driver, tmp_path):
    for arguments in ({}, {"lut_path": str(tmp_path)}):
        with pytest.raises(DeviceError, match="lut_path"):
            open_driver("slm", with_options(table, arguments=arguments))
    with pytest.raises(DeviceError, match="bits = 8"):
        open_driver("slm", table | {"bits": 10})
    assert sdk.luts == []
    sdk.lut_status = 0
    with pytest.raises(DeviceError, match=r"did not load .*at532\.lut"):
        open_driver("slm", table)
    assert sdk.close_sdk.call_count == 1


@only("meadowlark pcie")
def test_the_sdk_and_its_version_are_recorded(table, open_driver):
    identity = open_driver("slm", table).identity()
    assert identity["library"].startswith("slmsuite 0.5")
    expected = {
        "name": "5001",
        "sdk": "PCIE_MODERN_3",
        "sdk_version": "Blink 1.2",
        "lut": "slm5001_at532.lut",
    }
    assert expected.items() <= identity.items()


@pytest.fixture
def open_on_one_bench(table, tmp_path):
    """Opens SLMs that share a bench, whose file lies in `tmp_path`."""
    bench = bench_around("slm", table).changed(file=str(tmp_path / "bench.toml"))
    context = BenchContext(bench, clock=None, state_dir=tmp_path)

    def open_slm(name, **arguments):
        changed = with_options(table, arguments=table["options"]["arguments"] | arguments)
        return SlmsuiteSlm(DeviceSetup(name, bench_around("slm", changed).slms["slm"], context))

    return open_slm


def test_a_second_slm_on_one_panel_is_refused_and_leaves_the_first_working(sdk, table, open_on_one_bench):
    first = open_on_one_bench("first")
    with pytest.raises(DeviceError, match="already belongs to first"):
        open_on_one_bench("second")
    sdk.library.SLM_Disp_Close.assert_not_called()
    assert sdk.library.SLM_Ctrl_Close.call_count <= 1
    assert len(getattr(sdk, "luts", [])) <= 1
    first.show(np.ones((ROWS, COLUMNS), np.uint16 if table["bits"] > 8 else np.uint8))
    assert len(sdk.frames) == 1
    first.close()
    open_on_one_bench("second").close()


@only("santec", "meadowlark")
def test_another_number_does_not_make_it_another_panel(sdk, open_on_one_bench):
    first = open_on_one_bench("first")
    with pytest.raises(DeviceError, match=r"(display 2|HDMI SDK) already belongs to first"):
        open_on_one_bench("second", slm_number=2)
    first.close()


@only("hamamatsu")
def test_each_hamamatsu_writes_to_its_own_head_and_closes_no_other(sdk, open_on_one_bench):
    sdk.heads[6] = b"LSH0000002"
    for arguments in ({}, {"serial_number": "LSH0000003"}):
        with pytest.raises(DeviceError, match="heads found: LSH0000001, LSH0000002"):
            open_on_one_bench("first", **arguments)
    first = open_on_one_bench("first", serial_number="LSH0000002")
    second = open_on_one_bench("second", serial_number="lsh0000001")
    frame = np.zeros((ROWS, COLUMNS), np.uint8)
    first.show(frame)
    first.close()
    second.show(frame)
    second.close()
    assert (sdk.boards_written, sdk.open_boards) == ([6, 5], set())


@only("meadowlark pcie")
def test_meadowlarks_sdk_is_unloaded_with_its_last_board(sdk, open_on_one_bench):
    first = open_on_one_bench("first")
    second = open_on_one_bench("second", slm_number=2)
    first.close()
    assert sdk.close_sdk.call_count == 0
    second.close()
    assert sdk.close_sdk.call_count == 1


@only("meadowlark")
def test_a_relative_sdk_path_starts_at_the_bench_file(sdk, open_on_one_bench, tmp_path):
    with pytest.raises(DeviceError, match="does not exist"):
        open_on_one_bench("first", sdk_path="Blink")
    (tmp_path / "Blink").mkdir()
    open_on_one_bench("first", sdk_path="Blink")
    # This is the folder that slmsuite searches.
    assert os.path.dirname(sdk.load.call_args.args[0]) == str(tmp_path / "Blink")  # noqa: PTH120


@only("holoeye")
def test_holoeye_needs_a_named_panel_and_its_own_scale_of_phase(sdk, table, open_driver):
    with pytest.raises(DeviceError, match="preselect"):
        open_driver("slm", with_options(table, arguments={}))
    with pytest.raises(DeviceError, match="two_pi_level"):
        open_driver("slm", table | {"two_pi_level": 217})
    open_driver("slm", table)
    sdk.panel.setWavelength.assert_called_once_with(532)


@pytest.mark.parametrize(
    ("model", "handle"), [("santec", "slm_funcs"), ("hamamatsu", "Lcoslib"), ("holoeye", "HEDS")]
)
def test_a_vendors_missing_software_is_named(open_driver, monkeypatch, model, handle):
    monkeypatch.setattr(stand_ins.vendor_module(model), handle, None)
    with pytest.raises(DeviceError, match=f"cannot find {model.capitalize()}'s software"):
        open_driver("slm", slm_table(model))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "santek"}, "Did you mean santec"),
        ({"model": "absent:Slm"}, "Cannot load"),
        ({"wav_um": 1}, "wav_um"),
    ],
)
def test_bad_slm_options_are_one_line(open_driver, options, message):
    with pytest.raises(DeviceError, match=message):
        open_driver("slm", slm_table(**{"model": "santec"} | options))


def test_a_frame_is_one_fresh_exposure_though_the_camera_was_set_to_sum_and_flip(
    sensor, camera_table, open_driver
):
    camera = open_driver(
        "camera", camera_table(partial(stand_ins.QueuedCamera, sensor, averaging=4, rot="90"))
    )
    assert (camera.shape, camera.saturation_level, camera.exposure_range_s) == (
        (ROWS, COLUMNS),
        4095,
        (1e-4, 2),
    )
    camera.set_exposure(0.01)
    for light in range(5):
        sensor.set_light(light)
        assert (camera.capture() == 100 * light).all()


def test_a_timeout_is_not_retried_and_lasts_until_the_camera_is_opened_again(
    sensor, camera_table, open_driver
):
    camera = open_driver("camera", camera_table())
    sensor.timeouts = 1
    for call in (camera.capture, camera.check, camera.capture):
        with pytest.raises(DeviceError, match="timed out"):
            call()
    camera.close()
    del camera._camera
    gc.collect()
    assert sensor.closings == 1


def test_a_failed_exposure_that_is_only_logged_is_an_error(sensor, camera_table, open_driver):
    camera = open_driver("camera", camera_table())
    sensor.complaint = "Error performing operation: IC_SnapImage err code: 0"
    with pytest.raises(DeviceError, match="IC_SnapImage"):
        camera.capture()


def test_twelve_bits_at_the_top_of_sixteen_are_refused_or_shifted(sensor, camera_table, open_driver):
    sensor.shift = 4
    sensor.set_light(40)
    with pytest.raises(DeviceError, match="left_aligned"):
        open_driver("camera", camera_table()).capture()
    assert (open_driver("camera", camera_table(left_aligned=True)).capture() == 4000).all()


def test_colour_is_not_cut_to_a_channel_unasked(sensor, camera_table, open_driver):
    sensor.shape = (ROWS, COLUMNS, 3)
    with pytest.raises(DeviceError, match="color_channel"):
        open_driver("camera", camera_table())
    assert open_driver("camera", camera_table(arguments={"color_channel": 1})).capture().shape == (
        ROWS,
        COLUMNS,
    )


def test_automatic_gain_left_on_is_refused_and_other_warnings_are_recorded(sensor, camera_table, open_driver):
    sensor.complaint = "Failed to turn autogain off."
    with pytest.raises(DeviceError, match="manual control"):
        open_driver("camera", camera_table())
    sensor.complaint = "Failed to set binning."
    assert open_driver("camera", camera_table()).identity()["warnings"] == "Failed to set binning."


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "Basler"}, 'driver = "basler"'),
        ({"model": "webcam"}, 'driver = "opencv"'),
        ({"model": "xenics"}, "misspells"),
        ({"arguments": {"averaging": 4}}, "averaging"),
    ],
)
def test_unsound_uses_of_slmsuites_cameras_are_refused(camera_table, open_driver, options, message):
    with pytest.raises(DeviceError, match=message):
        open_driver("camera", camera_table(**options))
