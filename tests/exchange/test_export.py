import math
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from labctl.api.exchange import export_mask, import_mask
from labctl.devices.bench_file import load_bench
from labctl.errors import LabctlError
from labctl.optics.geometry import Geometry
from labctl.store.mask import Mask


def random_mask(geometry):
    shape = (geometry.layers, *geometry.shape)
    return Mask("m", np.random.default_rng(0).uniform(-9, 9, shape).astype(np.float32), geometry)


def small_mask(shape=(5, 7)):
    detectors = [(0, 0, 1, 1), (0, 1, 1, 1)]
    return random_mask(
        Geometry(shape=shape, distances_m=(1, 1, 1), detectors=detectors, wavelength_m=750e-6, pitch_m=4e-4)
    )


def phase_error(shown, wanted):
    """The largest, once the constant offset is taken out."""
    ratio = np.exp(1j * (shown - wanted))
    return np.abs(np.angle(ratio / ratio.mean())).max()


def test_panel_pictures_show_the_mask_in_its_place(tmp_path):
    config = load_bench("sim")
    mask = random_mask(config.geometry())
    written = export_mask(mask, tmp_path / "é.png")
    assert [each.path.name for each in written] == [f"é-simulated-layer{n}.png" for n in (1, 2, 3)]
    with Image.open(written[1].path) as picture:
        levels = np.asarray(picture)
        assert "simulated" in picture.text["Description"]
    assert levels.shape == (768, 1024)
    assert phase_error(levels[284:484, 412:612] * math.tau / 256, mask.phase_rad[1]) < 0.03


def test_a_folded_panel_is_one_picture_that_imports_again(tmp_path):
    mask = random_mask(load_bench("sim-folded").geometry())
    [written] = export_mask(mask, tmp_path / "m.bmp", bench="sim-folded")
    again = import_mask(written.path, "again", bench="sim-folded", units="panel")
    assert again.geometry == mask.geometry
    assert max(map(phase_error, again.phase_rad, mask.phase_rad)) < 0.03


def test_a_deep_panel_needs_a_png(tmp_path):
    config = load_bench("sim")
    config = config.changed(slms={name: slm.changed(bits=10) for name, slm in config.slms.items()})
    mask = random_mask(config.geometry())
    with pytest.raises(LabctlError, match="Export a PNG"):
        export_mask(mask, tmp_path / "m.bmp", bench=config)
    with Image.open(export_mask(mask, tmp_path / "m.png", bench=config)[0].path) as picture:
        assert np.max(picture) == 1023


@pytest.mark.parametrize(("index", "medium"), [(1.72, 1), (1.2, 1.5)])
def test_heights_delay_the_light_by_the_phase(tmp_path, index, medium):
    mask = small_mask()
    material = {"refractive_index": index, "surrounding_index": medium}
    tif, png = (export_mask(mask, tmp_path / name, **material)[1] for name in ("m.tif", "m.png"))
    with Image.open(tif.path) as heights, Image.open(png.path) as levels:
        heights_um = np.asarray(heights)
        np.testing.assert_allclose(np.asarray(levels) / 65535, heights_um / heights_um.max(), atol=1e-5)
    assert phase_error(math.tau * (index - medium) * heights_um / 750, mask.phase_rad[1]) < 1e-4
    assert f"{heights_um.max():.6g} um" in png.description
    assert tif.layer_hash == mask.layer_hash(1)


@pytest.mark.parametrize(("max_waves", "waves"), [(None, 1.5), (1, 1)])
def test_a_smooth_layer_keeps_its_extra_wave_if_allowed(tmp_path, max_waves, waves):
    geometry = small_mask((4, 100)).geometry
    mask = Mask("ramp", np.broadcast_to(np.linspace(0, 1.5 * math.tau, 100), (2, 4, 100)), geometry)
    with Image.open(
        export_mask(mask, tmp_path / "m.tif", refractive_index=2, max_waves=max_waves)[0].path
    ) as tif:
        assert np.max(tif) / 750 == pytest.approx(waves, abs=0.03)


@pytest.mark.parametrize("shape", [(5, 7), (1, 2)])
def test_the_stl_is_a_closed_solid_of_the_right_volume_and_hand(tmp_path, shape):
    mask = small_mask(shape)
    content = export_mask(mask, tmp_path / "m.stl", refractive_index=1.72, base_mm=0.5)[0].path.read_bytes()
    records = np.frombuffer(content, np.uint8, offset=84).reshape(
        int.from_bytes(content[80:84], "little"), 50
    )
    triangles = records[:, 12:48].copy().view("<f4").reshape(-1, 3, 3).astype(float)
    edges = Counter((tuple(t[i]), tuple(t[i - 1])) for t in triangles for i in range(3))
    assert all(count == 1 and edges[end, start] == 1 for (start, end), count in edges.items())

    with Image.open(export_mask(mask, tmp_path / "m.tif", refractive_index=1.72)[0].path) as tif:
        tops_mm = 0.5 + np.asarray(tif) / 1e3
    assert np.linalg.det(triangles).sum() / 6 == pytest.approx(tops_mm.sum() * 0.4**2, rel=1e-4)
    x, y, z = triangles[triangles[..., 2] > 0].T
    rows, columns = (
        np.clip(v // 0.4, 0, side - 1).astype(int) for v, side in zip((y, x), shape, strict=True)
    )
    np.testing.assert_allclose(z, tops_mm[::-1][rows, columns], atol=1e-6)


def test_nothing_is_written_if_one_file_is_in_the_way(tmp_path):
    (tmp_path / "m-layer2.stl").write_text("mine")
    with pytest.raises(LabctlError, match=r"m-layer2\.stl exists"):
        export_mask(small_mask(), tmp_path / "m.stl", refractive_index=1.5)
    assert [path.read_text() for path in tmp_path.glob("*.stl")] == ["mine"]
    export_mask(small_mask(), tmp_path / "m.stl", refractive_index=1.5, overwrite=True)
    assert (tmp_path / "m-layer2.stl").read_bytes().startswith(b"labctl")


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("m.stl", {}, "with --refractive-index"),
        ("m.jpg", {}, "Choose .npz"),
        ("m.png", {"bench": "sim", "refractive_index": 1.5}, "Cannot export"),
        ("m.png", {}, "does not fit bench sim"),
        ("m.stl", {"refractive_index": 1}, "must differ"),
        ("m.stl", {"refractive_index": math.nan}, "refractive_index"),
    ],
)
def test_refusals(tmp_path, name, options, cause):
    with pytest.raises(LabctlError, match=cause):
        export_mask(small_mask(), tmp_path / name, **options)
